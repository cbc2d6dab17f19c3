"""Layers that turn an observation leaf, as the environment gives it, into numbers near zero."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from rewardsim_tf.core.spaces import get_value_range
from rewardsim_tf.core.spec import Arrays, Leaf
from rewardsim_tf.data.sampling import subsample_frames

type Tensor = Any

_MAX_STANDARD_SCORE = 50.0
_TAIL_FRACTION, _OUTLIER_SPANS = 0.01, 3.0
_DEVIATIONS_PER_SPAN, _MAX_IMAGE_GAIN = 4, 16


def preprocess_leaf(
    leaf: Leaf, values: Tensor, sample: Sequence[Arrays], *, centred: bool
) -> Tensor:
    """Apply the preprocessing layer of a leaf's kind, fitted to `sample`.

    Args:
        values: `[B, *leaf.shape]`.
        sample: observations `[n, ...]` by leaf name, such as those of some episodes.
        centred: whether to subtract the mean from an image.
    """
    arrays = [observations[leaf.name] for observations in sample]
    if leaf.kind == "vector":
        standardize = Standardize(leaf.name)
        scaled = standardize(values)
        standardize.adapt(subsample_frames(arrays))
        return scaled
    if leaf.bounds:
        low, high = float(min(leaf.bounds[0])), float(max(leaf.bounds[1]))
    else:
        low, high = get_value_range(arrays)
    if leaf.kind == "codes":
        return OneHotCodes(int(low), int(high - low) + 1)(values)
    if not centred:
        span = high - low or 1.0
        return keras.layers.Rescaling(1 / span, -low / span)(values)
    frames = subsample_frames(arrays)
    mean = frames.mean(axis=0, dtype=np.float64)
    span = max(_DEVIATIONS_PER_SPAN * float((frames - mean).std()), (high - low) / _MAX_IMAGE_GAIN)
    subtract_mean = MeanSubtraction(span or 1.0)
    scaled = subtract_mean(values)
    subtract_mean.mean.assign(mean)
    return scaled


def to_channels_last(leaf: Leaf, values: Tensor) -> Tensor:
    """Return a scaled spatial leaf as `[B, H, W, C]`."""
    if leaf.row_axis:
        values = keras.layers.Permute((2, 3, 1, *range(4, len(values.shape))))(values)
    return values if len(values.shape) == 4 else keras.layers.Reshape((*leaf.sides, -1))(values)


@keras.saving.register_keras_serializable("rewardsim_tf")
class Standardize(keras.layers.Layer):
    """Flattens the leaf named `leaf`, and gives each element mean 0 and deviation 1.

    It works in float64, so that small changes to a large number survive the subtraction.
    """

    def __init__(self, leaf: str, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.leaf = leaf

    def build(self, shape: tuple[int, ...]) -> None:
        self.mean, self.deviation = (
            self.add_weight(
                (math.prod(shape[1:]),), initializer, "float64", trainable=False, autocast=False
            )
            for initializer in ("zeros", "ones")
        )

    def adapt(self, frames: np.ndarray) -> None:
        """Set the mean and the deviation from `frames` `[n, ...]`, with outliers clipped."""
        rows = frames.reshape(len(frames), -1).astype(np.float64)
        low, high = np.quantile(rows, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], axis=0)
        # An element that is almost constant, such as a rare flag, has no scale but its outliers.
        margin = np.where(high > low, _OUTLIER_SPANS * (high - low), np.inf)
        rows = rows.clip(low - margin, high + margin)
        self.mean.assign(rows.mean(axis=0))
        self.deviation.assign(np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), self.deviation))

    def call(self, values: Tensor) -> Tensor:
        flat = ops.reshape(ops.cast(values, "float64"), (-1, *self.mean.shape))
        scaled = ops.cast((flat - self.mean) / self.deviation, "float32")
        return ops.clip(scaled, -_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "leaf": self.leaf}


@keras.saving.register_keras_serializable("rewardsim_tf")
class MeanSubtraction(keras.layers.Layer):
    """Subtracts the image `mean`, and divides by `span`."""

    def __init__(self, span: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.span = span

    def build(self, shape: tuple[int, ...]) -> None:
        self.mean = self.add_weight(shape[1:], "zeros", trainable=False, name="mean")

    def call(self, images: Tensor) -> Tensor:
        return (ops.cast(images, "float32") - self.mean) / self.span

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "span": self.span}


@keras.saving.register_keras_serializable("rewardsim_tf")
class OneHotCodes(keras.layers.Layer):
    """Adds an axis: each category one-hot, then as a number, which separates unseen categories."""

    def __init__(self, low: int, classes: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.low = low
        self.classes = classes

    def call(self, codes: Tensor) -> Tensor:
        index = ops.cast(ops.cast(codes, "int64") - self.low, "float32")[..., None]
        one_hot = ops.cast(ops.equal(index, ops.arange(self.classes, dtype="float32")), "float32")
        return ops.concatenate([one_hot, index / self.classes], axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "low": self.low, "classes": self.classes}
