"""A replay buffer on disk: compressed chunks of columns, named by the positions that they hold."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.files import TEMPORARY_PREFIX, atomic_write
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.data.replay_buffer import ReplayBuffer

FORMAT = 1

_CHUNK_NAME = re.compile(r"(\d+)-(\d+)\.npz")
_HINT = "Restore the run from a copy, or continue in a new run with --init."


class EpisodeStore:
    """Keeps the frames of one buffer in `directory`. Each save writes only the new frames."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._saved_end = directory, 0

    def save(self, buffer: ReplayBuffer) -> None:
        """Write the frames of `buffer` that no chunk holds yet."""
        start = max(self._saved_end, buffer.start)
        if start == buffer.end:
            return
        path = self._directory / f"{start}-{buffer.end}.npz"
        positions = np.arange(start, buffer.end)
        with (
            wrap_errors(f"Can't write {path}"),
            atomic_write(path) as temporary_path,
            zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_ZSTANDARD, compresslevel=1) as archive,
        ):
            _write_array(archive, "format", np.array(FORMAT))
            for name in buffer.column_names:
                _write_array(archive, name, buffer.read_column(name, positions))
        self._saved_end = buffer.end

    def restore(self, buffer: ReplayBuffer, end: int) -> None:
        """Add to the empty `buffer` the episodes from its start to the position `end`.

        Later chunks, which a killed process wrote after its last checkpoint, are deleted.
        """
        for (first, last), path in sorted(self._list_chunks().items()):
            if first <= buffer.end < last <= end:
                with wrap_errors(f"Can't read {path}", _HINT):
                    _add_frames(buffer, _read_chunk(path, buffer.end - first))
        if buffer.end != end:
            raise RewardSimError(f"{self._directory} lacks the frame {buffer.end:,}. {_HINT}")
        self._saved_end = end
        self.remove_chunks_outside(buffer.start, end)
        for temporary_directory in self._directory.glob(f"{TEMPORARY_PREFIX}*"):
            shutil.rmtree(temporary_directory)

    def remove_chunks_outside(self, start: int, end: int) -> None:
        """Delete the chunks that end at or before the position `start`, or after `end`."""
        for (_, last), path in self._list_chunks().items():
            if not start < last <= end:
                path.unlink()

    def _list_chunks(self) -> dict[tuple[int, int], Path]:
        return {
            (int(match[1]), int(match[2])): path
            for path in self._directory.glob("*.npz")
            if (match := _CHUNK_NAME.fullmatch(path.name))
        }


def _write_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.save(member, array, allow_pickle=False)


def _read_chunk(path: Path, first_row: int) -> Arrays:
    """Return the columns from `first_row` on, but for the one that a buffer computes itself."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        if (version := int(archive["format"])) > FORMAT:
            raise RewardSimError(
                f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade "
                "rewardsim-tf."
            )
        names = [name for name in archive if name not in ("format", "episode_index")]
        return {name: archive[name][first_row:] for name in names}


def _add_frames(buffer: ReplayBuffer, columns: Arrays) -> None:
    ends = np.flatnonzero(~columns["has_next"]) + 1
    for start, end in zip([0, *ends], ends, strict=False):
        buffer.add_columns({name: column[start:end] for name, column in columns.items()})
