"""Sampling of replay slots in proportion to their priorities."""

import math

import numpy as np


class SumTree:
    """A sum tree of two levels, so that a batch is sampled or updated in a few NumPy calls.

    Args:
        capacity: the number of slots.

    Attributes:
        values: the priority of each slot, followed by zero padding.
    """

    def __init__(self, capacity: int) -> None:
        self._block_size = math.isqrt(capacity) // 4 + 1
        self._blocks = np.zeros((math.ceil(capacity / self._block_size), self._block_size))
        self._block_sums = np.zeros(len(self._blocks))
        self.values = self._blocks.reshape(-1)

    @property
    def is_empty(self) -> bool:
        """Whether every priority is zero."""
        return not self._block_sums.any()

    def set_priorities(self, slots: np.ndarray, priorities: np.ndarray | float) -> None:
        """Set the priorities of `slots` `[B]` to `priorities`, `[B]` or a scalar."""
        self.values[slots] = priorities
        block_indices = slots // self._block_size
        self._block_sums[block_indices] = self._blocks[block_indices].sum(axis=1)

    def restore_values(self, values: np.ndarray) -> None:
        """Replace all priorities with `values`, which has the shape of `self.values`."""
        self.values[:] = values
        self._block_sums[:] = self._blocks.sum(axis=1)

    def find_slots(self, quantiles: np.ndarray) -> np.ndarray:
        """Return the slots `[B]` at `quantiles` `[B]`, in [0, 1], of the cumulative priority."""
        block_ends = self._block_sums.cumsum()
        targets = quantiles * block_ends[-1]
        # `nextafter` keeps rounding errors from selecting a slot after the last nonzero priority.
        clipped_targets = np.minimum(targets, np.nextafter(block_ends[-1], 0))
        block_indices = block_ends.searchsorted(clipped_targets, side="right")
        slot_ends = self._blocks[block_indices].cumsum(axis=1)
        remainders = targets - block_ends[block_indices] + self._block_sums[block_indices]
        remainders = np.clip(remainders, 0, np.nextafter(slot_ends[:, -1], 0))
        return block_indices * self._block_size + (slot_ends <= remainders[:, None]).sum(axis=1)
