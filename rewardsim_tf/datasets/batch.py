"""Many episodes in flat arrays, so that reading and indexing need no Python per episode."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.goal_rule import SUMMARY_DTYPE
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.datasets.locations import RowSource


@dataclass(frozen=True, eq=False)
class EpisodeBatch:
    """E episodes, concatenated to S steps and F frames. The fields are those of `Episode`.

    Attributes:
        step_offsets, frame_offsets: `[E + 1]`, where each episode starts, and then S or F.
        observations, action_masks, features: `[F, ...]`.
        actions, rewards, successes: `[S, ...]`.
        terminated, steps_after_end: `[E]`.
        locations: the columns `file` and `row`, `[F]`, for `source`.
        has_explicit_boundaries: false if the episodes were split at their end flags.
        ignored_counts: the number of values that are not used, by reason.
    """

    step_offsets: np.ndarray
    frame_offsets: np.ndarray
    observations: Arrays
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    successes: np.ndarray | None
    action_masks: np.ndarray | None
    features: Arrays
    steps_after_end: np.ndarray
    end_is_certain: bool
    locations: Arrays
    source: RowSource
    has_explicit_boundaries: bool
    has_target: bool = False
    ignored_counts: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.terminated)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.get_episode, range(len(self)))

    @cached_property
    def lengths(self) -> np.ndarray:
        """`[E]`, the number of steps of each episode."""
        return np.diff(self.step_offsets)

    def locate_frame(self, index: int) -> str:
        """Return the location in its file of frame `index`."""
        return self.source.locate_row(self.locations, index)

    def get_episode(self, index: int) -> Episode:
        """Return episode `index` as a copy, which does not keep the batch in memory."""
        steps = slice(*self.step_offsets[index : index + 2].tolist())
        frames = slice(*self.frame_offsets[index : index + 2].tolist())
        return Episode(
            observations={name: leaf[frames].copy() for name, leaf in self.observations.items()},
            actions=self.actions[steps].copy(),
            rewards=self.rewards[steps].copy(),
            terminated=bool(self.terminated[index]),
            successes=None if self.successes is None else self.successes[steps].copy(),
            action_masks=None if self.action_masks is None else self.action_masks[frames].copy(),
            features={name: values[frames].copy() for name, values in self.features.items()},
            has_target=self.has_target,
            steps_after_end=int(self.steps_after_end[index]),
            end_is_certain=self.end_is_certain,
            origin=f"The episode at {self.locate_frame(frames.start)}",
        )

    def summarize(self) -> np.ndarray:
        """Return a table of `SUMMARY_DTYPE`, with a row for each episode that has a step."""
        has_steps = self.lengths > 0
        starts, lasts = self.step_offsets[:-1][has_steps], self.step_offsets[1:][has_steps] - 1
        is_earlier = np.ones(len(self.rewards), bool)
        is_earlier[lasts] = False
        table = np.zeros(len(starts), SUMMARY_DTYPE)
        table["episode_count"], table["has_target"] = 1, self.has_target
        table["terminated"] = self.terminated[has_steps]
        table["truncated"] = ~table["terminated"] & self.end_is_certain
        table["last_reward"] = self.rewards[lasts]
        for name, operation, identity in (
            ("best_earlier_reward", np.maximum, -np.inf),
            ("worst_earlier_reward", np.minimum, np.inf),
        ):
            table[name] = operation.reduceat(np.where(is_earlier, self.rewards, identity), starts)
        if self.successes is not None:
            table["has_success"] = True
            table["success"] = np.logical_or.reduceat(self.successes, starts)
            table["earlier_success"] = np.logical_or.reduceat(self.successes & is_earlier, starts)
        return table
