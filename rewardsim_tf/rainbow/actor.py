"""Collection of episodes into a replay buffer, one environment step at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.envs import atari
from rewardsim_tf.envs.environment import Environment, TimeStep
from rewardsim_tf.rainbow.agent import Agent, select_greedy_actions
from rewardsim_tf.rainbow.replay import ACTION_MASK, ReplayBuffer

MAX_REWARD = 1e20
"""The largest reward magnitude whose returns fit in float32 at any `discount`."""


class TracedFunction:
    """Traces `function` for the shapes of its first call. Later calls skip argument checks."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._concrete_function: Any = None

    def __call__(self, *arguments: Any) -> Any:
        tensors = [tf.constant(argument) for argument in tf.nest.flatten(arguments)]
        if self._concrete_function is None:
            self._concrete_function = tf.function(
                lambda *flat: self._function(*tf.nest.pack_sequence_as(arguments, flat)),
                autograph=False,
            ).get_concrete_function(*tensors)
        return self._concrete_function(*tensors)


class Actor:
    """Preprocesses each observation once, and then reads states from the replay buffer.

    Args:
        agent: acts with its online network.
        env: the environment to step.
        replay: receives every frame and transition.
        reward_clip: the largest reward magnitude to store, or None.
    """

    def __init__(
        self, agent: Agent, env: Environment, replay: ReplayBuffer, reward_clip: float | None
    ) -> None:
        self._env, self._replay, self._reward_clip = env, replay, reward_clip or np.inf
        self._stack_size = agent.stack_size
        self._preprocess = TracedFunction(agent.preprocess)

        def select_action(state: Any, *seed: Any) -> Any:
            q_values = agent.online_network.compute_q_values(agent.get_inputs(state), *seed)
            return select_greedy_actions(q_values, state[ACTION_MASK]), tf.reduce_max(q_values)

        self._select_action = TracedFunction(select_action)

    def select_action(self, *seed: np.ndarray) -> tuple[int, float]:
        """Return the index of the greedy action in the latest state, and the highest Q-value.

        Args:
            seed: `[2]`, for the noisy layers. Pass it in every call or in none.
        """
        latest_slot = np.array([(self._replay.frame_count - 1) % self._replay.capacity])
        action_indices, value = self._select_action(self._replay.get_states(latest_slot), *seed)
        return int(action_indices.numpy()[0]), float(value)

    def iterate_rewards(
        self,
        episode_key: tuple[int, RandomStream, int],
        policy: Callable[[], int | None],
        max_steps: int | None = None,
    ) -> Iterator[float]:
        """Collect one episode, and yield the unclipped reward after each step.

        Args:
            episode_key: the seed, the random stream and the index of the episode.
            policy: returns an action index, or None for a uniformly random action.
            max_steps: the step at which to truncate, if before the environment's limit.
        """
        env, rng = self._env, np.random.default_rng([*episode_key, RandomStream.PLAY])

        def select_env_action(_: Any, action_mask: np.ndarray | None) -> int | None:
            if action_mask is not None and not action_mask.any():
                return None
            index = policy()
            if index is None:
                return env.sample_action(rng, action_mask)
            return env.actions.start + index

        observations: deque[Arrays] = deque(maxlen=self._stack_size)
        lives = 0
        time_steps = env.iterate_time_steps(*episode_key, select_env_action, max_steps=max_steps)
        for time_step in time_steps:
            self._check_time_step(time_step)
            observations.extend([time_step.leaves] * (1 if observations else self._stack_size))
            frame = self._make_frame(observations, time_step.mask)
            previous_lives, lives = lives, atari.lives(env)
            if time_step.action is None:
                self._replay.start_episode(frame)
                continue
            terminated = (
                time_step.terminated or lives < previous_lives or not frame[ACTION_MASK].any()
            )
            reward = min(max(time_step.reward, -self._reward_clip), self._reward_clip)
            action_index = time_step.action - env.actions.start
            self._replay.add_transition(action_index, reward, frame, terminated=terminated)
            yield time_step.reward

    def _check_time_step(self, time_step: TimeStep) -> None:
        if not abs(time_step.reward) <= MAX_REWARD:
            raise RewardSimError(
                f"{self._env.name} returned the reward {time_step.reward}. Expected a finite "
                f"number of magnitude at most {MAX_REWARD:g}."
            )
        for name, leaf in time_step.leaves.items():
            if leaf.dtype.kind == "f" and not np.isfinite(leaf).all():
                raise RewardSimError(
                    f"{self._env.name} returned NaN or infinity in {name}. Expected finite values."
                )

    def _make_frame(self, observations: deque[Arrays], action_mask: np.ndarray | None) -> Arrays:
        stacks = [
            np.stack([observation[name] for observation in observations])[None]
            for name in sorted(observations[0])
        ]
        frame = {name: tensor.numpy()[0] for name, tensor in self._preprocess(stacks).items()}
        if action_mask is None:
            action_mask = np.ones(self._env.actions.size, bool)
        return frame | {ACTION_MASK: action_mask}
