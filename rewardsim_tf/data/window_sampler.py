"""Sampling batches of windows from a replay buffer."""

import math
from collections.abc import Sequence

import numpy as np

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.data.augmentation import ImageWarp
from rewardsim_tf.data.batch import Batch, Schedule
from rewardsim_tf.data.replay_buffer import OBSERVATION_PREFIX, ReplayBuffer
from rewardsim_tf.settings.simulator import Settings

_FLAG_COLUMNS = ("has_next", "is_observed", "goal", "failure")


class WindowSampler:
    """Samples every transition of `buffer` equally often. The buffer must not change meanwhile.

    Args:
        oversample_goals: whether to add windows that end at a goal, as `batch.goal_fraction` says.
        hard_positions: transitions for `batch.hard_fraction` of the windows to hold.
        warp: the augmentation of images, if any.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        settings: Settings,
        objective: Objective,
        *,
        oversample_goals: bool = False,
        hard_positions: Sequence[int] = (),
        warp: ImageWarp | None = None,
    ) -> None:
        self._buffer, self._settings, self._warp = buffer, settings, warp
        goal, failure, has_next, rewards = map(
            buffer.read_column, ("goal", "failure", "has_next", "reward")
        )
        self._goal_offsets = np.flatnonzero(goal)
        self._observed_goal_offsets = np.flatnonzero(goal & buffer.read_column("is_observed"))
        self._source_offsets = np.flatnonzero(has_next)
        terminates, rewards = np.roll(goal | failure, -1)[has_next], rewards[has_next]
        self._value_bounds = np.array(
            objective.compute_value_bounds(
                rewards.min(),
                rewards[~terminates].max(initial=0),
                rewards[terminates].max(initial=0),
            ),
            np.float32,
        )
        batch = settings.batch
        self._hard_offsets = np.array(hard_positions, np.int64) - buffer.start
        self._num_hard_windows = round((batch.hard_fraction or 0) * batch.windows)
        if batch.sampling != "packed" or not len(hard_positions):
            self._num_hard_windows = 0
        goals_per_batch = goal.mean() * batch.windows * (batch.window_length - 1)
        self._num_goal_windows, self._goal_logit_adjustment = 0, np.float32(0)
        if oversample_goals and goals_per_batch and batch.sampling == "packed":
            count = max(round(batch.goal_fraction * batch.windows - goals_per_batch), 0)
            factor = 1 - count / batch.windows + count / goals_per_batch
            self._num_goal_windows, self._goal_logit_adjustment = (
                count,
                np.float32(math.log(factor)),
            )

    def sample_batch(self, rng: np.random.Generator, schedule: Schedule) -> Batch:
        """Return a batch of NumPy arrays."""
        buffer, settings = self._buffer, self._settings.batch
        length, num_goal_windows = settings.window_length, self._num_goal_windows
        if settings.sampling == "packed":
            offsets = rng.integers(buffer.num_frames, size=settings.windows)
            num_steps = np.full(settings.windows, length - 1)
        else:
            # Subsequences of 1 to `unroll` steps, as in the thesis's eq. 3.4.
            offsets = rng.choice(self._source_offsets, settings.windows)
            num_steps = rng.integers(1, length, size=settings.windows)
        if num_goal_windows:
            offsets[:num_goal_windows] = (
                rng.choice(self._goal_offsets, num_goal_windows) - length + 1
            )
        window_index = np.arange(settings.windows)
        is_hard = window_index >= settings.windows - self._num_hard_windows
        if count := self._num_hard_windows:
            # Near the window's start, so that the rollouts include it.
            lead = rng.integers(min(settings.unroll, length - 1), size=count)
            offsets[is_hard] = rng.choice(self._hard_offsets, count) - lead
        positions = buffer.start + (offsets[:, None] + np.arange(length)) % buffer.num_frames
        columns = {name: buffer.read_column(name, positions) for name in buffer.column_names}
        columns["has_next"] &= np.arange(length) < num_steps[:, None]
        if self._warp:
            self._warp.augment_columns(columns, rng)
        observation = {
            name.removeprefix(OBSERVATION_PREFIX): columns.pop(name)
            for name in buffer.column_names
            if name.startswith(OBSERVATION_PREFIX)
        }
        if "action_mask" in columns:
            columns["action_mask"] = columns["action_mask"].astype(np.float32)
        if self._settings.loss.boost:
            columns |= self._sample_goal_frame(rng, list(observation))
        return Batch(
            observation=observation,
            **{name: columns.pop(name) for name in ("action", "reward", "episode_index")},
            **{name: columns.pop(name).astype(np.float32) for name in _FLAG_COLUMNS},
            is_uniform=((window_index >= num_goal_windows) & ~is_hard)[:, None].astype(np.float32),
            extras=columns,
            value_bounds=self._value_bounds,
            goal_logit_adjustment=self._goal_logit_adjustment,
            seed=rng.integers(1, 2**30, size=2, dtype=np.int32),
            schedule=schedule,
        )

    def _sample_goal_frame(
        self, rng: np.random.Generator, leaf_names: list[str]
    ) -> dict[str, np.ndarray]:
        has_goal = len(self._observed_goal_offsets) > 0
        position = self._buffer.start + rng.choice(
            self._observed_goal_offsets if has_goal else 1, 1
        )
        return {"boost": np.full(1, has_goal, np.float32)} | {
            f"boost.{name}": self._buffer.read_column(OBSERVATION_PREFIX + name, position)
            for name in leaf_names
        }
