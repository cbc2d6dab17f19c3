"""CoordConv and conditional instance normalization."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, Self

import keras
import numpy as np
from keras import layers, ops

Tensor = Any
_KERNEL_SIZE, _VARIANCE_EPSILON = 4, 1e-3


@keras.saving.register_keras_serializable("rewardsim_tf")
class CoordConv(layers.Layer):
    """A 4 by 4 convolution of images `[B, H, W, C]` and two coordinate channels in [-1, 1].

    Convolution is linear, so the coordinates have their own kernel and are convolved once per
    batch.

    Args:
        filters: the number of output channels.
        stride: the factor by which height and width shrink.
        transposed: use a transposed convolution, so that height and width grow by `stride`.
        coordinates: False leaves out the coordinate channels.
    """

    # Keras stores a sublayer's weights under the alphabetically first attribute that holds it.
    # These two are the keys in model.keras.
    of_picture = property(attrgetter("pixel_convolution"))
    of_place = property(attrgetter("position_convolution"))

    def __init__(
        self, filters: int, stride: int, *, transposed: bool, coordinates: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        layer_type = layers.Conv2DTranspose if transposed else layers.Conv2D
        arguments = filters, _KERNEL_SIZE, stride, "same"
        self.pixel_convolution = layer_type(*arguments)
        self.position_convolution = layer_type(*arguments, use_bias=False) if coordinates else None

    def build(self, shape: tuple[int, ...]) -> None:
        self.pixel_convolution.build(shape)
        if self.position_convolution:
            self.position_convolution.build((*shape[:3], 2))

    def call(self, images: Tensor) -> Tensor:
        outputs = self.pixel_convolution(images)
        if self.position_convolution is None:
            return outputs
        return outputs + self.position_convolution(make_coordinate_grid(*images.shape[1:3]))

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        # Format 1 stores `transposed` as `upward`.
        return cls(**{"transposed" if key == "upward" else key: config[key] for key in config})


def make_coordinate_grid(height: int, width: int) -> Tensor:
    """Return `[1, height, width, 2]`: the row and the column of every pixel, in [-1, 1]."""
    axes = (np.linspace(-1, 1, size, dtype=np.float32) for size in (height, width))
    return ops.convert_to_tensor(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)[None])


@keras.saving.register_keras_serializable("rewardsim_tf")
class ConditionalNorm(layers.Layer):
    """Instance normalization of images `[B, H, W, C]`, scaled and shifted by labels `[B]`.

    Args:
        classes: the number of classes. With 1, every label uses the same scale and shift.
    """

    def __init__(self, classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classes = classes

    def build(self, shapes: list[tuple[int, ...]]) -> None:
        shape = (self.classes, 1, 1, shapes[0][-1])
        self.scale, self.shift = self.add_weight(shape, "ones"), self.add_weight(shape, "zeros")

    def call(self, inputs: list[Tensor]) -> Tensor:
        images, labels = inputs
        one_hot = ops.one_hot(labels % self.classes, self.classes)
        scale, shift = (ops.tensordot(one_hot, table, 1) for table in (self.scale, self.shift))
        centered = images - ops.mean(images, axis=(1, 2), keepdims=True)
        variance = ops.mean(centered * centered, axis=(1, 2), keepdims=True)
        return centered * (scale * ops.rsqrt(variance + _VARIANCE_EPSILON)) + shift
