"""The batched policies of collection: lookahead in the model, and exploration around it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rewardsim_tf.collection.driver import BatchedPolicy
from rewardsim_tf.collection.exploration import Frontier, sample_repeat_count
from rewardsim_tf.core.calibration import Calibration
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.core.visit_counter import VisitCounter
from rewardsim_tf.models.dynamics import LearnedDynamics
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.planning.expectimax import Expectimax
from rewardsim_tf.settings.simulator import MAX_ENVS

type Tensor = Any

_TIE_BREAKING_NOISE = 1e-3


class LookaheadPolicy:
    """Takes the action with the best expectimax value, less the cost of revisiting states.

    This is what `Simulator.policy()` does when it has no plan to follow, at depth 1.

    Attributes:
        calibration: supplies the radius within which two latents are one state.
    """

    def __init__(self, model: LatentSimulator) -> None:
        self.calibration, self._model = Calibration(), model
        dynamics = LearnedDynamics(model)
        expectimax = Expectimax(model.objective, 1, model.settings.plan.q_weight)

        def look_ahead(latent: Tensor, action: Tensor, *leaves: Tensor) -> tuple[Tensor, ...]:
            encoded = model.encoder(list(leaves))
            observed = dynamics.observe(latent, tf.maximum(action, 0), encoded)
            latent = tf.where(action[:, None] < 0, encoded, observed)
            transition, q_values = expectimax.expand_all_actions(dynamics, latent)
            next_latents = model.get_observation_latent(transition.next_latent)
            return latent, q_values, next_latents, transition.probability

        specs = [tf.TensorSpec([None, model.latent_size]), tf.TensorSpec([None], tf.int32)]
        specs += [tf.TensorSpec([None, *leaf.shape], leaf.dtype) for leaf in model.task.spec.leaves]
        self._look_ahead = tf.function(look_ahead, autograph=False).get_concrete_function(*specs)
        self._latents = np.zeros((MAX_ENVS, model.latent_size), np.float32)
        self._actions = np.zeros(MAX_ENVS, np.int32)
        self._visits: dict[int, VisitCounter] = {}
        self._rngs: dict[int, np.random.Generator] = {}

    def reset(self, row: int, rng: np.random.Generator, episode_index: int) -> None:
        self._actions[row], self._rngs[row] = -1, rng
        self._visits[row] = VisitCounter(
            self._model.observation_size, self.calibration.match_radius
        )

    def act(
        self,
        observations: Arrays,
        action_masks: np.ndarray,
        rows: np.ndarray,
        forced_actions: np.ndarray | None = None,
    ) -> np.ndarray:
        """As `BatchedPolicy.act`. `forced_actions`, by row, are taken where they are not -1."""
        model = self._model
        leaves = (
            np.asarray(observations[leaf.name], leaf.dtype) for leaf in model.task.spec.leaves
        )
        inputs = (array[rows] for array in (self._latents, self._actions, *leaves))
        outputs = self._look_ahead(*map(tf.constant, inputs))
        latents, q_values, next_latents, probabilities = (tensor.numpy() for tensor in outputs)
        visit_cost = model.settings.collect.visit_cost
        for index, row in enumerate(rows):
            scores = q_values[index] + _TIE_BREAKING_NOISE * self._rngs[row].random(
                model.num_actions
            )
            latent = latents[index, -model.observation_size :]
            action = -1 if forced_actions is None else forced_actions[index]
            if action < 0:
                if visit_cost:
                    scores -= visit_cost * self._visits[row].count_revisits(
                        latent, next_latents[index], probabilities[index]
                    )
                action = np.where(action_masks[row], scores, -np.inf).argmax()
            self._visits[row].add_step(latent, action)
            self._actions[row] = action
        self._latents[rows] = latents
        return self._actions[rows]


class ExploringPolicy(BatchedPolicy):
    """Interrupts `policy` with runs of one random action. Without `policy`, all are random.

    With `policy`, an episode whose rate is above 0 also keeps to its own `Frontier`, so that where
    an observation recurs it tries the actions that the model takes for useless.

    Args:
        rates: the probability that a step starts a run. Episodes take these in turn.
    """

    def __init__(
        self, policy: LookaheadPolicy | None, rates: Sequence[float], max_repeat: int
    ) -> None:
        self._policy, self._rates, self._max_repeat = policy, rates if policy else [1], max_repeat
        self._episodes: dict[int, tuple[np.random.Generator, float]] = {}
        self._frontiers: dict[int, Frontier] = {}
        self._runs: dict[int, tuple[int, int]] = {}

    def reset(self, row: int, rng: np.random.Generator, episode_index: int) -> None:
        self._episodes[row] = rng, self._rates[episode_index % len(self._rates)]
        self._runs[row] = 0, 0
        self._frontiers.pop(row, None)
        if self._policy:
            self._policy.reset(row, rng, episode_index)

    def act(self, observations: Arrays, action_masks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        action_masks = action_masks.copy()
        exploring_rows = [row for row in rows if self._policy and self._episodes[row][1]]
        for row in exploring_rows:
            if row not in self._frontiers:
                self._frontiers[row] = Frontier(action_masks.shape[1])
            leaves = (leaf[row] for leaf in observations.values())
            action_masks[row] = self._frontiers[row].get_nearest_mask(leaves, action_masks[row])
        actions = np.array([self._sample_action(row, action_masks[row]) for row in rows])
        # An episode whose every action is random needs no model.
        needs_model = np.array([self._episodes[row][1] < 1 for row in rows])
        if self._policy and needs_model.any():
            actions[needs_model] = self._policy.act(
                observations, action_masks, rows[needs_model], actions[needs_model]
            )
        for row, action in zip(rows, actions, strict=True):
            if row in self._frontiers:
                self._frontiers[row].record_action(action)
        return actions

    def _sample_action(self, row: int, action_mask: np.ndarray) -> int:
        """Return the random action of this step, or -1 if it has none."""
        (rng, rate), (action, repeats_left) = self._episodes[row], self._runs[row]
        if not (repeats_left and action_mask[action]):
            if rng.random() >= rate:
                self._runs[row] = 0, 0
                return -1
            action = int((rng.random(len(action_mask)) + action_mask).argmax())
            repeats_left = sample_repeat_count(rng, self._max_repeat)
        self._runs[row] = action, repeats_left - 1
        return action
