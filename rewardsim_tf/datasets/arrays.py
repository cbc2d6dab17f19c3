"""Episodes from named arrays, which the readers of all formats but tables provide."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import ROOT_LEAF_NAME
from rewardsim_tf.datasets.alignment import align_episodes
from rewardsim_tf.datasets.autoreset import mark_resets
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.fields import (
    NEXT,
    Roles,
    assign_roles,
    get_leaf_keys,
    normalize_column_name,
)
from rewardsim_tf.datasets.grouping import group_episodes, is_interleaved, read_partition
from rewardsim_tf.datasets.locations import RowSource
from rewardsim_tf.datasets.log import ReaderOptions
from rewardsim_tf.datasets.rows import (
    CHUNK_BYTES,
    MAX_EPISODE_BYTES,
    Columns,
    prepare_rows,
    split_episodes,
)
from rewardsim_tf.datasets.stored_episodes import read_stored_episodes, select_columns

type Fields = Mapping[str, Any]
"""By name, arrays that have a `shape` and a `dtype`, and can be sliced in row order."""


def assign_array_roles(fields: Fields, options: ReaderOptions, origin: object) -> Roles:
    """Return the roles of `fields`, the arrays of the file `origin`, if its layout is known."""
    roles = assign_roles(list(fields), options.fields, str(origin))
    keys = {normalize_column_name(name) for names in roles.values() for name in names}
    has_boundary = {"terminated", "done", "episode"} & roles.keys()
    if options.settings.layout is None and (
        {"is_first", "is_terminal"} & keys or ("discount" in roles and not has_boundary)
    ):
        raise RewardSimError(
            f"{origin} has fields that Dreamer and RLDS both use, with different alignments. "
            "Choose with --set data.layout=dreamer-v2, dreamer-v3, rlds or transitions."
        )
    return roles


def read_arrays(
    fields: Fields,
    options: ReaderOptions,
    origin: str,
    segments: Sequence[Sequence[range]] | None = None,
) -> Iterator[EpisodeBatch]:
    """Yield the episodes in `fields`: all rows end to end, `[T, num_envs, ...]`, or one episode.

    Args:
        origin: the file, for error messages.
        segments: for ring buffers, the row ranges of each buffer in time order.
    """
    roles = assign_array_roles(fields, options, origin)
    fields = {name: fields[name] for names in roles.values() for name in names}
    if (
        len({field.shape[:1] for field in fields.values()}) > 1
        or not _get_action(fields, roles).shape
    ):
        if sum(map(_count_field_bytes, fields.values())) > MAX_EPISODE_BYTES:
            shapes = ", ".join(f"{name} {field.shape}" for name, field in fields.items())
            raise RewardSimError(f"{origin}: the fields must have equal lengths, got {shapes}.")
        episode = {name: np.asarray(field[...]) for name, field in fields.items()}
        yield from read_stored_episodes([(0, episode)], roles, options, origin)
        return
    env_count = _count_envs(fields, roles)

    def locate_row(_: int, row: int) -> str:
        if env_count:
            return f"{origin}, row {row // env_count}, env {row % env_count}"
        return f"{origin}, row {row}"

    if env_count:
        chunks = _read_vector_chunks(fields, roles, options, env_count, origin)
        chunks = _drop_zero_tail(chunks) if get_leaf_keys(roles, NEXT) else chunks
    else:
        chunks = read_chunks(fields, roles, options, segments=segments)
    yield from read_row_stream(chunks, RowSource(locate_row, roles), options)


def read_chunks(
    fields: Fields,
    roles: Roles,
    options: ReaderOptions,
    file_index: int = 0,
    segments: Sequence[Sequence[range]] | None = None,
) -> Iterator[Columns]:
    """Yield the rows of `fields` `[T, ...]` in chunks. See `read_arrays` for `segments`."""
    fields = {name: fields[name] for names in roles.values() for name in names}
    for index, ranges in enumerate(segments or [[range(_get_action(fields, roles).shape[0])]]):
        for rows, arrays in chain.from_iterable(_slice_fields(fields, span) for span in ranges):
            columns = select_columns(arrays, roles, options)
            # Separate buffers count as separate files, which no episode spans.
            yield columns | {"file": np.full(len(rows), file_index + index), "row": rows}


def read_row_stream(
    chunks: Iterable[Columns],
    source: RowSource,
    options: ReaderOptions,
    *,
    join_files: bool = False,
) -> Iterator[EpisodeBatch]:
    """Yield the episodes in `chunks`. See `find_episode_starts` for `join_files`."""
    layout = options.settings.layout or "transitions"
    prepared = (prepare_rows(chunk, source, layout) for chunk in chunks)
    marked = mark_resets(prepared, options.get_autoreset_mode(layout), source)
    if (first := next(marked, None)) is None:
        return
    rows: Iterable[Columns] = chain([first], marked)
    if "episode" in first and "env" not in first and is_interleaved(first):
        spill = group_episodes(rows, source)
        rows = (read_partition(spill, partition) for partition in spill.partitions)
    else:
        rows = split_episodes(rows, source, join_files=join_files)
    for columns in rows:
        yield align_episodes(columns, layout, source)


def _get_action(fields: Fields, roles: Roles) -> Any:
    return fields[roles["action"][0]]


def _count_field_bytes(field: Any) -> int:
    return math.prod(field.shape) * field.dtype.itemsize


def _slice_fields(fields: Fields, span: range) -> Iterator[tuple[np.ndarray, Columns]]:
    """Yield the row indices and the arrays of consecutive slices of `span`."""
    row_bytes = sum(
        _count_field_bytes(field) // max(field.shape[0], 1) for field in fields.values()
    )
    # Small rows are limited in number, because index arrays are larger than they are.
    row_count = max(CHUNK_BYTES // max(row_bytes, 64), 1)
    for start in span[::row_count]:
        stop = min(start + row_count, span.stop)
        yield np.arange(start, stop), {name: field[start:stop] for name, field in fields.items()}


def _count_envs(fields: Fields, roles: Roles) -> int:
    """Return N if every field is `[T, N, ...]` with one reward per environment, else 0."""
    role = next(role for role in ("reward", "terminated", "done", "success") if role in roles)
    shape = fields[roles[role][0]].shape
    if len(shape) < 2 or any(field.shape[:2] != shape[:2] for field in fields.values()):
        return 0
    # `[T, 1]` is also a column vector, unless the actions have a further axis.
    return shape[1] if shape[1] > 1 or len(_get_action(fields, roles).shape) > 2 else 0


def _read_vector_chunks(
    fields: Fields, roles: Roles, options: ReaderOptions, env_count: int, origin: str
) -> Iterator[Columns]:
    for steps, arrays in _slice_fields(fields, range(_get_action(fields, roles).shape[0])):
        if steps[0] == 0:
            _check_time_axis(arrays[roles[get_leaf_keys(roles, ROOT_LEAF_NAME)[0]][0]], origin)
        flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}
        rows = np.arange(steps[0] * env_count, (steps[-1] + 1) * env_count)
        indices = {"file": np.zeros_like(rows), "row": rows, "env": rows % env_count}
        yield select_columns(flat, roles, options) | indices


def _check_time_axis(frames: np.ndarray, origin: str) -> None:
    """Raise an error if `frames` `[A, B, ...]` change much less along axis 1 than along axis 0."""
    if min(frames.shape[:2]) < 4 or frames.dtype.kind not in "biuf":
        return
    values = frames.astype(np.float32)
    first_axis, second_axis = (np.abs(np.diff(values, axis=axis)).mean() for axis in (0, 1))
    if 0 < second_axis < 0.7 * first_axis:
        raise RewardSimError(
            f"{origin}: the arrays must be [T, num_envs, ...], but time appears to be axis 1. "
            "Swap the first two axes, or save all rows end to end."
        )


def _drop_zero_tail(chunks: Iterable[Columns]) -> Iterator[Columns]:
    """Drop the rows at the end that are 0 in every field: the unfilled part of a replay buffer."""
    zero_chunks: list[Columns] = []
    for chunk in chunks:
        indices = {key: chunk[key] for key in ("file", "row", "env")}
        values = {key: column for key, column in chunk.items() if key not in indices}
        is_filled = np.any(
            [column.reshape(len(column), -1).any(axis=1) for column in values.values()], axis=0
        )
        # The last filled step is kept for every environment.
        env_count = int(indices["env"].max()) + 1
        filled_count = -(-len(np.trim_zeros(is_filled, "b")) // env_count) * env_count
        if filled_count:
            yield from zero_chunks
            zero_chunks.clear()
            yield {key: column[:filled_count] for key, column in chunk.items()}
        if zero_count := len(is_filled) - filled_count:
            zeros = {
                key: np.broadcast_to(column[-1].copy(), (zero_count, *column.shape[1:]))
                for key, column in values.items()
            }
            zero_chunks.append(
                zeros | {key: array[filled_count:] for key, array in indices.items()}
            )
