"""How a planner sees a model, and what it returns."""

from typing import Any, NamedTuple, Protocol

import tensorflow as tf

type Tensor = Any

TOLERANCE = 0.01
"""Probabilities this close are equal, and so are returns within this fraction of each other."""
FOUND_THRESHOLD = 0.5
MASKED_SCORE = -1e30
"""The score of an action that is not allowed, or of a node that only pads its row."""


class Transition(NamedTuple):
    """The K outcomes of B transitions.

    Attributes:
        next_latent: `[B, K, D]`.
        probability: `[B, K]`. A row sums to less than 1 if unlikely outcomes are left out.
        reward: `[B, K]`, in the environment's units. Under the objective `goal` it equals `goal`.
        goal, failure: `[B, K]`, the probabilities that the episode terminates in that way.
    """

    next_latent: Tensor
    probability: Tensor
    reward: Tensor
    goal: Tensor
    failure: Tensor


class StateEstimate(NamedTuple):
    """What a model reads from B latents.

    Attributes:
        goal, failure: `[B]`, the probabilities that the episode has terminated in that way.
        value: `[B]`, the discounted sum of scaled rewards, if the episode has not terminated.
        q_values: `[B, A]`, the same after each action.
        action_mask: `[B, A]`, true for the actions that a plan may take.
        support: `[B, A]`, true for the actions that the training data has in such a state, or
            None if it has them all. `action_mask` includes it.
    """

    goal: Tensor
    failure: Tensor
    value: Tensor
    q_values: Tensor
    action_mask: Tensor
    support: Tensor = None

    def combine_masks(self, action_mask: Tensor) -> Tensor:
        """Return `[B, A]`: the actions to choose from, given the caller's `action_mask`.

        A row that is all true is left to the model. Any other is kept, less the actions without
        support, unless none would remain.
        """
        supported = action_mask if self.support is None else action_mask & self.support
        is_unspecified = tf.reduce_all(action_mask, axis=1, keepdims=True)
        mask = tf.where(is_unspecified, self.action_mask, supported)
        return tf.where(tf.reduce_any(mask, axis=1, keepdims=True), mask, action_mask)


class Dynamics(Protocol):
    def step(self, latent: Tensor, action: Tensor) -> Transition:
        """Simulate the action indices `[B]` from the latents `[B, D]`."""

    def evaluate(self, latent: Tensor) -> StateEstimate:
        """Read the heads on the latents `[B, D]`."""


class PlanResult(NamedTuple):
    """One plan for each row of a batch.

    Attributes:
        actions: `[B, horizon]` action indices, padded with -1.
        length: `[B]`.
        probability: `[B]`, of reaching the goal within the plan; without a goal, of no failure.
        expected_return: `[B]`, the expected sum of the plan's rewards.
    """

    actions: Tensor
    length: Tensor
    probability: Tensor
    expected_return: Tensor


class Planner(Protocol):
    horizon: int

    def plan(self, dynamics: Dynamics, latent: Tensor, action_mask: Tensor = None) -> PlanResult:
        """Plan from the latents `[B, D]`, given the actions `[B, A]` that are allowed now."""
