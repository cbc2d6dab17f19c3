"""Running statistics of a dataset's episodes, in memory that does not grow with their number."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.spaces import MAX_ACTIONS, LeafValues
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.spill import SpillFile

_MIN_TIME_LIMIT = 5


class EpisodeSummaries:
    """Summary tables in a temporary file, for `choose_goal_rule`.

    Attributes:
        time_limit: the length at which a termination is read as a truncation.
    """

    def __init__(self) -> None:
        self.time_limit: int | None = None
        self._spill: SpillFile[tuple[np.ndarray, np.ndarray]] = SpillFile()
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []
        self._pending_count = 0

    def __iter__(self) -> Iterator[np.ndarray]:
        for table, lengths in self._read_tables():
            is_timeout = lengths == self.time_limit
            table["truncated"] |= is_timeout & table["terminated"]
            table["terminated"] &= ~is_timeout
            yield table

    def append(self, table: np.ndarray, lengths: np.ndarray) -> None:
        """Add the summary `table` `[N]` of episodes with `lengths` `[N]`."""
        self._pending.append((table, lengths))
        self._pending_count += len(table)
        if self._pending_count >= 10_000:
            self._flush_tables()

    def infer_time_limit(self, length_counts: Counter[int]) -> None:
        """Set `time_limit` if terminations cluster at the maximum of `length_counts`."""
        max_length = max(length_counts)
        unterminated_count = timeout_count = 0
        for table, lengths in self._read_tables():
            has_no_goal = ~table["success"] & (table["last_reward"] <= 0)
            unterminated_count += int((~table["terminated"]).sum())
            timeout_count += int(
                (table["terminated"] & has_no_goal & (lengths == max_length)).sum()
            )
        min_count = max(3, 3 * length_counts[max_length - 1], unterminated_count + 1)
        if timeout_count >= min_count and max_length >= _MIN_TIME_LIMIT:
            self.time_limit = max_length

    def _flush_tables(self) -> None:
        if self._pending:
            tables, lengths = zip(*self._pending, strict=True)
            self._spill.append((np.concatenate(tables), np.concatenate(lengths)))
            self._pending, self._pending_count = [], 0

    def _read_tables(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        self._flush_tables()
        return self._spill.read()


class DatasetStatistics:
    """Counts and value ranges, and the check that all episodes have the same observation leaves.

    Attributes:
        length_counts: the number of episodes of each length.
        action_counts: by number or case-folded name, for discrete actions.
        non_discrete_episode: the first episode whose actions are not discrete.
        leaves: by leaf name.
        mask_shape: the shape of an action mask, if there are any.
        ignored_counts: the number of values that are not used, by reason.
        terminal_run_count: the number of terminal rows that directly follow another.
        missing_final_count: the number of episodes without a final observation.
        end_is_certain: whether every episode distinguishes termination from truncation.
    """

    def __init__(self) -> None:
        self.length_counts: Counter[int] = Counter()
        self.action_counts: Counter[int | str] = Counter()
        self.non_discrete_episode: Episode | None = None
        self.leaves: dict[str, LeafValues] = {}
        self.mask_shape: tuple[int, ...] | None = None
        self.ignored_counts: Counter[str] = Counter()
        self.terminal_run_count = 0
        self.missing_final_count = 0
        self.end_is_certain = True
        self._first_location = ""
        self._follows_terminal = False

    def update(self, batch: EpisodeBatch) -> None:
        """Include the episodes of `batch`."""
        self.length_counts.update(_count_values(batch.lengths))
        self.ignored_counts.update(batch.ignored_counts)
        self.ignored_counts["steps_after_end"] += int(batch.steps_after_end.sum())
        if not batch.lengths.any():
            return
        self._update_leaves(batch)
        self._update_actions(batch)
        if batch.action_masks is not None:
            self.mask_shape = batch.action_masks.shape[1:]
        if not batch.has_explicit_boundaries:
            follows_terminal = np.append(self._follows_terminal, batch.terminated[:-1])
            is_repeat = follows_terminal & batch.terminated & (batch.lengths == 1)
            self.terminal_run_count += int(is_repeat.sum())
            self._follows_terminal = bool(batch.terminated[-1])
        self.missing_final_count += int((np.diff(batch.frame_offsets) == batch.lengths).sum())
        self.end_is_certain &= batch.end_is_certain

    def _update_leaves(self, batch: EpisodeBatch) -> None:
        leaves = {
            name: LeafValues(frames.shape[1:], frames.dtype)
            for name, frames in batch.observations.items()
        }
        if not self.leaves:
            self.leaves, self._first_location = leaves, batch.locate_frame(0)
        if _describe_leaves(leaves) != _describe_leaves(self.leaves):
            raise batch.get_episode(0).error(
                f"its observations are {_describe_leaves(leaves)}, but {self._first_location} "
                f"has {_describe_leaves(self.leaves)}"
            )
        for name, frames in batch.observations.items():
            self.leaves[name].update(frames)

    def _update_actions(self, batch: EpisodeBatch) -> None:
        def get_episode_at(step_index: int) -> Episode:
            index = np.searchsorted(batch.step_offsets, step_index, side="right") - 1
            return batch.get_episode(int(index))

        actions = batch.actions
        if self.non_discrete_episode is not None:
            return
        if actions.ndim > 1 or actions.dtype.kind == "f":
            is_fraction = actions % 1 != 0 if actions.dtype.kind == "f" else np.zeros(1)
            step_index = np.unravel_index(is_fraction.argmax(), is_fraction.shape)[0]
            self.non_discrete_episode = get_episode_at(int(step_index))
            return
        for action, count in _count_values(actions).items():
            self.action_counts[action.casefold() if isinstance(action, str) else action] += count
            if len(self.action_counts) > MAX_ACTIONS:
                raise get_episode_at(int(np.argmax(actions == action))).error(
                    f"with its action {action!r}, the distinct actions exceed the limit of "
                    f"{MAX_ACTIONS}",
                    "Check that data.fields.action names the right field",
                )


def _count_values(values: np.ndarray) -> dict[Any, int]:
    distinct, counts = np.unique(values, return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def _describe_leaves(leaves: dict[str, LeafValues]) -> str:
    return ", ".join(
        f"{name} {values.shape}{' as text' if values.dtype.kind == 'U' else ''}"
        for name, values in sorted(leaves.items())
    )
