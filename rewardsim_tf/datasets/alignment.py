"""From the rows of whole episodes to an `EpisodeBatch`, by `data.layout`. See docs/data.md."""

from collections import Counter

import numpy as np

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, Arrays
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.fields import FEATURE, NEXT, get_leaf_keys
from rewardsim_tf.datasets.locations import RowSource
from rewardsim_tf.datasets.rows import (
    FLAG_ROLES,
    Columns,
    get_flag,
    get_terminal_mask,
    is_present,
)

_NEVER = np.iinfo(np.int64).max
_TERMINAL_ROLES = frozenset({"terminated", "done", "discount"})


class _EpisodeRows:
    """The division of N rows into E episodes.

    Attributes:
        starts, lasts, row_counts: `[E]`, each episode's first row, last row and number of rows.
        has_final_row: `[E]`, whether its last row holds an observation and no step.
        episode_indices, positions: `[N]`, each row's episode, and its index in that episode.
    """

    def __init__(self, columns: Columns, layout: str) -> None:
        row_count = len(columns["is_start"])
        self.starts = np.flatnonzero(columns["is_start"])
        self.row_counts = np.diff(self.starts, append=row_count)
        self.lasts = self.starts + self.row_counts - 1
        self.has_final_row = ~columns["has_action"][self.lasts] | (layout != "transitions")
        self.episode_indices = np.cumsum(columns["is_start"]) - 1
        self.positions = np.arange(row_count) - self.starts[self.episode_indices]

    def get_prefix_mask(self, counts: np.ndarray) -> np.ndarray:
        """Return `[N]`: whether each row is among the first `counts` `[E]` of its episode."""
        return self.positions < counts[self.episode_indices]

    def find_first(self, mask: np.ndarray) -> np.ndarray:
        """Return `[E]`: the position of each episode's first row in `mask` `[N]`, or `_NEVER`."""
        return np.minimum.reduceat(np.where(mask, self.positions, _NEVER), self.starts)


def align_episodes(
    columns: Columns, layout: str, source: RowSource, *, is_continuous: bool = False
) -> EpisodeBatch:
    """Return the episodes in `columns`, with every value that they use validated.

    Args:
        columns: the consecutive rows of whole episodes, with `is_start`.
        layout: a value of `data.layout`.
        is_continuous: whether the dataset declares that its actions are not discrete.
    """
    rows = _EpisodeRows(columns, layout)
    logged_counts = rows.row_counts - rows.has_final_row
    ignored_counts = Counter(reset_rows=int(get_flag(columns, "is_reset").sum()))
    rewards, successes, terminal_positions = _align_outcomes(columns, rows, layout, ignored_counts)
    terminated = terminal_positions < logged_counts
    step_counts = np.minimum(logged_counts - 1, terminal_positions) + 1
    is_step = rows.get_prefix_mask(step_counts)

    # In Dreamer's layouts a step's outcome, and in DreamerV2's its action, is on the next row.
    is_outcome = np.roll(is_step, layout.startswith("dreamer"))
    is_action = np.roll(is_step, layout == "dreamer-v2")
    _check_values(columns, "action", is_action, source)
    for role in ("reward", "discount"):
        _check_values(columns, role, is_outcome, source)
    for role in FLAG_ROLES:
        if role in columns and columns[role].dtype != bool:
            is_flag = (columns[role] == 0) | (columns[role] == 1)
            source.check_values(columns, role, is_flag, "true, false, 1 or 0", is_outcome)

    next_keys = get_leaf_keys(columns, NEXT)
    has_next = (step_counts == rows.row_counts) & bool(next_keys)
    if next_keys:
        has_next &= np.any([is_present(columns[key][rows.lasts]) for key in next_keys], axis=0)
    is_reset = has_next & get_flag(columns, "next_is_reset")[rows.lasts]
    ignored_counts["reset_observations"] = int(is_reset.sum())
    has_next &= ~is_reset
    # The last row is selected twice where its next observation is the episode's final frame.
    repeats = rows.get_prefix_mask(step_counts + 1).astype(np.int64)
    repeats[rows.lasts] += has_next
    frame_rows = np.repeat(np.arange(len(repeats)), repeats)
    frame_offsets = np.append(0, np.cumsum(np.add.reduceat(repeats, rows.starts)))
    next_frames = frame_offsets[1:][has_next] - 1
    observations = _gather_observations(columns, repeats, frame_rows, next_frames, source)

    action_masks = observations.get(f"{ROOT_LEAF_NAME}.action_mask")
    if "action_mask" in columns:
        _check_values(columns, "action_mask", is_step, source)
        action_masks = columns["action_mask"][frame_rows]
        action_masks[next_frames] = 1
    actions = columns["action"][is_action]
    has_end_type = "truncated" in columns or (
        layout != "transitions" and bool(_TERMINAL_ROLES & columns.keys())
    )
    return EpisodeBatch(
        step_offsets=np.append(0, np.cumsum(step_counts)),
        frame_offsets=frame_offsets,
        observations=observations,
        actions=actions if is_continuous else _discretize_actions(actions),
        rewards=rewards[is_step],
        terminated=terminated,
        successes=successes[is_step] if "success" in columns else None,
        action_masks=None if action_masks is None else action_masks != 0,
        features=_gather_features(columns, frame_rows, next_frames, source),
        steps_after_end=logged_counts - step_counts,
        end_is_certain=has_end_type,
        locations={key: columns[key][frame_rows] for key in ("file", "row")},
        source=source,
        has_explicit_boundaries="episode" in columns or "is_first" in columns,
        ignored_counts=ignored_counts,
    )


