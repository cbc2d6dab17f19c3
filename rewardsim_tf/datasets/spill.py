"""Temporary storage on disk, which keeps memory use independent of a dataset's size."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections import defaultdict
from collections.abc import Iterator

from rewardsim_tf.core.errors import RewardSimError

_MAX_MEMORY_BYTES = 8_000_000


class SpillFile[T]:
    """Items in numbered partitions, in an unnamed file that no other process can open by path.

    The operating system deletes the file when it is closed, also if the process is killed.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        self._offsets: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        self.close = weakref.finalize(self, self._file.close)

    @property
    def partitions(self) -> list[int]:
        """The numbers of the partitions that have items, in ascending order."""
        return sorted(self._offsets)

    def append(self, item: T, partition: int = 0) -> None:
        """Write `item` to the end of `partition`."""
        try:
            self._offsets[partition].append(self._file.seek(0, os.SEEK_END))
            pickle.dump(item, self._file, protocol=5)
            self._file.flush()
        except OSError as error:
            raise RewardSimError(
                f"Can't write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some disk space, or set TMPDIR to another directory."
            ) from error

    def read(self, partition: int = 0) -> Iterator[T]:
        """Yield the items of `partition`, in the order in which they were written."""
        for offset in self._offsets.get(partition, ()):
            self._file.seek(offset)
            yield pickle.load(self._file)
