"""A prioritized replay buffer of n-step transitions, which stores each frame once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rewardsim_tf.core.memory import check_memory_limit
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.rainbow.priorities import SumTree
from rewardsim_tf.rainbow.support import compute_return_bounds

ACTION_MASK = "action mask"
TRANSITION = np.dtype(
    [
        ("action", "i4"),
        ("bootstrap_steps", "i4"),
        ("context_length", "i4"),
        ("reward", "f4"),
        ("n_step_return", "f4"),
        ("discount", "f4"),
    ]
)
"""The record of a slot. Checkpoints store these fields by position.

`n_step_return` is the discounted sum of the next `bootstrap_steps` rewards, and `discount` the
factor on the value of the state after them. `context_length` is the number of earlier frames that
the slot's state may use.
"""

_MIN_LOSS = 1e-6


class ReplayBuffer:
    """A ring buffer with one slot per frame, which also holds the transition from that frame.

    A slot can be sampled once its n-step return is complete.

    Args:
        example_frame: the arrays of one frame by name, including `ACTION_MASK` `[A]`.
        capacity: the number of slots.
        history: the number of frames in a state.
        multi_step: the n of the n-step returns.
        discount: the one-step discount factor.
        priority_exponent: a priority is the loss to this power.

    Attributes:
        frame_count: the number of frames ever added. Frame n is in slot `n % capacity`.
        pending_count: the number of latest transitions whose n-step return is incomplete.
        max_priority: the priority of a new transition.
        return_bounds: `compute_return_bounds` of every transition so far.
    """

    def __init__(
        self,
        example_frame: Mapping[str, np.ndarray],
        capacity: int,
        *,
        history: int,
        multi_step: int,
        discount: float,
        priority_exponent: float,
    ) -> None:
        self.frame_bytes = sum(array.nbytes for array in example_frame.values())
        check_memory_limit(
            capacity * (self.frame_bytes + TRANSITION.itemsize + np.float64().nbytes),
            f"A replay buffer of {capacity:,} frames",
            "Lower the setting `capacity`.",
        )
        self.frames = {
            name: np.zeros((capacity, *array.shape), array.dtype)
            for name, array in example_frame.items()
        }
        self.transitions, self.priorities = np.zeros(capacity, TRANSITION), SumTree(capacity)
        self.capacity, self.frame_count, self.pending_count = capacity, 0, 0
        self.max_priority, self.return_bounds = 1.0, (0.0, 0.0)
        self._history_offsets = np.arange(history)[::-1]
        self._multi_step, self._discount_powers = multi_step, discount ** np.arange(multi_step + 1)
        self._priority_exponent = priority_exponent

    def start_episode(self, frame: Arrays) -> None:
        """Add the first `frame` of an episode. An unterminated previous episode is truncated."""
        self._finalize_returns(self.pending_count, terminated=False)
        self._add_frame(frame, context_length=0)

    def add_transition(
        self, action: int, reward: float, next_frame: Arrays, *, terminated: bool
    ) -> None:
        """Add a transition from the latest frame to `next_frame`.

        Args:
            action: the action index.
            reward: the reward to learn from.
            next_frame: arrays like `example_frame`.
            terminated: ends the returns. The episode may continue, as after a lost life.
        """
        transition = self.transitions[(self.frame_count - 1) % self.capacity]
        transition["action"], transition["reward"] = action, reward
        self._add_frame(next_frame, min(transition["context_length"] + 1, self._history_offsets[0]))
        self.pending_count += 1
        count = self.pending_count if terminated else self.pending_count // self._multi_step
        self._finalize_returns(count, terminated=terminated)

    def get_states(self, slots: np.ndarray) -> Arrays:
        """Return the states of `slots` `[B]`: `[B, history, ...]` per array, and the mask `[B, A]`.

        Frames are oldest first, and the first frame of an episode pads the history.
        """
        offsets = np.minimum(self._history_offsets, self.transitions["context_length"][slots, None])
        return {
            name: array[slots if name == ACTION_MASK else slots[:, None] - offsets]
            for name, array in self.frames.items()
        }

    def get_rewards(self) -> np.ndarray:
        """Return the rewards `[N]` of all transitions whose n-step return is complete."""
        return self.transitions["reward"][self.transitions["bootstrap_steps"] > 0]

    def sample_batch(
        self, rng: np.random.Generator, batch_size: int, importance_exponent: float
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return slots `[B]`, stratified by priority, and their batch.

        The batch holds `state` and `next_state` as in `get_states`, and `action`, `n_step_return`,
        `discount` and the importance-sampling `weight`, all `[B]`.
        """
        quantiles = (np.arange(batch_size) + rng.random(batch_size)) / batch_size
        slots = self.priorities.find_slots(quantiles)
        transitions, priorities = self.transitions[slots], self.priorities.values[slots]
        return slots, {
            "state": self.get_states(slots),
            "next_state": self.get_states((slots + transitions["bootstrap_steps"]) % self.capacity),
            "weight": ((priorities.min() / priorities) ** importance_exponent).astype(np.float32),
            **{name: transitions[name].copy() for name in ("action", "n_step_return", "discount")},
        }

    def update_priorities(self, slots: np.ndarray, losses: np.ndarray) -> None:
        """Set the priorities of `slots` `[B]` from their `losses` `[B]`."""
        priorities = np.maximum(losses, _MIN_LOSS) ** self._priority_exponent
        self.priorities.set_priorities(slots, priorities)
        self.max_priority = max(self.max_priority, float(priorities.max()))

    def update_return_bounds(self, transitions: np.ndarray) -> None:
        """Widen `return_bounds` for `transitions` `[N]`, of dtype `TRANSITION`."""
        low, high = compute_return_bounds(transitions["n_step_return"], transitions["discount"])
        self.return_bounds = min(self.return_bounds[0], low), max(self.return_bounds[1], high)

    def _add_frame(self, frame: Arrays, context_length: int) -> None:
        slot = self.frame_count % self.capacity
        for name, array in frame.items():
            self.frames[name][slot] = array
        self.transitions[slot] = (0, 0, context_length, 0, 0, 0)
        # The history of the oldest remaining slots may include the overwritten frame.
        self.priorities.set_priorities((slot + self._history_offsets) % self.capacity, 0.0)
        self.frame_count += 1

    def _finalize_returns(self, count: int, *, terminated: bool) -> None:
        """Complete the returns of the `count` oldest pending transitions at the latest frame."""
        if not count:
            return
        slots = (self.frame_count - 1 - np.arange(self.pending_count, 0, -1)) % self.capacity
        rewards = self.transitions["reward"][slots]
        for index, slot in enumerate(slots[:count]):
            transition, bootstrap_steps = self.transitions[slot], self.pending_count - index
            transition["bootstrap_steps"] = bootstrap_steps
            transition["n_step_return"] = rewards[index:] @ self._discount_powers[:bootstrap_steps]
            transition["discount"] = 0 if terminated else self._discount_powers[bootstrap_steps]
        self.update_return_bounds(self.transitions[slots[:count]])
        self.priorities.set_priorities(slots[:count], self.max_priority)
        self.pending_count -= count
