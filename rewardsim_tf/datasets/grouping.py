"""Grouping rows by episode id with an external sort, whose memory use is bounded."""

from collections.abc import Iterable
from itertools import batched

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.datasets.locations import RowSource
from rewardsim_tf.datasets.rows import (
    CHUNK_BYTES,
    KEY_ROLES,
    Columns,
    check_episode_size,
    count_bytes,
    find_episode_starts,
    get_end_mask,
    hash_keys,
    join_rows,
    number_rows,
    take_rows,
)
from rewardsim_tf.datasets.spill import SpillFile

_PARTITION_BYTES = CHUNK_BYTES
# A pass writes up to the square of this number of pieces.
_MAX_PARTITIONS = 1024


def is_interleaved(columns: Columns) -> bool:
    """Return whether most runs of one episode id in `columns` are continued by a later run."""
    ids = columns["episode"]
    run_ends = np.flatnonzero(np.append(ids[1:] != ids[:-1], True))
    _, reversed_indices = np.unique(ids[run_ends[::-1]], return_index=True)
    is_continued = ~get_end_mask(columns)[run_ends[::-1]]
    is_continued[reversed_indices] = False
    return bool(is_continued.mean() > 0.5)


def group_episodes(chunks: Iterable[Columns], source: RowSource) -> SpillFile[Columns]:
    """Sort the rows of `chunks` by episode, and within an episode by step.

    Returns:
        Partitions for `read_partition`. The episodes are in the order of their first rows.
    """
    unsorted: SpillFile[Columns] = SpillFile()
    first_ids: dict[int, int] = {}
    byte_count = row_count = chunk_count = 0
    for chunk in number_rows(chunks):
        chunk["episode"] = hash_keys(chunk.pop(role) for role in KEY_ROLES if role in chunk)
        first_ids.setdefault(int(chunk["file"][0]), int(chunk["episode"][0]))
        byte_count, row_count = byte_count + count_bytes(chunk), row_count + len(chunk["row"])
        chunk_count += 1
        unsorted.append(chunk)
    partition_count = min(byte_count // _PARTITION_BYTES + 1, _MAX_PARTITIONS)
    by_id: SpillFile[Columns] = SpillFile()
    for group in batched(unsorted.read(), max(chunk_count // partition_count, 1), strict=False):
        chunk = join_rows(group)
        _write_partitions(by_id, chunk, chunk["episode"] % partition_count)
    unsorted.close()
    # Files that start with the same id number their episodes independently.
    has_global_ids = len(set(first_ids.values())) == len(first_ids)
    by_first_row: SpillFile[Columns] = SpillFile()
    for partition in by_id.partitions:
        rows = _sort_episodes(by_id.read(partition), source, has_global_ids)
        _write_partitions(by_first_row, rows, rows["order"] * partition_count // row_count)
    by_id.close()
    return by_first_row


def read_partition(spill: SpillFile[Columns], partition: int) -> Columns:
    """Return the whole episodes of one `partition` of the result of `group_episodes`."""
    rows = join_rows(list(spill.read(partition)))
    return take_rows(rows, np.argsort(rows["order"], kind="stable"))


def _write_partitions(spill: SpillFile[Columns], rows: Columns, partitions: np.ndarray) -> None:
    index = np.argsort(partitions, kind="stable")
    for group in np.split(index, np.flatnonzero(np.diff(partitions[index])) + 1):
        spill.append(take_rows(rows, group), int(partitions[group[0]]))


def _sort_episodes(chunks: Iterable[Columns], source: RowSource, has_global_ids: bool) -> Columns:
    """Sort one partition, and set `order` of every row to that of its episode's first row."""
    loaded, byte_count = [], 0
    for chunk in chunks:
        loaded.append(chunk)
        check_episode_size(loaded[0], byte_count := byte_count + count_bytes(chunk), source)
    rows = join_rows(loaded)
    loaded.clear()
    sort_keys = [rows[key] for key in ("step", "file", "episode") if key in rows]
    rows = take_rows(rows, np.lexsort(sort_keys))
    is_start = find_episode_starts(rows, join_files=has_global_ids)
    if "step" in rows:
        _check_steps(rows, is_start, source)
    first_rows = np.minimum.reduceat(rows["order"], np.flatnonzero(is_start))
    return rows | {"is_start": is_start, "order": first_rows[np.cumsum(is_start) - 1]}


def _check_steps(rows: Columns, is_start: np.ndarray, source: RowSource) -> None:
    """Raise an error for a missing or repeated row. Fractional steps are times, and may vary."""
    steps = rows["step"]
    is_numbered = np.isfinite(steps)
    source.check_values(rows, "step", is_numbered, "a number", rows["has_action"])
    strides, is_inner = np.diff(steps), ~is_start[1:] & is_numbered[1:] & is_numbered[:-1]
    if not is_inner.any() or (steps[is_numbered] % 1).any():
        return
    usual_stride = np.quantile(strides[is_inner], 0.5, method="lower")
    is_invalid = is_inner & ((strides != usual_stride) | (strides == 0))
    if is_invalid.any():
        index = int(is_invalid.argmax()) + 1
        raise RewardSimError(
            f"{source.locate_row(rows, index)}, {source.describe_field('step')}: step "
            f"{steps[index]:.0f} follows step {steps[index - 1]:.0f} of its episode, so a row is "
            "missing or repeated. Correct it, or use the file's order: --set data.fields.step=[]."
        )