def _align_outcomes(
    columns: Columns, rows: _EpisodeRows, layout: str, ignored_counts: Counter[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rewards and successes `[N]` on their step's row, and `[E]` terminal positions."""
    rewards = columns.get("reward", np.zeros(len(rows.positions))).astype(np.float64)
    successes, is_terminal = get_flag(columns, "success"), get_terminal_mask(columns)
    is_step = rows.get_prefix_mask(rows.row_counts - rows.has_final_row)
    if layout.startswith("dreamer"):
        terminal_positions = rows.find_first(np.roll(is_terminal, -1) & is_step)
        return np.roll(rewards, -1), np.roll(successes, -1), terminal_positions
    has_both = rows.has_final_row & (rows.row_counts > 1)
    finals = rows.lasts[has_both]
    final_rewards = np.nan_to_num(rewards[finals], nan=0, posinf=0, neginf=0)
    successes[finals - 1] |= successes[finals]
    if layout == "transitions":
        rewards[finals - 1] += final_rewards
        is_terminal[finals - 1] |= is_terminal[finals]
        return rewards, successes, rows.find_first(is_terminal & is_step)

    # RLDS: a discount describes its row's step, and a terminal flag its row's observation.
    has_flag = "terminated" in columns or "done" in columns
    positions = rows.find_first((np.roll(is_terminal, -1) if has_flag else is_terminal) & is_step)
    is_truncated = (positions == _NEVER)[has_both] & bool(_TERMINAL_ROLES & columns.keys())
    if "is_last" in columns:
        is_truncated &= get_flag(columns, "is_last")[finals]
    # RLDS voids the last row's reward, but many datasets store or repeat a terminal reward there.
    is_ignored = is_truncated | (final_rewards == rewards[finals - 1])
    ignored_counts["final_rewards"] = int((is_truncated & (final_rewards != 0)).sum())
    rewards[finals - 1] += np.where(is_ignored, 0, final_rewards)
    if has_flag:
        # Some datasets flag several rows as terminal, and have the reward on a later one.
        reward_positions = rows.find_first((rewards > 0) & is_step)
        positions = np.maximum(positions, np.where(reward_positions < _NEVER, reward_positions, 0))
    return rewards, successes, positions


def _check_values(columns: Columns, key: str, row_mask: np.ndarray, source: RowSource) -> None:
    if key not in columns:
        return
    if columns[key].dtype.kind == "f":
        source.check_values(columns, key, np.isfinite(columns[key]), "a finite number", row_mask)
    elif columns[key].dtype.kind == "U":
        source.check_values(columns, key, columns[key] != "", "a name", row_mask)


def _gather_observations(
    columns: Columns,
    repeats: np.ndarray,
    frame_rows: np.ndarray,
    next_frames: np.ndarray,
    source: RowSource,
) -> Arrays:
    observations = {}
    for key in get_leaf_keys(columns, ROOT_LEAF_NAME):
        _check_values(columns, key, repeats > 0, source)
        frames = columns[key][frame_rows]
        if len(next_frames):
            _check_values(columns, f"next_{key}", repeats > 1, source)
            final_frames = columns[f"next_{key}"][frame_rows[next_frames]]
            # Blank cells elsewhere make a column of integers float.
            is_integer = frames.dtype == np.int64 and final_frames.dtype.kind == "f"
            if not is_integer or (final_frames % 1).any():
                frames = frames.astype(np.result_type(frames, final_frames), copy=False)
            frames[next_frames] = final_frames
        observations[key] = frames
    if not observations:
        raise RewardSimError(
            f"{source.locate_row(columns, 0)}: the observation is neither numbers nor categories."
        )
    return observations


def _gather_features(
    columns: Columns, frame_rows: np.ndarray, next_frames: np.ndarray, source: RowSource
) -> Arrays:
    features = {}
    for key in get_leaf_keys(columns, FEATURE):
        location = f"{source.locate_row(columns, 0)}, {source.describe_field(key)}"
        with wrap_errors(f"{location}: a feature must be numbers"):
            values = columns[key][frame_rows].astype(np.float64).reshape(len(frame_rows), -1)
        values[next_frames] = np.nan
        features[key.removeprefix(f"{FEATURE}.")] = values
    return features


def _discretize_actions(actions: np.ndarray) -> np.ndarray:
    """Return `[S]` integers or names if `actions` `[S, ...]` are discrete, else `actions`."""
    flat = actions.ravel() if actions.size == len(actions) else actions
    if flat.ndim == 1:
        if flat.dtype.kind == "U":
            return flat
        is_integer = flat.dtype.kind != "f" or ((flat % 1 == 0) & (np.abs(flat) < 2**53)).all()
        return flat.astype(np.int64) if is_integer else actions
    if actions.ndim == 2 and np.isin(actions, (0, 1)).all() and (actions.sum(axis=1) == 1).all():
        return actions.argmax(axis=1)
    return actions
