"""Measuring, from observations alone, whether they are drawn on a grid of cells."""

from collections.abc import Iterator, Sequence

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.grid_shape import GridShape
from rewardsim_tf.core.spec import Arrays, Leaf, Spec
from rewardsim_tf.data.sampling import subsample_transitions
from rewardsim_tf.settings.simulator import ModelSettings

_MAX_CELLS = 1024
# On fewer cells a flat latent learns as fast, and can correct a misread cell from the others.
_MIN_SIDE = 3
_MIN_EXPLAINED_FRACTION, _EXPLAINED_TOLERANCE = 0.6, 0.1
_CHANGE_THRESHOLD = 0.5
_MAX_CHANGED_FRACTION, _STEP_QUANTILE = 0.15, 0.9
_DEFAULT_SIDE, _MAX_SIDE = 8, 32


def choose_grid_shape(
    settings: ModelSettings, spec: Spec, episodes: Sequence[Arrays]
) -> GridShape | None:
    """Return the cells of a grid latent, or None if the latent is to be flat.

    Args:
        episodes: the observations `[T + 1, ...]` of each episode, by leaf name.
    """
    is_supported = settings.layout != "flat" and settings.gru_layers == 1 and not settings.encoder
    shape = detect_grid(spec, episodes) if is_supported else None
    if settings.layout == "grid" and not (
        shape := shape or (is_supported and _divide_image(spec)) or None
    ):
        raise RewardSimError(
            "model.layout: `grid` needs the built-in encoder, one GRU layer, and an image that "
            "divides into cells. Resize it to sides such as 64 or 84, or leave model.layout unset."
        )
    return shape


def detect_grid(spec: Spec, episodes: Sequence[Arrays]) -> GridShape | None:
    """Return a grid that is small, or of which a step changes few cells.

    A view that turns or scrolls changes most cells, and no local rule could predict that.
    """
    for leaf in (leaf for leaf in spec.leaves if leaf.is_spatial):
        transitions = subsample_transitions([arrays[leaf.name] for arrays in episodes])
        before, after = (_to_channels_last(leaf, frames) for frames in transitions)
        for shape in _iterate_candidates(leaf, before, after):
            if min(shape.rows, shape.columns) < _MIN_SIDE or shape.num_cells > _MAX_CELLS:
                continue
            change = after != before if leaf.kind == "codes" else np.abs(after - before)
            if shape.is_small or _is_change_local(change, shape):
                return shape
    return None


def _divide_image(spec: Spec) -> GridShape | None:
    """Divide the first spatial leaf into about 8 by 8 cells, whatever it shows."""
    for leaf in (leaf for leaf in spec.leaves if leaf.is_spatial):
        rows, columns = (
            min(
                (count for count in range(1, _MAX_SIDE + 1) if side % count == 0),
                key=lambda count: abs(np.log(count / _DEFAULT_SIDE)),
            )
            for side in leaf.sides
        )
        if min(rows, columns) > 1:
            return GridShape(leaf=leaf.name, rows=rows, columns=columns)
    return None


def _to_channels_last(leaf: Leaf, frames: np.ndarray) -> np.ndarray:
    frames = np.moveaxis(frames, 1, -1) if leaf.row_axis else frames
    return frames.reshape(len(frames), *leaf.sides, -1).astype(np.float32)


def _iterate_candidates(leaf: Leaf, before: np.ndarray, after: np.ndarray) -> Iterator[GridShape]:
    """An array of categories is its own grid. An image has one if its edges are periodic."""
    if leaf.kind == "codes":
        yield GridShape(leaf=leaf.name, rows=leaf.sides[0], columns=leaf.sides[1])
        return
    # The changes come first, because a static background may have a period of its own.
    for images in (after - before, after):
        rows, columns = _count_periods(images, 1), _count_periods(images, 2)
        yield GridShape(leaf=leaf.name, rows=rows, columns=columns)


def _count_periods(images: np.ndarray, axis: int) -> int:
    """Return how many times the edge profile of `images` `[n, H, W, C]` repeats along `axis`."""
    edges = np.abs(images - np.roll(images, 1, axis))
    side, profile = images.shape[axis], edges.mean(axis=(0, 3 - axis, 3))
    if not profile.var():
        return 1
    explained = {
        count: 1 - profile.reshape(count, -1).var(axis=0, ddof=1).mean() / profile.var(ddof=1)
        for count in range(2, side // 2 + 1)
        if side % count == 0
    }
    best = max(explained.values(), default=0)
    threshold = max(best - _EXPLAINED_TOLERANCE, _MIN_EXPLAINED_FRACTION)
    return max((count for count, fraction in explained.items() if fraction >= threshold), default=1)


def _is_change_local(change: np.ndarray, shape: GridShape) -> bool:
    num_steps, height = change.shape[:2]
    cells = change.reshape(num_steps, shape.rows, height // shape.rows, shape.columns, -1)
    by_cell = cells.mean(axis=(2, 4)).reshape(num_steps, -1)
    # Relative to a large change, so that flicker does not count.
    is_changed = by_cell > _CHANGE_THRESHOLD * np.quantile(by_cell.max(axis=1), _STEP_QUANTILE)
    return bool(np.quantile(is_changed.mean(axis=1), _STEP_QUANTILE) <= _MAX_CHANGED_FRACTION)
