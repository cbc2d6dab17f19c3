"""The replay buffer: the frames of whole episodes, end to end in a ring of arrays."""

from collections import deque

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.core.task import LabeledEpisode
from rewardsim_tf.settings.simulator import BufferSettings

OBSERVATION_PREFIX = "observation/"


def convert_to_columns(episode: LabeledEpisode) -> Arrays:
    """Return the `T + 1` frames of `episode` as columns. `data.batch.Batch` describes them."""
    is_last = np.arange(len(episode) + 1) == len(episode)
    columns = {OBSERVATION_PREFIX + name: leaf for name, leaf in episode.observations.items()}
    columns |= {
        "action": np.pad(episode.actions, [(0, 1)] + [(0, 0)] * (episode.actions.ndim - 1)),
        "reward": np.pad(episode.rewards, (0, 1)),
        "has_next": ~is_last,
        "is_observed": ~is_last | episode.has_final_observation,
        "goal": is_last & episode.is_success,
        "failure": is_last & episode.is_failure,
    }
    if episode.action_masks is not None:
        columns["action_mask"] = episode.action_masks
    columns |= {f"feature.{name}": rows for name, rows in episode.features.items()}
    for name, leaf in episode.alternative_observations.items():
        columns[f"alternative.{name}"] = np.concatenate([leaf[:1], leaf])
    return columns


class ReplayBuffer:
    """Holds the latest episodes that fit `buffer.capacity` and `buffer.megabytes`.

    Frames are addressed by position: the number of frames that were added before them.

    Args:
        num_mask_actions: the width of the action masks, or 0 if the task has none.
        start: the position of the first frame that will be added.

    Attributes:
        start, end: the positions of the oldest frame, and of the one after the newest.
    """

    def __init__(self, settings: BufferSettings, num_mask_actions: int = 0, start: int = 0) -> None:
        self.start = self.end = start
        self._settings, self._num_mask_actions = settings, num_mask_actions
        self._columns: Arrays = {}
        self._episode_lengths: deque[int] = deque()
        self._max_frames = 0

    @property
    def num_frames(self) -> int:
        """The number of frames. An episode has one more than its steps."""
        return self.end - self.start

    @property
    def num_episodes(self) -> int:
        """The number of episodes."""
        return len(self._episode_lengths)

    @property
    def column_names(self) -> list[str]:
        """The names that `read_column` accepts. There are none before the first episode."""
        return list(self._columns)

    @property
    def nbytes(self) -> int:
        """The size of all columns, once the ring is full."""
        return sum(column.nbytes for column in self._columns.values())

    def add_episode(self, episode: LabeledEpisode) -> None:
        """Add `episode`, unless it has no step, and evict the oldest episodes to make room."""
        if len(episode):
            self.add_columns(convert_to_columns(episode))

    def add_columns(self, columns: Arrays) -> None:
        """Add one episode, given as columns `[T + 1, ...]`."""
        length = len(columns["reward"])
        columns = dict(columns)
        action_mask = columns.pop("action_mask", True)
        if self._num_mask_actions:
            columns["action_mask"] = np.broadcast_to(action_mask, (length, self._num_mask_actions))
        if not self._columns:
            self._allocate(columns)
        # An episode keeps at most its last frames that fill half of the buffer, so that it never
        # evicts all the others.
        max_steps = self._settings.capacity if self._settings.unit == "steps" else self._max_frames
        length = min(length, max(min(self._max_frames // 2, max_steps // 2 + 1), 2))
        self._episode_lengths.append(length)
        self.end += length
        while self.num_episodes > 1 and self._is_overfull():
            self.start += self._episode_lengths.popleft()
        first = (self.end - length) % self._max_frames
        split = min(length, self._max_frames - first)
        for name, column in columns.items():
            frames = column[-length:]
            self._columns[name][first : first + split] = frames[:split]
            self._columns[name][: length - split] = frames[split:]
        rows = np.arange(first, first + length) % self._max_frames
        self._columns["episode_index"][rows] = self.end % 2**31

    def read_column(self, name: str, positions: np.ndarray | None = None) -> np.ndarray:
        """Return a copy of one column at `positions`, or by default from `start` to `end`."""
        if positions is None:
            positions = np.arange(self.start, self.end)
        return self._columns[name].take(positions % self._max_frames, axis=0)

    def sample_observations(self, max_values: int = 1_000_000) -> Arrays:
        """Return evenly spaced observations `[n, ...]` by leaf name, about `max_values` values."""
        names = [name for name in self._columns if name.startswith(OBSERVATION_PREFIX)]
        frame_size = sum(self._columns[name][0].size for name in names)
        count = min(self.num_frames, max(max_values // frame_size, 1))
        positions = np.linspace(self.start, self.end - 1, count).astype(np.int64)
        return {
            name.removeprefix(OBSERVATION_PREFIX): self.read_column(name, positions)
            for name in names
        }

    def _allocate(self, columns: Arrays) -> None:
        columns = columns | {"episode_index": np.zeros(1, np.int32)}
        frame_bytes = sum(column[:1].nbytes for column in columns.values())
        self._max_frames = max(int(self._settings.megabytes * 1e6 / frame_bytes), 4)
        if self._settings.unit == "steps":
            # Every episode has one more frame than steps.
            self._max_frames = min(self._max_frames, 2 * self._settings.capacity + 2)
        # The operating system commits these pages only as they are written.
        try:
            self._columns = {
                name: np.zeros((self._max_frames, *column.shape[1:]), column.dtype)
                for name, column in columns.items()
            }
        except MemoryError, ValueError:
            raise RewardSimError(
                f"buffer.megabytes is {self._settings.megabytes:g}, more than this machine can "
                "allocate. Lower it."
            ) from None

    def _is_overfull(self) -> bool:
        num_steps = self.num_frames - self.num_episodes
        size = num_steps if self._settings.unit == "steps" else self.num_episodes
        return size > self._settings.capacity or self.num_frames > self._max_frames
