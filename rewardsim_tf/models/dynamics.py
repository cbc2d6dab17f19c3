"""A trained model behind the `Dynamics` interface of the planners."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from rewardsim_tf.core.calibration import Calibration
from rewardsim_tf.models.functional import VALUE_SCALE, symexp
from rewardsim_tf.planning.particles import compute_cosine_distances
from rewardsim_tf.planning.protocol import MASKED_SCORE, StateEstimate, Transition

if TYPE_CHECKING:
    from rewardsim_tf.models.simulator import LatentSimulator

type Tensor = Any

# An action has support if the logging policy takes it this often, relative to a uniform policy.
_MIN_RELATIVE_SUPPORT = 0.015


@dataclass(frozen=True)
class LearnedDynamics:
    """Decodes the heads of `model` into probabilities, rewards and values.

    Attributes:
        use_target_network: whether values come from the target network.
        use_memory: if false, the memory of every latent stays zero.
        merge_radius: if set, a transition has one outcome: the mean of those within this cosine
            distance of the likeliest state, with the expected reward and failure.
        max_rewards: if set, the limits of the reward without the goal, and with it.
    """

    model: LatentSimulator
    use_target_network: bool = False
    use_memory: bool = True
    merge_radius: float | None = None
    max_rewards: tuple[float, float] | None = None

    @property
    def num_outcomes(self) -> int:
        return self.model.num_outcomes if self.merge_radius is None else 1

    def observe(self, latent: Tensor, action: Tensor, encoded: Tensor) -> Tensor:
        """Return `encoded` `[B, D]` with the memory that `action` `[B]` from `latent` leaves."""
        model = self.model
        if model.memory is None or not self.use_memory:
            return encoded
        return tf.concat([model.memory([latent, action]), encoded[:, model.memory_size :]], 1)

    def step(self, latent: Tensor, action: Tensor) -> Transition:
        """Simulate the action indices `[B]` from the latents `[B, D]`."""
        model, objective = self.model, self.model.objective
        outcomes = model.predict_outcomes(latent, action, use_memory=self.use_memory)
        state, probability = outcomes.state, tf.nn.softmax(outcomes.logit)
        reward, goal_reward = (
            symexp(tensor) * objective.reward_scale
            for tensor in (outcomes.reward, outcomes.goal_reward)
        )
        if self.max_rewards:
            reward, goal_reward = map(
                tf.minimum, (reward, goal_reward), self.max_rewards, strict=True
            )
        failure = tf.sigmoid(outcomes.failure)
        if self.num_outcomes < model.num_outcomes:
            reward, goal_reward, failure = (
                tf.reduce_sum(probability * tensor, 1, keepdims=True)
                for tensor in (reward, goal_reward, failure)
            )
            state, probability = self._merge_outcomes(state, probability)
        next_latent = outcomes.join_latents(state)
        logits = model.goaler(tf.reshape(next_latent, [-1, model.latent_size]))
        goal = tf.reshape(self._decode_goal(logits), [-1, self.num_outcomes])
        failure *= 1 - goal
        reward = reward + goal * (goal_reward - reward) if objective.kind == "return" else goal
        return Transition(next_latent, probability, reward, goal, failure)

    def evaluate(self, latent: Tensor) -> StateEstimate:
        """Read the heads on the latents `[B, D]`."""
        model, logits = self.model, self.model.goaler(latent)
        goal = self._decode_goal(logits)
        zeros = tf.zeros_like(latent[:, 0])
        failure = (1 - goal) * tf.sigmoid(logits["failure"][:, 0]) if "failure" in logits else zeros
        q_values = zeros[:, None] + tf.zeros(model.num_actions)
        action_mask = logits["allowed"] > 0 if "allowed" in logits else q_values == 0
        if (support := self._estimate_support(latent)) is not None:
            action_mask &= support
        critic = model.target_critic if self.use_target_network else model.critic
        if critic is None:
            return StateEstimate(goal, failure, zeros, q_values, action_mask, support)
        heads = VALUE_SCALE * symexp(critic(latent))
        q_values = (tf.reduce_mean(heads, axis=1) + tf.reduce_min(heads, axis=1)) / 2
        is_counted = action_mask | ~tf.reduce_any(action_mask, axis=1, keepdims=True)
        value = tf.reduce_max(tf.where(is_counted, q_values, MASKED_SCORE), axis=1)
        if caution := model.settings.loss.caution:
            weights = tf.cast(is_counted, tf.float32)
            mean = tf.reduce_sum(weights * q_values, axis=1) / tf.reduce_sum(weights, axis=1)
            value += caution * (mean - value)
        return StateEstimate(goal, failure, value, q_values, action_mask, support)

    def _estimate_support(self, latent: Tensor) -> Tensor:
        model, support = self.model, None
        if "behavior" in model.auxiliary:
            probability = tf.nn.softmax(model.auxiliary["behavior"](latent))
            support = probability > _MIN_RELATIVE_SUPPORT / model.num_actions
        if model.untried_actions:
            is_tried = tf.constant(
                [[i not in model.untried_actions for i in range(model.num_actions)]]
            )
            support = (
                tf.repeat(is_tried, tf.shape(latent)[0], 0)
                if support is None
                else support & is_tried
            )
        return support

    def _decode_goal(self, logits: dict[str, Tensor]) -> Tensor:
        goal = tf.sigmoid(logits["goal"][:, 0])
        return goal if self.model.predicts_goal else tf.zeros_like(goal)

    def _merge_outcomes(self, state: Tensor, probability: Tensor) -> tuple[Tensor, Tensor]:
        observation_latent = self.model.get_observation_latent(state)
        distances = compute_cosine_distances(observation_latent, observation_latent)
        is_near = distances < self.merge_radius + tf.eye(probability.shape[1])
        weights = tf.where(is_near, probability[:, None], 0.0)
        likeliest = tf.argmax(tf.reduce_sum(weights, axis=2), axis=1)
        weights = tf.gather(weights, likeliest, batch_dims=1)
        total = tf.reduce_sum(weights, axis=1, keepdims=True)
        return tf.matmul((weights / total)[:, None], state), total


def make_dynamics(model: LatentSimulator, calibration: Calibration) -> LearnedDynamics:
    """Return the dynamics to plan with: without the memory or the outcomes that are not needed."""
    merges_outcomes = not (calibration.is_stochastic or calibration.is_migrated)
    return LearnedDynamics(
        model,
        use_memory=calibration.uses_memory,
        merge_radius=calibration.match_radius if merges_outcomes else None,
        max_rewards=calibration.max_rewards,
    )
