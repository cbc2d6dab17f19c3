"""The replay buffer on disk. A checkpoint writes only the frames added since the previous one."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rewardsim_tf.core.errors import wrap_errors
from rewardsim_tf.core.files import atomic_write
from rewardsim_tf.rainbow.replay import ReplayBuffer
from rewardsim_tf.runs.directory import CORRUPT_FILE_HINT

_MEMBER_NAME = "replay.npz"
_MAX_SHARD_BYTES = 100_000_000


class ReplayStorage:
    """Stores the frames of `replay` as shards `<directory>/<start>-<end>.npz`.

    The transitions and the priorities change in place, so they are a member of the checkpoint.
    Arrays in both kinds of file are identified by position.
    """

    def __init__(self, directory: Path, replay: ReplayBuffer) -> None:
        self._directory, self._replay, self._committed_count = directory, replay, 0

    def write_state(self) -> dict[str, bytes]:
        """Write the new frames, and return the checkpoint members that refer to them."""
        replay = self._replay
        shard_size = max(_MAX_SHARD_BYTES // replay.frame_bytes, 1)
        first_new_frame = max(self._committed_count, replay.frame_count - replay.capacity)
        hint = "Free some space, then rerun the command."
        with wrap_errors(f"Can't write to {self._directory}", hint):
            for start in range(first_new_frame, replay.frame_count, shard_size):
                end = min(start + shard_size, replay.frame_count)
                slots = np.arange(start, end) % replay.capacity
                arrays = (array[slots] for array in replay.frames.values())
                with atomic_write(self._directory / f"{start}-{end}.npz") as temporary_path:
                    np.savez_compressed(temporary_path, *arrays)
        np.savez_compressed(
            content := io.BytesIO(),
            transitions=replay.transitions,
            priorities=replay.priorities.values,
            counts=[replay.frame_count, replay.pending_count],
            max_priority=replay.max_priority,
        )
        return {_MEMBER_NAME: content.getvalue()}

    def commit_state(self) -> None:
        """Delete the shards that the buffer does not use, once its checkpoint is on disk."""
        self._committed_count = count = self._replay.frame_count
        for _, end, file in self._list_shards():
            if not count - self._replay.capacity < end <= count:
                file.unlink()

    def restore_state(self, members: Mapping[str, bytes]) -> None:
        """Fill the buffer from the shards and from `members`, the result of `write_state`."""
        replay = self._replay
        with wrap_errors(f"The replay buffer in {self._directory} is corrupt", CORRUPT_FILE_HINT):
            stored = np.load(io.BytesIO(members[_MEMBER_NAME]))
            transitions, priorities, counts, max_priority = stored.values()
            replay.transitions[:], replay.max_priority = transitions, float(max_priority)
            replay.priorities.restore_values(priorities)
            replay.frame_count, replay.pending_count = counts.tolist()
            replay.update_return_bounds(replay.transitions)
            self.commit_state()
            restored_count = max(replay.frame_count - replay.capacity, 0)
            for start, end, file in self._list_shards():
                if start <= restored_count:
                    slots, restored_count = np.arange(start, end) % replay.capacity, end
                    with np.load(file) as shard:
                        pairs = zip(replay.frames.values(), shard.values(), strict=True)
                        for array, stored_array in pairs:
                            array[slots] = stored_array
            if restored_count < replay.frame_count:
                raise ValueError(f"frame {restored_count:,} is missing")

    def _list_shards(self) -> list[tuple[int, int, Path]]:
        shards = []
        for file in self._directory.glob("*-*.npz"):
            start, end = map(int, file.stem.split("-"))
            shards.append((start, end, file))
        return sorted(shards)
