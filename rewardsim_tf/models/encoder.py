"""The encoder, which follows from the spec: one branch for each leaf, then one dense layer."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, Arrays, Leaf, Spec
from rewardsim_tf.models.grid_layout import GridLayout
from rewardsim_tf.models.layers.latent import concatenate_features
from rewardsim_tf.models.layers.preprocessing import preprocess_leaf, to_channels_last
from rewardsim_tf.models.layout import Layout, make_small_initializer
from rewardsim_tf.settings.simulator import ModelSettings

type Tensor = Any
type LeafInputs = list[tuple[Leaf, Tensor]]

# Strides leave more than this many positions along the longer side.
_MIN_OUTPUT_SIDE = {"image": 3, "codes": 8}
_MIN_SIDE_AFTER_LONG_STRIDE = 14
_MAX_OUTPUT_POSITIONS = 128
_MAX_DENSE_TILE_SIDE = 8


def build_encoder(
    spec: Spec, layout: Layout, sample: Sequence[Arrays], *, custom: keras.Layer | None = None
) -> keras.Model:
    """Return a functional model from the leaves, in the spec's order, to a latent `[B, D]`.

    Args:
        sample: observations `[n, ...]` by leaf name, from which input scales are measured.
        custom: a user's layer, which replaces the branches.
    """
    inputs = [keras.Input(leaf.shape, dtype=leaf.dtype) for leaf in spec.leaves]
    leaves, settings = list(zip(spec.leaves, inputs, strict=True)), layout.settings
    if isinstance(layout, GridLayout):
        output = _encode_grid(leaves, sample, layout)
    else:
        if custom is not None:
            features = _call_custom_encoder(custom, leaves)
        else:
            features = concatenate_features(
                [_encode_leaf(leaf, values, sample, settings) for leaf, values in leaves]
            )
            if len(leaves) > 1 or not spec.leaves[0].is_spatial:
                features = layers.Dense(settings.head, activation="elu")(features)
        # A bias that starts away from zero gives a blank observation a direction on the sphere.
        bias = make_small_initializer() if settings.bound == "sphere" else "zeros"
        output = layers.Dense(layout.observation_size, bias_initializer=bias)(features)
    latent = layout.pad_latent(layout.bound_latent(output, is_encoded=True))
    return keras.Model(inputs, latent, name="encoder")


def _encode_leaf(
    leaf: Leaf, values: Tensor, sample: Sequence[Arrays], settings: ModelSettings
) -> Tensor:
    values = preprocess_leaf(leaf, values, sample, centred=settings.centre)
    if not leaf.is_spatial:
        # Random biases place the units' kinks across the range of a standardized input.
        bias = keras.initializers.RandomUniform(-1, 1) if leaf.kind == "vector" else "zeros"
        dense = layers.Dense(settings.head, activation="elu", bias_initializer=bias)
        return dense(layers.Flatten()(values))
    values = to_channels_last(leaf, values)
    for depth in itertools.count():
        filters, kernel, stride = _get_convolution_settings(settings, depth)
        sides = values.shape[1:3]
        if max(sides) < stride * _MIN_SIDE_AFTER_LONG_STRIDE:
            stride = min(stride, 2)
        stride = min(stride, max((max(sides) - 1) // _MIN_OUTPUT_SIDE[leaf.kind], 1))
        is_small = stride == 1 or math.prod(sides) <= _MAX_OUTPUT_POSITIONS
        if depth >= len(settings.filters) and is_small:
            break
        values = _convolve(values, filters, 3 if leaf.kind == "codes" else kernel, stride, "elu")
    return layers.Flatten()(values)


def _encode_grid(leaves: LeafInputs, sample: Sequence[Arrays], layout: GridLayout) -> Tensor:
    """Encode each cell on its own, with shared layers."""
    shape, settings = layout.shape, layout.settings
    leaf, values = next(pair for pair in leaves if pair[0].name == shape.leaf)
    # Not centred: the mean differs from cell to cell, and a tile must look the same in each.
    values = to_channels_last(leaf, preprocess_leaf(leaf, values, sample, centred=False))
    height, width = leaf.sides[0] // shape.rows, leaf.sides[1] // shape.columns
    values = ops.reshape(values, (-1, shape.rows, height, shape.columns, width, values.shape[3]))
    tiles = ops.transpose(values, (0, 1, 3, 2, 4, 5))
    tiles = ops.reshape(tiles, (-1, *tiles.shape[3:]))
    for depth in itertools.count():
        max_side = _MIN_OUTPUT_SIDE["image"] + 1 if depth else _MAX_DENSE_TILE_SIDE
        if max(tiles.shape[1:3]) <= max_side:
            break
        filters, kernel, stride = _get_convolution_settings(settings, depth)
        tiles = _convolve(tiles, filters, kernel, max(stride, 2), "relu")
    cells = ops.reshape(tiles, (-1, shape.rows, shape.columns, math.prod(tiles.shape[1:])))
    hidden = layers.Dense(layout.hidden_size, activation="relu")(cells)
    other_features = [
        _encode_leaf(other, tensor, sample, settings) for other, tensor in leaves if other != leaf
    ]
    global_vector = layers.Dense(
        layout.global_size,
        kernel_initializer=make_small_initializer(),
        bias_initializer=make_small_initializer(),
    )(concatenate_features([ops.max(hidden, axis=(1, 2)), *other_features]))
    return layout.join_state(layers.Dense(layout.num_channels)(hidden), global_vector)


def _get_convolution_settings(settings: ModelSettings, depth: int) -> list[int]:
    lists = (settings.filters, settings.kernels, settings.strides)
    return [values[min(depth, len(values) - 1)] for values in lists]


def _convolve(values: Tensor, filters: int, kernel: int, stride: int, activation: str) -> Tensor:
    kernel = 2 * stride if stride > 2 else kernel
    return layers.Conv2D(filters, kernel, stride, "same", activation=activation)(values)


def _call_custom_encoder(custom: keras.Layer, leaves: LeafInputs) -> Tensor:
    if not isinstance(custom, keras.Layer):
        raise RewardSimError(f"encoder: expected a Keras layer or model, got {custom!r:.80}.")
    inputs = {
        leaf.name.removeprefix(f"{ROOT_LEAF_NAME}."): ops.cast(values, "float32")
        for leaf, values in leaves
    }
    shapes = {name: values.shape[1:] for name, values in inputs.items()}
    is_structured = leaves[0][0].name != ROOT_LEAF_NAME
    with wrap_errors("Your encoder failed", f"It must take a float32 batch of {shapes}."):
        return layers.Flatten()(custom(inputs if is_structured else inputs[ROOT_LEAF_NAME]))
