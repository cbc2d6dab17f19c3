"""Exploration that needs no model: runs of one action, and counts of exact observations."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from rewardsim_tf.core.spec import Actions, flatten_observation


def sample_repeat_count(rng: np.random.Generator, max_repeat: int) -> int:
    """Return the length of a run of one action, which exceeds n with probability 1 / (n + 1)."""
    return min(int(1 / (1 - rng.random())), max_repeat)


class Frontier:
    """Estimates, for each exact observation and action, the steps to an action not yet tried.

    Call `get_nearest_mask`, then `record_action`, at each step. A reset counts as a step. Where
    observations never recur, every action is untried.
    """

    def __init__(self, num_actions: int) -> None:
        self._distances: defaultdict[int, np.ndarray] = defaultdict(
            lambda: np.zeros(num_actions, np.float32)
        )
        self._last_distances, self._last_index = np.zeros(num_actions, np.float32), 0

    def get_nearest_mask(self, leaves: Iterable[Any], action_mask: np.ndarray | None) -> np.ndarray:
        """Return `[A]`: true for the allowed actions with the least estimate, at these leaves."""
        distances = self._distances[hash(tuple(np.asarray(leaf).tobytes() for leaf in leaves))]
        if action_mask is not None:
            distances[~action_mask] = np.inf
            distances[action_mask & np.isinf(distances)] = 0
        self._last_distances[self._last_index] = 1 + distances.min()
        self._last_distances = distances
        return distances == distances.min()

    def record_action(self, index: int) -> None:
        """Record the index of the action that was taken."""
        self._last_index = index


class FrontierExplorer:
    """An action selector that follows a `Frontier`, over any number of episodes.

    Among equal actions it repeats one for a random number of steps, which carries it far where
    observations never recur.
    """

    def __init__(self, actions: Actions, max_repeat: int, rng: np.random.Generator) -> None:
        self._values, self._max_repeat, self._rng = actions.values, max_repeat, rng
        self._frontier, self._index, self._repeats_left = Frontier(actions.size), 0, 0

    def __call__(self, observation: Any, action_mask: np.ndarray | None) -> int | None:
        if action_mask is not None and not action_mask.any():
            return None
        leaves = flatten_observation(observation).values()
        is_nearest = self._frontier.get_nearest_mask(leaves, action_mask)
        if not (self._repeats_left and is_nearest[self._index]):
            self._index = int(self._rng.choice(np.flatnonzero(is_nearest)))
            self._repeats_left = sample_repeat_count(self._rng, self._max_repeat)
        self._frontier.record_action(self._index)
        self._repeats_left -= 1
        return self._values[self._index]
