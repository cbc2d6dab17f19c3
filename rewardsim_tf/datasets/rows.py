"""Rows of any format as `Columns`, and the episode boundaries between them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, concatenate, normalize_text
from rewardsim_tf.datasets.fields import NEXT, get_leaf_keys
from rewardsim_tf.datasets.locations import RowSource

type Columns = dict[str, np.ndarray]
"""Arrays `[rows, ...]`, keyed by role or leaf as in `Roles`, and by these keys:

    file, row: the arguments of `RowSource.locate`.
    order: the row's index in the whole input.
    has_action: false for a row that holds only an episode's final observation.
    is_start: true for the first row of an episode.
    is_reset, next_is_reset: true where the row, or its next observation, is an autoreset.

`episode` and `env` are hashes. An object array holds the paths or the contents of image files.
"""

CHUNK_BYTES = 16_000_000
MAX_EPISODE_BYTES = 1_000_000_000
FLAG_ROLES = ("terminated", "truncated", "done", "is_first", "is_last", "success")
SCALAR_ROLES = (*FLAG_ROLES, "reward", "discount", "step")
KEY_ROLES = ("episode", "env")


def take_rows(columns: Columns, index: slice | np.ndarray) -> Columns:
    """Return the rows of `columns` that `index`, a slice, indices or a mask, selects."""
    return {key: column[index] for key, column in columns.items()}


def join_rows(chunks: Sequence[Columns]) -> Columns:
    """Concatenate `chunks`, without copying a single one."""
    return chunks[0] if len(chunks) == 1 else concatenate(chunks)


def count_bytes(columns: Columns) -> int:
    """Return the size of `columns`, including the contents of object arrays."""
    return sum(
        sum(map(len, column)) if column.dtype.hasobject else column.nbytes
        for column in columns.values()
    )


def hash_keys(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return `[rows]` uint64, equal for rows that are equal in all `arrays`, `[rows, ...]`."""
    hashes = np.zeros(1, np.uint64)
    for array in arrays:
        for column in array.reshape(len(array), -1).T:
            values = column.astype(object) if column.dtype.kind in "SU" else column
            hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(values)
    return hashes


def map_text(values: np.ndarray, transform: Callable[[str], object] = normalize_text) -> np.ndarray:
    """Apply `transform` to each string of `values` `[...]`, with one call per distinct string."""
    codes, distinct = pd.factorize(values.ravel(), use_na_sentinel=False)
    return np.array([transform(text) for text in distinct])[codes].reshape(values.shape)


def get_flag(columns: Columns, role: str) -> np.ndarray:
    """Return the flag `role` as `[rows]` bool; false throughout if there is no such column."""
    return columns[role] == 1 if role in columns else np.zeros(len(columns["row"]), bool)


def get_terminal_mask(columns: Columns) -> np.ndarray:
    """Return `[rows]`: whether each row is marked as terminal, by the most specific field."""
    if "terminated" in columns:
        return get_flag(columns, "terminated")
    if "discount" in columns and "done" not in columns:
        return columns["discount"] == 0
    return get_flag(columns, "done") & ~get_flag(columns, "truncated")


def get_end_mask(columns: Columns) -> np.ndarray:
    """Return `[rows]`: whether each row is marked as terminal or truncated."""
    flags = [get_flag(columns, role) for role in ("terminated", "truncated", "done", "is_last")]
    if "is_last" not in columns:
        flags.append(get_terminal_mask(columns))
    return np.logical_or.reduce(flags)


def is_present(values: np.ndarray) -> np.ndarray:
    """Return `[rows]`: whether each row of `values` `[rows, ...]` is not entirely blank or NaN."""
    if values.dtype.kind in "biu":
        return np.ones(len(values), bool)
    is_blank = np.isnan(values) if values.dtype.kind == "f" else values == ""
    return ~is_blank.reshape(len(values), -1).all(axis=1)


def prepare_rows(columns: Columns, source: RowSource, layout: str) -> Columns:
    """Return `columns`, as a reader produced them, with flat scalars and with `has_action`."""
    columns, row_count = dict(columns), len(columns["row"])
    for role in SCALAR_ROLES:
        if (column := columns.get(role)) is None:
            continue
        if column.size != row_count or column.dtype.kind not in "biuf":
            raise RewardSimError(
                f"{source.locate_row(columns, 0)}, {source.describe_field(role)}: expected one "
                f"number per row, got shape {column.shape[1:]} and type {column.dtype}."
            )
        columns[role] = column.ravel().astype(np.float64) if role == "step" else column.ravel()
    has_action = columns.get("has_action", np.ones(row_count, bool))
    if layout == "transitions":
        has_action = has_action & is_present(columns["action"])
    return _match_next_leaves(columns, source) | {"has_action": has_action}


def compare_next_observations(
    columns: Columns, index: slice | np.ndarray, next_index: slice | np.ndarray
) -> np.ndarray | None:
    """Return whether the next observations at `index` equal the observations at `next_index`.

    A blank next observation equals any. The result is None if there is nothing to compare.
    """
    results = []
    for key in get_leaf_keys(columns, NEXT):
        predicted, actual = columns[key][index], columns[key.removeprefix("next_")][next_index]
        if predicted.dtype.hasobject or not len(actual):
            continue
        is_exact = predicted.dtype == actual.dtype or predicted.dtype.kind == "U"
        is_equal = predicted == actual if is_exact else np.isclose(predicted, actual)
        results.append(is_equal.reshape(len(actual), -1).all(axis=1) | ~is_present(predicted))
    return np.logical_and.reduce(results) if results else None


