"""Layers that act on latents."""

from typing import Any

import keras
from keras import ops

type Tensor = Any


def concatenate_features(tensors: list[Tensor]) -> Tensor:
    """Concatenate one or more tensors along their last axis."""
    return keras.layers.Concatenate()(tensors) if len(tensors) > 1 else tensors[0]


@keras.saving.register_keras_serializable("rewardsim_tf")
class RMSNormalization(keras.layers.Layer):
    """Rescales vectors to a mean square of 1.

    Keras's own layer has a learned scale, which could shrink to lower the consistency loss.
    """

    def call(self, vectors: Tensor) -> Tensor:
        return vectors * ops.rsqrt(ops.mean(ops.square(vectors), axis=-1, keepdims=True) + 1e-12)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape


@keras.saving.register_keras_serializable("rewardsim_tf")
class PositionEmbedding(keras.layers.Layer):
    """Adds a learned vector to each cell of `[B, rows, columns, C]`."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.bias = self.add_weight(shape[1:], "zeros", name="bias")

    def call(self, cells: Tensor) -> Tensor:
        return cells + self.bias
