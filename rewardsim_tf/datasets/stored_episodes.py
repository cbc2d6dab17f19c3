"""Episodes that a format stores one by one, with no boundaries to find."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, Arrays
from rewardsim_tf.datasets.alignment import align_episodes
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.fields import FEATURE, NEXT, Roles, get_leaf_keys
from rewardsim_tf.datasets.locations import RowSource
from rewardsim_tf.datasets.log import ReaderOptions
from rewardsim_tf.datasets.rows import (
    CHUNK_BYTES,
    KEY_ROLES,
    Columns,
    count_bytes,
    hash_keys,
    join_rows,
    map_text,
    prepare_rows,
)

_MAX_BATCH_EPISODES = 1000


def select_columns(
    arrays: Mapping[str, np.ndarray], roles: Roles, options: ReaderOptions
) -> Columns:
    """Return `arrays` `[rows, ...]`, which are keyed by field name, keyed by their `roles`.

    Text in an observation is left out, unless `options` names it or there is nothing else.
    """
    leaves = [arrays[roles[key][0]] for key in get_leaf_keys(roles, ROOT_LEAF_NAME)]
    keeps_text = all(map(_is_text, leaves)) or (
        ROOT_LEAF_NAME in options.fields and not options.is_format_1
    )
    columns = {}
    for key, names in roles.items():
        parts = [arrays[name] for name in names]
        if key in KEY_ROLES:
            columns[key] = hash_keys(parts)
            continue
        if len(parts) > 1:
            numeric = [part.reshape(len(part), -1) for part in parts if not _is_text(part)]
            parts = [np.hstack(numeric)]
        is_leaf = key.partition(".")[0] in (ROOT_LEAF_NAME, NEXT)
        if not _is_text(parts[0]):
            columns[key] = parts[0]
        elif keeps_text or not is_leaf:
            if parts[0].size and isinstance(parts[0].flat[0], np.ndarray):
                raise ValueError(f"{names[0]!r} is ragged, but every row must have one shape")
            columns[key] = map_text(parts[0]).astype(str)
    return columns


def read_stored_episodes(
    episodes: Iterable[tuple[int, Arrays]],
    roles: Roles,
    options: ReaderOptions,
    origin: object,
    *,
    default_layout: str = "transitions",
    is_continuous: bool = False,
    end_is_certain: bool | None = None,
) -> Iterator[EpisodeBatch]:
    """Yield `episodes` in batches.

    Args:
        episodes: the index of each episode, and its arrays by field name. An array is `[T, ...]`,
            `[T + 1, ...]` for an observation, mask or feature, or a scalar for the last step.
        origin: the file, for error messages.
        default_layout: applies where `data.layout` is unset.
        is_continuous: whether the dataset declares that its actions are not discrete.
        end_is_certain: whether the format distinguishes termination from truncation.
            By default, the fields determine it.
    """
    layout = options.settings.layout or default_layout
    roles = {key: names for key, names in roles.items() if key not in (*KEY_ROLES, "step")}
    source = RowSource(lambda index, step: f"{origin}, episode {index}, step {step}", roles)
    padded = (
        _pad_episode(select_columns(arrays, roles, options), index, source)
        for index, arrays in episodes
    )
    for columns in _join_episodes(padded):
        rows = prepare_rows(columns, source, layout)
        batch = align_episodes(rows, layout, source, is_continuous=is_continuous)
        is_certain = batch.end_is_certain if end_is_certain is None else end_is_certain
        yield replace(batch, has_explicit_boundaries=True, end_is_certain=is_certain)


def _is_text(array: np.ndarray) -> bool:
    return array.dtype.kind in "SUO"


def _pad_episode(columns: Columns, episode_index: int, source: RowSource) -> Columns:
    """Give all `columns` one length: with a final row that has no action, if there are T + 1."""
    step_count = len(np.atleast_1d(columns["action"]))
    leaf_keys = get_leaf_keys(columns, ROOT_LEAF_NAME)
    row_count = step_count + (len(np.atleast_1d(columns[leaf_keys[0]])) == step_count + 1)
    rows = np.arange(row_count)
    padded = {"file": np.full(row_count, episode_index), "row": rows, "is_start": rows == 0}
    for key, column in columns.items():
        if column.ndim == 0:
            column = np.where(
                np.arange(step_count) == step_count - 1, column, np.zeros_like(column)
            )
        is_feature = key.startswith(FEATURE)
        lengths = {step_count, step_count + (is_feature or key == "action_mask")}
        if len(column) not in ({row_count} if key in leaf_keys else lengths):
            raise RewardSimError(
                f"{source.locate(episode_index, 0)}, {source.describe_field(key)}: expected one "
                f"row for each of the {step_count} actions, got {len(column)} rows. Only "
                "observations, action masks and features may have one more."
            )
        if len(column) < row_count:
            filler = np.zeros((1, *column.shape[1:]), column.dtype)
            if is_feature or key == "action_mask":
                filler = np.full(filler.shape, np.nan if is_feature else True)
            column = np.concatenate([column, filler])
        padded[key] = column[:row_count]
    return padded | {"has_action": rows < step_count}


def _join_episodes(episodes: Iterable[Columns]) -> Iterator[Columns]:
    """Concatenate consecutive `episodes` whose shapes and numeric dtypes are equal."""
    buffered: list[Columns] = []
    byte_count, signature = 0, None
    for episode in episodes:
        if not len(episode["row"]):
            continue
        episode_signature = [
            (key, column.shape[1:], "U" if column.dtype.kind == "U" else column.dtype.str)
            for key, column in episode.items()
        ]
        is_full = byte_count > CHUNK_BYTES or len(buffered) == _MAX_BATCH_EPISODES
        if buffered and (is_full or episode_signature != signature):
            yield join_rows(buffered)
            buffered, byte_count = [], 0
        buffered.append(episode)
        byte_count, signature = byte_count + count_bytes(episode), episode_signature
    if buffered:
        yield join_rows(buffered)
