"""npz files, read in slices: flat arrays, one episode per file, imitation and Dreamer."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, Arrays
from rewardsim_tf.datasets.arrays import (
    Fields,
    assign_array_roles,
    read_arrays,
    read_chunks,
    read_row_stream,
)
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.fields import Roles, get_leaf_keys
from rewardsim_tf.datasets.locations import RowSource, wrap_read_errors
from rewardsim_tf.datasets.log import OfflineDataset, ReaderOptions, Shard
from rewardsim_tf.datasets.rows import Columns
from rewardsim_tf.datasets.stored_episodes import read_stored_episodes


def open_npz(path: Path, files: list[Path], options: ReaderOptions) -> OfflineDataset:
    """Open the npz `files` at `path`."""
    if options.settings.layout == "dreamer-v3":
        chains = _chain_dreamer_files(files)
        shards = [Shard(chain[0], partial(_read_chain, chain, options)) for chain in chains]
    else:
        shards = [Shard(file, partial(_read_file, file, options)) for file in files]
    return OfflineDataset(str(path), "npz", shards)


def _read_file(file: Path, options: ReaderOptions) -> Iterator[EpisodeBatch]:
    with _open_fields(file) as fields:
        if {"obs", "acts", "indices", "terminal"} <= fields.keys():
            roles = assign_array_roles(fields, options, file)
            episodes = enumerate(_split_imitation_arrays(fields, roles))
            yield from read_stored_episodes(episodes, roles, options, file)
        else:
            yield from read_arrays(fields, options, str(file))


def _split_imitation_arrays(fields: Fields, roles: Roles) -> Iterator[Arrays]:
    """Split at `indices`. Each episode has one extra observation, and one value of `terminal`."""
    step_count = fields["acts"].shape[0]
    offsets = [0, *fields["indices"][...].tolist(), step_count]
    episode_count, terminals = len(offsets) - 1, fields["terminal"][...]
    names = {name for role_names in roles.values() for name in role_names} - {"terminal"}
    observations = {roles[key][0] for key in get_leaf_keys(roles, ROOT_LEAF_NAME)}
    for name in names:
        if fields[name].shape[0] != step_count + episode_count * (name in observations):
            raise ValueError(
                f"{name!r} has {fields[name].shape[0]} rows, which does not match "
                f"{step_count} actions in {episode_count} episodes"
            )
    for index, (length, terminal) in enumerate(zip(np.diff(offsets), terminals, strict=True)):
        arrays = {"terminal": np.asarray(terminal)}
        for name in names:
            has_extra_row = name in observations
            start = offsets[index] + index * has_extra_row
            arrays[name] = fields[name][start : start + length + has_extra_row]
        yield arrays


def _chain_dreamer_files(files: list[Path]) -> list[list[Path]]:
    """Order DreamerV3's chunks, named `time-id-successor-length.npz`, as each worker wrote them."""
    if not all(file.stem.count("-") == 3 for file in files):
        return [files]
    by_id = {file.stem.split("-")[1]: file for file in files}
    successors = {file.stem.split("-")[2] for file in files}
    chains = []
    for chunk_id in [key for key in by_id if key not in successors] + list(by_id):
        chain = []
        while chunk_id in by_id:
            chain.append(by_id.pop(chunk_id))
            chunk_id = chain[-1].stem.split("-")[2]
        chains += [chain] if chain else []
    return chains


def _read_chain(files: list[Path], options: ReaderOptions) -> Iterator[EpisodeBatch]:
    with _open_fields(files[0]) as first_fields:
        roles = assign_array_roles(first_fields, options, files[0])

    def read_all_chunks() -> Iterator[Columns]:
        for file_index, file in enumerate(files):
            with wrap_read_errors(file), _open_fields(file) as fields:
                yield from read_chunks(fields, roles, options, file_index)

    source = RowSource(lambda file_index, row: f"{files[file_index]}, row {row}", roles)
    return read_row_stream(read_all_chunks(), source, options, join_files=True)


@contextmanager
def _open_fields(file: Path) -> Iterator[Fields]:
    with zipfile.ZipFile(file) as archive, ExitStack() as stack:
        yield {
            name.removesuffix(".npy"): _NpyArray(stack.enter_context(archive.open(name)), file)
            for name in archive.namelist()
        }


class _NpyArray:
    """An array in an npz file, read in slices of rows. `numpy.load` would read all of it."""

    def __init__(self, stream: IO[bytes], file: Path) -> None:
        self._stream, self._file = stream, file
        npy = np.lib.format
        is_version_1 = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        self.shape, self._is_column_major, self.dtype = read_header(stream)
        self._array: np.ndarray | None = None

    def __getitem__(self, rows: Any) -> np.ndarray:
        """Return all rows for `...`, or else the slice `rows`, which must follow the last one."""
        if self.dtype.hasobject:
            raise RewardSimError(
                f"{self._file}: {self._stream.name!r} is a pickled array, which could run code and "
                "is never loaded. Save plain arrays: one file per episode, or all rows end to end."
            )
        if self._is_column_major or rows is ...:
            if self._array is None:
                self._array = self._read_array(self.shape)
            return self._array[rows]
        return self._read_array((rows.stop - rows.start, *self.shape[1:]))

    def _read_array(self, shape: tuple[int, ...]) -> np.ndarray:
        content = self._stream.read(math.prod(shape) * self.dtype.itemsize)
        values = np.frombuffer(content, self.dtype)
        return values.reshape(shape, order="F" if self._is_column_major else "C")