def find_episode_starts(columns: Columns, *, join_files: bool) -> np.ndarray:
    """Return `[rows]`: whether each row starts an episode. The rows of one are consecutive.

    Args:
        join_files: whether an unfinished episode continues in the next file by default. If false,
            it continues only where its steps or its observations show that it does.
    """
    has_action, is_end = columns["has_action"], get_end_mask(columns)
    is_end[1:] |= is_end[:-1] & ~has_action[1:]
    follows_end = is_end[:-1] & has_action[1:]
    strides = np.diff(columns.get("step", np.full(len(is_end), np.nan)))
    is_chained = compare_next_observations(columns, slice(-1), slice(1, None))
    is_start = get_flag(columns, "is_first")[1:]
    for role in KEY_ROLES:
        if role in columns:
            is_start |= np.diff(columns[role]) != 0
    if "episode" not in columns and "is_first" not in columns:
        is_start |= follows_end | (strides <= 0)
        if is_chained is not None:
            # Where truncation is not marked, the observation still jumps at a reset.
            is_start |= ~is_chained & has_action[:-1]
    continues = ~(strides <= 0) if join_files else strides == 1
    if "episode" in columns and is_chained is not None:
        continues |= is_chained & np.isnan(strides) & (np.diff(columns["order"]) == 1)
    is_start |= (np.diff(columns["file"]) != 0) & ~(continues & has_action[:-1] & ~follows_end)
    return np.append(True, is_start)


def number_rows(chunks: Iterable[Columns]) -> Iterator[Columns]:
    """Yield `chunks` with the column `order`."""
    offset = 0
    for chunk in chunks:
        yield chunk | {"order": offset + np.arange(len(chunk["row"]))}
        offset += len(chunk["row"])


def sort_by_env(columns: Columns) -> Columns:
    """Return `columns` with the rows of each environment consecutive, and in their order."""
    if "env" not in columns:
        return columns
    return take_rows(columns, np.argsort(columns["env"], kind="stable"))


def split_episodes(
    chunks: Iterable[Columns], source: RowSource, *, join_files: bool = False
) -> Iterator[Columns]:
    """Regroup `chunks`, which are in time order, into chunks of whole episodes with `is_start`.

    Episodes are yielded in the order in which they end, whatever the size of the chunks.
    """
    buffered: list[Columns] = []
    pending_bytes = 0
    for chunk in chain(number_rows(chunks), [None]):
        buffered += [] if chunk is None else [chunk]
        # Waiting for as many new rows as are pending keeps a long episode's cost linear.
        is_short = chunk is not None and sum(map(count_bytes, buffered)) < min(
            2 * pending_bytes, MAX_EPISODE_BYTES
        )
        if is_short or not buffered:
            continue
        rows = sort_by_env(join_rows(buffered))
        is_start = find_episode_starts(rows, join_files=join_files)
        starts, episode_indices = np.flatnonzero(is_start), np.cumsum(is_start) - 1
        envs = rows["env"][starts] if "env" in rows else np.zeros(len(starts))
        is_last = np.append(envs[1:] != envs[:-1], True)
        # An episode is known to be complete at the first row of its environment's next episode.
        first_rows = rows["order"][starts]
        end_order = np.where(is_last, rows["order"].max() + 1 + first_rows, np.roll(first_rows, -1))
        index = np.argsort(end_order[episode_indices], kind="stable")
        complete_count = len(index) if chunk is None else int((~is_last)[episode_indices].sum())
        if complete_count:
            selection = index[:complete_count] if "env" in rows else slice(complete_count)
            yield take_rows(rows | {"is_start": is_start}, selection)
        buffered = [take_rows(rows, index[complete_count:])]
        pending_bytes = count_bytes(buffered[0])
        check_episode_size(buffered[0], pending_bytes, source)


def check_episode_size(columns: Columns, byte_count: int, source: RowSource) -> None:
    """Raise an error if the episode that `columns` starts has a `byte_count` above the limit."""
    if byte_count > MAX_EPISODE_BYTES:
        raise RewardSimError(
            f"{source.locate_row(columns, 0)}: the episode exceeds {MAX_EPISODE_BYTES / 1e9:g} GB, "
            "so a boundary is probably missing. Name the field that marks it with "
            "data.fields.terminated or data.fields.episode."
        )


def _match_next_leaves(columns: Columns, source: RowSource) -> Columns:
    """Key each next observation as `next_<leaf>`: by name if the names match, else by order."""
    keys, next_keys = get_leaf_keys(columns, ROOT_LEAF_NAME), get_leaf_keys(columns, NEXT)
    if not next_keys:
        return columns
    if {f"next_{key}" for key in keys} == set(next_keys):
        next_keys = [f"next_{key}" for key in keys]
    shapes, next_shapes = ([columns[key].shape[1:] for key in group] for group in (keys, next_keys))
    if shapes != next_shapes:
        raise RewardSimError(
            f"{source.locate_row(columns, 0)}: the next observation has leaves of shapes "
            f"{next_shapes}, but the observation has {shapes}. Name both with data.fields, or "
            "ignore it with --set data.fields.next_observation=[]."
        )
    leaves = [columns.pop(key) for key in next_keys]
    return columns | {f"next_{key}": leaf for key, leaf in zip(keys, leaves, strict=True)}
