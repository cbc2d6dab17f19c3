"""A uniform random sample of a stream of episodes."""

import heapq

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.datasets.batch import EpisodeBatch


class ReservoirSampler:
    """Keeps the episodes with the highest random priorities that fit a budget.

    Args:
        megabytes: the budget of memory.
        size: the budget of steps or, if `count_steps` is false, of episodes.

    Attributes:
        is_complete: whether every offered episode has been kept.
    """

    def __init__(self, megabytes: float, size: int, *, count_steps: bool = True) -> None:
        self.is_complete = True
        self._free_bytes, self._free_size = megabytes * 1e6, size
        self._count_steps = count_steps
        self._heap: list[tuple[float, Episode]] = []
        self._min_priority = 0.0

    def offer(self, batch: EpisodeBatch, indices: np.ndarray, priorities: np.ndarray) -> None:
        """Offer the episodes `indices` `[N]` of `batch`, with `priorities` `[N]` from 0 to 1."""
        # In descending order, so that few episodes are copied only to be evicted.
        for position in np.argsort(-priorities):
            if priorities[position] < self._min_priority:
                return
            episode = batch.get_episode(indices[position])
            heapq.heappush(self._heap, (float(priorities[position]), episode))
            self._update_budget(episode, -1)
            while len(self._heap) > 1 and min(self._free_bytes, self._free_size) < 0:
                self._min_priority, evicted = heapq.heappop(self._heap)
                self._update_budget(evicted, 1)
                self.is_complete = False

    def take(self) -> list[Episode]:
        """Remove and return the episodes, in random order."""
        episodes, self._heap = [episode for _, episode in sorted(self._heap)], []
        return episodes

    def _update_budget(self, episode: Episode, sign: int) -> None:
        self._free_bytes += sign * episode.nbytes
        self._free_size += sign * (len(episode) if self._count_steps else 1)
