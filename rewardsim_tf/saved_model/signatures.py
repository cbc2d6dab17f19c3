"""A simulator's signatures."""

from typing import Any

import tensorflow as tf

from rewardsim_tf.core.calibration import LONG_HORIZON
from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.spec import get_target_name
from rewardsim_tf.models.dynamics import make_dynamics
from rewardsim_tf.models.loading import load_model
from rewardsim_tf.planning.factory import make_expectimax, make_tree_search
from rewardsim_tf.planning.particles import predict_goal_probabilities, predict_likeliest_latent
from rewardsim_tf.planning.protocol import FOUND_THRESHOLD, MASKED_SCORE, PlanResult
from rewardsim_tf.planning.targets import Targets
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.saved_model.actions import convert_to_indices, convert_to_values
from rewardsim_tf.saved_model.description import Description
from rewardsim_tf.saved_model.input_validation import (
    Input,
    Signature,
    Tensors,
    make_describe_signature,
)

type Tensor = Any

# Outcomes within this cosine distance count as one state when `transition` picks the likeliest.
_OUTCOME_MERGE_RADIUS = 0.1


class Signatures:
    """A run's model, its description, and every signature by name. docs/serving.md lists them."""

    def __init__(self, run: Run) -> None:
        self.model = model = load_model(run)
        # Not the whole model, which would bring the training heads into an export.
        self.parts = model.parts
        task, calibration, plan = model.task, run.progress().calibration, run.settings().plan
        spec, self._calibration = task.spec, calibration
        self._dynamics = make_dynamics(model, calibration)
        self._search = make_tree_search(task, plan, calibration)
        self._target_search = make_tree_search(
            task.model_copy(update={"objective": Objective()}),
            plan,
            calibration.model_copy(update={"horizon": LONG_HORIZON}),
        )
        if calibration.is_migrated:
            depth = plan.depth or (None if calibration.is_stochastic else 1)
            plan = plan.model_copy(update={"q_weight": 0.0, "depth": depth})
        self._expectimax = make_expectimax(task, plan, self._dynamics.num_outcomes)
        self._actions = spec.actions
        self.description = Description(
            spec=spec,
            goal=str(task.goal),
            objective=task.objective.kind,
            has_goal=task.objective.has_goal,
            needs_target=task.goal.is_goal_conditioned,
            match_radius=calibration.match_radius,
            latent_size=model.latent_size,
            memory_size=model.memory_size * calibration.uses_memory,
            outcomes=self._dynamics.num_outcomes,
            chance=calibration.is_stochastic,
            step_reliability=calibration.step_reliability,
            visit_cost=(model.settings.collect.visit_cost or 0.0) * (not calibration.is_stochastic),
            horizon=self._search.horizon,
            target_horizon=self._target_search.horizon,
        )
        observation = {
            leaf.name: Input(leaf.shape, leaf.dtype, leaf.bounds) for leaf in spec.leaves
        }
        target = {get_target_name(name): spec for name, spec in observation.items()}
        latent = {"latent": Input((model.latent_size,), "float32")}
        bounds = spec.actions.values[0], spec.actions.values[-1]
        action = {"action": Input((), "int32", bounds)}
        actions = {"actions": Input((None,), "int32", bounds)}
        mask = {"action_mask": Input((spec.actions.size,), "bool")}
        self.by_name = {
            "plan": Signature(observation, self._plan),
            "encode": Signature(observation, self._encode),
            "transition": Signature(latent | action, self._transition),
            "goal": Signature(latent, self._goal),
            "rollout": Signature(observation | actions, self._rollout),
            "plan_from": Signature(latent | mask, self._plan_from),
            "plan_to": Signature(observation | target, self._plan_to),
            "plan_from_to": Signature(latent | mask | target, self._plan_from_to),
            "act": Signature(latent | mask, self._act),
            "observe": Signature(latent | action | observation, self._observe),
            "outcomes": Signature(latent | action, self._outcomes),
            "describe": make_describe_signature(self.description),
        }

    def _encode(self, inputs: Tensors) -> Tensors:
        return {"latent": self.model.encode(inputs)}

    def _predict_next_latent(self, latent: Tensor, action: Tensor) -> Tensor:
        return predict_likeliest_latent(self._dynamics, latent, action, _OUTCOME_MERGE_RADIUS)

    def _transition(self, inputs: Tensors) -> Tensors:
        action = convert_to_indices(inputs["action"], self._actions)
        return {"latent": self._predict_next_latent(inputs["latent"], action)}

    def _observe(self, inputs: Tensors) -> Tensors:
        action, encoded = (
            convert_to_indices(inputs["action"], self._actions),
            self.model.encode(inputs),
        )
        return {"latent": self._dynamics.observe(inputs["latent"], action, encoded)}

    def _goal(self, inputs: Tensors) -> Tensors:
        return {"probability": self._dynamics.evaluate(inputs["latent"]).goal}

    def _rollout(self, inputs: Tensors) -> Tensors:
        actions = tf.transpose(convert_to_indices(inputs["actions"], self._actions))
        first, search = self.model.encode(inputs), self._search
        latents = tf.scan(self._predict_next_latent, actions, first, parallel_iterations=1)
        if self._calibration.is_stochastic:
            goal = predict_goal_probabilities(
                self._dynamics, first, actions, search.num_particles, search.merge_radius
            )
        else:
            goal = self._dynamics.evaluate(tf.reshape(latents, [-1, self.model.latent_size])).goal
        return {
            "latents": tf.transpose(latents, [1, 0, 2]),
            "probabilities": tf.transpose(tf.reshape(goal, tf.shape(actions))),
        }

    def _plan(self, inputs: Tensors) -> Tensors:
        return self._format_plans(self._search.plan(self._dynamics, self.model.encode(inputs)))

    def _plan_from(self, inputs: Tensors) -> Tensors:
        plans = self._search.plan(self._dynamics, inputs["latent"], inputs["action_mask"])
        return self._format_plans(plans)

    def _plan_to(self, inputs: Tensors) -> Tensors:
        return self._plan_from_to({**inputs, **self._encode(inputs)})

    def _plan_from_to(self, inputs: Tensors) -> Tensors:
        model, mask = self.model, inputs.get("action_mask")
        target = model.encode({name: inputs[get_target_name(name)] for name in model.leaves})
        targets = Targets(model.get_observation_latent(target), self._calibration.match_radius)
        plans = self._target_search.plan(self._dynamics, inputs["latent"], mask, targets)
        return self._format_plans(plans, has_target=True)

    def _act(self, inputs: Tensors) -> Tensors:
        estimate, mask = self._dynamics.evaluate(inputs["latent"]), inputs["action_mask"]
        q_values = estimate.q_values
        if self._calibration.is_migrated or self.model.critic is None:
            # These models have no Q-values that differ between actions.
            _, q_values = self._expectimax.expand_all_actions(self._dynamics, inputs["latent"])
        mask = estimate.combine_masks(mask)
        action = tf.argmax(tf.where(mask, q_values, MASKED_SCORE), axis=1, output_type=tf.int32)
        value = tf.gather(q_values, action, batch_dims=1)
        return {"action": convert_to_values(action, self._actions), "value": value}

    def _outcomes(self, inputs: Tensors) -> Tensors:
        action = convert_to_indices(inputs["action"], self._actions)
        estimate = self._dynamics.evaluate(inputs["latent"])
        support = (
            tf.ones_like(estimate.action_mask) if estimate.support is None else estimate.support
        )
        step, q_value = self._expectimax.expand_action(self._dynamics, inputs["latent"], action)
        return {
            "latents": step.next_latent,
            "weight": step.probability / tf.reduce_sum(step.probability, axis=1, keepdims=True),
            "reward": step.reward,
            "goal": step.goal,
            "failure": step.failure,
            "worth": q_value,
            "allowed": tf.gather(estimate.action_mask, action, batch_dims=1),
            "supported": tf.gather(support, action, batch_dims=1),
        }

    def _format_plans(self, plans: PlanResult, has_target: bool = False) -> Tensors:
        reliability = self._calibration.step_reliability ** tf.cast(plans.length, tf.float32)
        probability = plans.probability * reliability
        counts_goal = has_target or self.model.objective.kind == "goal"
        return {
            "actions": convert_to_values(plans.actions, self._actions),
            "length": plans.length,
            "probability": probability,
            "found": probability >= FOUND_THRESHOLD,
            "value": probability if counts_goal else plans.expected_return,
        }
