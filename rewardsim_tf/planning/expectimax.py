"""Closed-loop lookahead: the value of an action to a policy that will observe its outcome."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.planning.protocol import MASKED_SCORE, Dynamics, Transition

type Tensor = Any


@dataclass(frozen=True)
class Expectimax:
    """Simulates every outcome of every action to `depth`, and reads values at the leaves.

    Attributes:
        q_weight: the weight of a node's own Q-value, against the backup from its children.
    """

    objective: Objective
    depth: int = 1
    q_weight: float = 0.0

    def expand_action(
        self, dynamics: Dynamics, latent: Tensor, action: Tensor
    ) -> tuple[Transition, Tensor]:
        """Return the outcomes of the action indices `[B]`, and the Q-value `[B, K]` of each."""
        q_values = dynamics.evaluate(latent).q_values
        prior = tf.reduce_sum(q_values * tf.one_hot(action, q_values.shape[1]), axis=1)
        return self._expand(dynamics, latent, action, prior, self.depth)

    def expand_all_actions(self, dynamics: Dynamics, latent: Tensor) -> tuple[Transition, Tensor]:
        """Return the outcomes `[B, A, K, ...]` of every action, and its Q-value `[B, A]`."""
        return self._expand_all(dynamics, latent, dynamics.evaluate(latent).q_values, self.depth)

    def _expand_all(
        self, dynamics: Dynamics, latent: Tensor, priors: Tensor, depth: int
    ) -> tuple[Transition, Tensor]:
        num_actions = priors.shape[1]
        action = tf.tile(tf.range(num_actions), tf.shape(latent)[:1])
        latent = tf.reshape(tf.tile(latent, [1, num_actions]), [-1, latent.shape[1]])
        flat = self._expand(dynamics, latent, action, tf.reshape(priors, [-1]), depth)
        transition, q_values = tf.nest.map_structure(
            lambda tensor: tf.reshape(tensor, [-1, num_actions, *tensor.shape[1:]]), flat
        )
        weights = transition.probability
        return transition, tf.reduce_sum(weights * q_values, 2) / tf.reduce_sum(weights, 2)

    def _expand(
        self, dynamics: Dynamics, latent: Tensor, action: Tensor, prior: Tensor, depth: int
    ) -> tuple[Transition, Tensor]:
        transition = dynamics.step(latent, action)
        num_outcomes, latent_size = transition.next_latent.shape[1:]
        next_latent = tf.reshape(transition.next_latent, [-1, latent_size])
        estimate = dynamics.evaluate(next_latent)
        value = estimate.value
        if depth > 1:
            _, q_values = self._expand_all(dynamics, next_latent, estimate.q_values, depth - 1)
            best = tf.reduce_max(tf.where(estimate.action_mask, q_values, MASKED_SCORE), axis=1)
            value = tf.where(tf.reduce_any(estimate.action_mask, axis=1), best, value)
        value = tf.reshape(value, [-1, num_outcomes])
        backup = self.objective.compute_q_value(
            transition.reward, transition.goal, transition.failure, value
        )
        return transition, backup + self.q_weight * (prior[:, None] - backup)
