"""The serving signatures of a Rainbow agent."""

import tensorflow as tf

from rewardsim_tf.rainbow.agent import Agent, select_greedy_actions
from rewardsim_tf.rainbow.policy import RainbowDescription
from rewardsim_tf.rainbow.run import RainbowRun
from rewardsim_tf.runs.checkpoint import read_checkpoint
from rewardsim_tf.saved_model.input_validation import (
    Input,
    Signature,
    Tensors,
    make_describe_signature,
)


class RainbowSignatures:
    """The signatures `act`, `act_among` and `describe` of `run`."""

    def __init__(self, run: RainbowRun) -> None:
        record = run.record()
        self._agent: Agent = read_checkpoint(run)
        self._history = record.history
        # An export needs neither the other two networks nor the optimizer.
        self.parts = [self._agent.preprocessor, self._agent.selected_network]
        spec, window = record.spec, record.history + self._agent.stack_size - 1
        self.description = RainbowDescription(spec=spec, window=window)
        window_shape = (window,) if window > 1 else ()
        observation = {
            leaf.name: Input((*window_shape, *leaf.shape), leaf.dtype, leaf.bounds)
            for leaf in spec.leaves
        }
        action_mask = {"action_mask": Input((spec.actions.size,), "bool")}
        self.by_name = {
            "act": Signature(observation, self._select_actions),
            "act_among": Signature(observation | action_mask, self._select_actions),
            "describe": make_describe_signature(self.description),
        }

    def _select_actions(self, inputs: Tensors) -> Tensors:
        agent, spec = self._agent, self.description.spec
        # `[history, stack_size]`: the observations that each frame of the state is computed from.
        stack_indices = tf.range(self._history)[:, None] + tf.range(agent.stack_size)
        stacks = []
        for leaf in spec.leaves:
            window = tf.reshape(inputs[leaf.name], [-1, self.description.window, *leaf.shape])
            leaf_stacks = tf.gather(window, stack_indices, axis=1)
            stacks.append(tf.reshape(leaf_stacks, [-1, agent.stack_size, *leaf.shape]))
        state = {
            name: tf.reshape(frames, [-1, self._history, *frames.shape[1:]])
            for name, frames in agent.preprocess(stacks).items()
        }
        q_values = agent.selected_network.compute_q_values(agent.get_inputs(state))
        action_indices = select_greedy_actions(q_values, inputs.get("action_mask", True))
        return {"action": action_indices + spec.actions.start, "values": q_values}
