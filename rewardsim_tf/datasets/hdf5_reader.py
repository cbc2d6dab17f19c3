"""HDF5 files, read in slices: flat arrays, one episode per group, d3rlpy and Tianshou."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.datasets.arrays import assign_array_roles, read_arrays
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.fields import find_role_fields, get_natural_sort_key
from rewardsim_tf.datasets.log import OfflineDataset, ReaderOptions, Shard
from rewardsim_tf.datasets.stored_episodes import read_stored_episodes


def open_hdf5(path: Path, files: list[Path], options: ReaderOptions) -> OfflineDataset:
    """Open the HDF5 `files` at `path`."""
    shards = [Shard(file, partial(_read_file, file, options)) for file in files]
    return OfflineDataset(str(path), "HDF5", shards)


def _read_file(file: Path, options: ReaderOptions) -> Iterator[EpisodeBatch]:
    with h5py.File(file, "r") as root:
        if "columns" in root and "num_episodes" in root:
            yield from _read_d3rlpy_episodes(root, file, options)
        elif "_meta" in root and "last_index" in root:
            fields = _list_datasets(root["_meta"])
            # Tianshou's infos come from `step`, so their mask is that of the next observation.
            fields.pop("info/action_mask", None)
            yield from read_arrays(fields, options, str(file), _get_tianshou_segments(root))
        else:
            has_groups = False
            for group in _find_action_groups(root, options):
                origin = str(file) if group.name == "/" else f"{file}, group {group.name}"
                has_groups = True
                yield from read_arrays(_list_datasets(group), options, origin)
            if not has_groups:
                yield from read_arrays(_list_datasets(root), options, str(file))


def _find_action_groups(group: h5py.Group, options: ReaderOptions) -> Iterator[h5py.Group]:
    """Yield the outermost groups that have actions of their own."""
    if find_role_fields(list(group), options.fields, "action"):
        yield group
        return
    for name in sorted(group, key=get_natural_sort_key):
        if isinstance(group[name], h5py.Group):
            yield from _find_action_groups(group[name], options)


def _list_datasets(group: h5py.Group, prefix: str = "") -> dict[str, Any]:
    """Return the datasets below `group` by path, except those that Tianshou marks as pickles."""
    datasets: dict[str, Any] = {}
    for name, item in group.items():
        if isinstance(item, h5py.Group):
            datasets |= _list_datasets(item, f"{prefix}{name}/")
        elif item.attrs.get("__data_type__", "ndarray") in ("ndarray", "Tensor"):
            datasets[prefix + name] = item
    return datasets


def _get_tianshou_segments(root: h5py.File) -> list[list[range]]:
    """Return the filled rows of each ring buffer, from the oldest to the newest."""
    is_vector_buffer = "_offset" in root
    offsets = root["_offset"][...] if is_vector_buffer else [0]
    lengths = root["_lengths"][...] if is_vector_buffer else [root.attrs["_size"]]
    return [
        [range(newest + 1, offset + length), range(offset, min(newest + 1, offset + length))]
        for offset, length, newest in zip(offsets, lengths, root["last_index"][...], strict=True)
    ]


def _read_d3rlpy_episodes(
    root: h5py.File, file: Path, options: ReaderOptions
) -> Iterator[EpisodeBatch]:
    """Read `<column>_<episode>`, or `<column>_<episode>_<element>` for a tuple."""
    templates = {}
    for column in root["columns"].asstr()[...]:
        if f"{column}_0" in root:
            templates[column] = (column, "")
        element_index = 0
        while f"{column}_0_{element_index}" in root:
            templates[f"{column}/{element_index}"] = (column, f"_{element_index}")
            element_index += 1

    def read_episode(index: int) -> tuple[int, Arrays]:
        return index, {
            name: np.asarray(root[f"{column}_{index}{suffix}"])
            for name, (column, suffix) in templates.items()
        }

    roles = assign_array_roles(templates, options, file)
    episodes = map(read_episode, range(int(root["num_episodes"][()])))
    return read_stored_episodes(episodes, roles, options, file, end_is_certain=True)
