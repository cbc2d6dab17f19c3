"""Logs of Gymnasium's vector environments, whose autoreset mode changes the meaning of rows.

In `next-step` mode, the row after an episode's end holds the final observation, an ignored action
and a reward of 0. In `same-step` mode, the next observation of an episode's last row is the first
observation of the following episode.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import ROOT_LEAF_NAME
from rewardsim_tf.datasets.fields import NEXT, get_leaf_keys
from rewardsim_tf.datasets.locations import RowSource
from rewardsim_tf.datasets.rows import (
    CHUNK_BYTES,
    Columns,
    compare_next_observations,
    count_bytes,
    get_end_mask,
    hash_keys,
    is_present,
    join_rows,
    take_rows,
)

_MIN_END_COUNT, _SAMPLE_END_COUNT = 8, 200
_SAMPLE_BYTES = 4 * CHUNK_BYTES
_MAX_COMPARED_ELEMENTS = 256


def mark_resets(chunks: Iterable[Columns], mode: str, source: RowSource) -> Iterator[Columns]:
    """Yield `chunks`, which are in time order, with the effects of autoreset marked.

    Args:
        mode: the setting `data.autoreset`. `auto` is resolved from the first chunks.
    """
    chunks, sample = iter(chunks), []
    end_count = byte_count = 0
    for chunk in chunks if mode == "auto" else ():
        sample.append(chunk)
        end_count += int(get_end_mask(chunk).sum())
        byte_count += count_bytes(chunk)
        is_candidate = "env" in chunk or get_leaf_keys(chunk, NEXT)
        if not is_candidate or end_count >= _SAMPLE_END_COUNT or byte_count >= _SAMPLE_BYTES:
            break
    if mode == "auto":
        mode = _infer_mode(join_rows(sample), source) if end_count >= _MIN_END_COUNT else "disabled"
    chunks = chain((sample.pop(0) for _ in range(len(sample))), chunks)
    if mode == "next-step":
        yield from _mark_reset_rows(chunks, source)
    elif mode == "same-step":
        yield from (chunk | {"next_is_reset": get_end_mask(chunk)} for chunk in chunks)
    else:
        yield from chunks


def _find_successors(columns: Columns) -> np.ndarray:
    """Return `[rows]`: the index of the next row of the same environment, or -1."""
    envs = columns.get("env", np.zeros(len(columns["row"])))
    index = np.argsort(envs, kind="stable")
    successors = np.full(len(index), -1)
    successors[index[:-1]] = np.where(envs[index[1:]] == envs[index[:-1]], index[1:], -1)
    return successors


def _get_neutral_mask(columns: Columns) -> np.ndarray:
    """Return `[rows]`: whether each row has the reward and the flags that a reset returns."""
    return (columns.get("reward", 0) == 0) & ~get_end_mask(columns)


def _mark_reset_rows(chunks: Iterable[Columns], source: RowSource) -> Iterator[Columns]:
    """Turn the row after each end into the final-observation row of the episode that ended."""
    last_rows: list[Columns] = []
    for chunk in chunks:
        keys = {key: chunk[key] for key in ("file", "row", "env", "episode") if key in chunk}
        context = join_rows([*last_rows, keys | {"is_end": get_end_mask(chunk)}])
        successors = _find_successors(context)
        last_rows = [take_rows(context, successors < 0)]
        ends = np.flatnonzero(context["is_end"] & (successors >= 0))
        resets = successors[ends] - (len(successors) - len(chunk["row"]))
        is_neutral = _get_neutral_mask(chunk)[resets]
        is_invalid = ~is_neutral & (context["file"][ends] == chunk["file"][resets])
        if is_invalid.any():
            raise RewardSimError(
                f"{source.locate_row(chunk, resets[is_invalid].min())}: with next-step autoreset, "
                "the row after an episode's end must have a reward of 0 and no end flag. Set "
                "data.autoreset to same-step or disabled."
            )
        ends, resets = ends[is_neutral], resets[is_neutral]
        is_reset = np.zeros(len(chunk["row"]), bool)
        is_reset[resets] = True
        marked = chunk | {"is_reset": is_reset, "has_action": chunk["has_action"] & ~is_reset}
        for role, value in (("step", np.nan), ("is_first", False), ("success", False)):
            if role in chunk:
                marked[role] = np.where(is_reset, value, chunk[role])
        if "episode" in chunk:
            marked["episode"] = chunk["episode"].copy()
            marked["episode"][resets] = context["episode"][ends]
        yield marked


def _infer_mode(rows: Columns, source: RowSource) -> str:
    successors, is_end = _find_successors(rows), get_end_mask(rows)
    ends = np.flatnonzero(is_end & (successors >= 0))
    ends = ends[rows["file"][ends] == rows["file"][successors[ends]]]
    if len(ends) < _MIN_END_COUNT or not rows["has_action"].all():
        return "disabled"
    is_chained = compare_next_observations(rows, ends, successors[ends])
    if is_chained is None and "env" not in rows:
        return "disabled"
    if is_chained is not None:
        next_leaf = rows[get_leaf_keys(rows, NEXT)[0]]
        if not (is_chained & is_present(next_leaf[ends])).all():
            return "disabled"
    alternative = "disabled" if is_chained is None else "same-step"
    if not _get_neutral_mask(rows)[successors[ends]].all():
        return alternative
    votes = _collect_votes(rows, ends[successors[successors[ends]] >= 0], successors)
    if votes == {True}:
        return "next-step"
    if votes == {False} or (not votes and "episode" in rows and is_chained is None):
        return alternative
    raise RewardSimError(
        f"{source.locate_row(rows, successors[ends[0]])}: this row, like every row after an "
        "episode's end, may be the reset of a vector environment or a real first step. Set "
        "data.autoreset to next-step (Gymnasium's default), same-step or disabled."
    )


def _collect_votes(rows: Columns, ends: np.ndarray, successors: np.ndarray) -> set[bool]:
    """Return the results of the conclusive tests of whether the rows after `ends` are resets."""
    first, second = successors[ends], successors[successors[ends]]
    is_ordinary = (successors >= 0) & ~get_end_mask(rows)
    is_ordinary[first] = False
    ordinary = np.flatnonzero(is_ordinary)
    if len(ends) < 2 or not len(ordinary):
        return set()
    votes = set()
    # Real steps almost never have a reward of 0.
    if _get_neutral_mask(rows)[ordinary].mean() < 0.1:
        votes.add(True)
    leaves = [rows[key] for key in get_leaf_keys(rows, ROOT_LEAF_NAME)]
    leaves = [leaf.reshape(len(leaf), -1) for leaf in leaves if not leaf.dtype.hasobject]
    leaves = [leaf[:, :: -(-leaf.shape[1] // _MAX_COMPARED_ELEMENTS)] for leaf in leaves]
    if not leaves:
        return votes
    # An environment's first observation is an initial state, and those follow a reset.
    states = hash_keys(leaves)
    initial_states = np.delete(states, successors[successors >= 0])
    first_count, second_count = (
        int(np.isin(states[index], initial_states).sum()) for index in (first, second)
    )
    if max(first_count, second_count) >= max(3 * min(first_count, second_count), _MIN_END_COUNT):
        votes.add(second_count > first_count)
    # A real transition also occurs in the middle of episodes.
    transitions = hash_keys([states, states[successors]])
    if not votes and np.isin(transitions[first], transitions[ordinary]).mean() > 0.9:
        votes.add(False)
    # A reset changes the observation more than a step does.
    if numeric := [leaf for leaf in leaves if leaf.dtype.kind != "U"]:
        values = np.nan_to_num(np.hstack(numeric, dtype=np.float32), posinf=0, neginf=0)
        scale = np.abs(values[successors[ordinary]] - values[ordinary]).mean(axis=0)
        values = values[:, scale > 0] / scale[scale > 0]
        before, after = (
            np.abs(values[successors[index]] - values[index]).sum(axis=1) for index in (ends, first)
        )
        difference, smaller = after - before, min(before.mean(), after.mean())
        if abs(difference.mean()) > max(smaller / 2, 3 * difference.std() / np.sqrt(len(ends))):
            votes.add(bool(difference.mean() > 0))
    return votes
