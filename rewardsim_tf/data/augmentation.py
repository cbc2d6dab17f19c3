"""Image augmentation: small, smooth, random warps."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from rewardsim_tf.core.spec import Arrays, Leaf, Spec
from rewardsim_tf.data.replay_buffer import OBSERVATION_PREFIX
from rewardsim_tf.data.sampling import subsample_transitions

_NUM_WARPS, _MAX_TABLE_SIZE = 512, 8_000_000
_KNOT_SPACING = 14
_BEND_PIXELS, _SHIFT_PIXELS = 1.5, 0.7
# The other frames stay unchanged, so that the model also sees what the environment draws.
_AUGMENTED_FRACTION = 0.85


class ImageWarp:
    """Moves each part of an image by a pixel or two. Values are moved, never interpolated."""

    def __init__(self, spec: Spec, rng: np.random.Generator) -> None:
        self._leaves = [leaf for leaf in spec.leaves if leaf.kind == "image"]
        self._tables = [_sample_warps(leaf, rng) for leaf in self._leaves]

    def augment_columns(self, columns: Arrays, rng: np.random.Generator) -> None:
        """Warp most frames of the image columns `[W, L, ...]` in place, each independently."""
        for leaf, table in zip(self._leaves, self._tables, strict=True):
            for name in (OBSERVATION_PREFIX + leaf.name, f"alternative.{leaf.name}"):
                if name in columns:
                    images = columns[name].reshape(-1, *leaf.shape)
                    rows = np.flatnonzero(rng.random(len(images)) < _AUGMENTED_FRACTION)
                    _warp_rows(images, rows, leaf, table, rng)

    def measure_relative_change(self, episodes: Sequence[Arrays]) -> float:
        """Return the maximum, over leaves, of a warp's pixel change divided by a step's.

        Args:
            episodes: the observations `[T + 1, ...]` of each episode, by leaf name.
        """
        ratios = []
        for leaf, table in zip(self._leaves, self._tables, strict=True):
            frames, next_frames = subsample_transitions([arrays[leaf.name] for arrays in episodes])
            warped = frames.copy()
            _warp_rows(warped, np.arange(len(frames)), leaf, table, np.random.default_rng(0))
            step_change = _compute_median_change(frames, next_frames)
            ratios.append(_compute_median_change(frames, warped) / (step_change or 1e-9))
        return max(ratios)


def _warp_rows(
    images: np.ndarray, rows: np.ndarray, leaf: Leaf, table: np.ndarray, rng: np.random.Generator
) -> None:
    pixels = images.reshape(len(images), *leaf.shape[: leaf.row_axis], table.shape[1], -1)
    for row, warp in zip(rows, rng.integers(len(table), size=len(rows)), strict=True):
        pixels[row] = pixels[row].take(table[warp], axis=-2)


def _compute_median_change(frames: np.ndarray, others: np.ndarray) -> float:
    squares = np.square(others.astype(np.float32) - frames)
    return float(np.median(squares.reshape(len(frames), -1).mean(axis=1)))


def _sample_warps(leaf: Leaf, rng: np.random.Generator) -> np.ndarray:
    """Return `[warps, pixels]`: for each pixel, the index of the pixel that it is copied from."""
    height, width = leaf.sides
    count = min(_NUM_WARPS, max(_MAX_TABLE_SIZE // (height * width), 8))
    row_basis, column_basis = _make_spline_basis(height), _make_spline_basis(width)
    knots = rng.normal(0, _BEND_PIXELS, (2, count, row_basis.shape[1], column_basis.shape[1]))
    offsets = row_basis @ knots @ column_basis.T + rng.normal(0, _SHIFT_PIXELS, (2, count, 1, 1))
    rows, columns = np.rint(np.indices((height, width))[:, None] + offsets).astype(np.intp)
    return np.ravel_multi_index((rows, columns), (height, width), mode="clip").reshape(count, -1)


def _make_spline_basis(side: int) -> np.ndarray:
    """Return `[side, knots]`, which interpolates values at evenly spaced knots."""
    num_knots = max(round(side / _KNOT_SPACING), 1) + 1
    return ndimage.zoom(np.eye(num_knots), (side / num_knots, 1), order=2, mode="nearest")
