"""Elementwise losses, target encodings and the masked mean that every loss term ends with."""

from typing import Any

import tensorflow as tf

from rewardsim_tf.models.replicas import all_reduce_sum

type Tensor = Any

VALUE_SCALE = 30.0
"""Q-values are encoded as `symlog(value / VALUE_SCALE)`: linearly up to about this size."""


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is 1: among replicas, this one's part of it."""
    return tf.reduce_sum(values * mask) / tf.maximum(all_reduce_sum(tf.reduce_sum(mask)), 1.0)


def compute_binary_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the elementwise cross-entropy. `labels` may broadcast."""
    return tf.nn.softplus(logits) - labels * logits


def compute_categorical_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return `[...]` for `logits` and a distribution `labels`, both `[..., classes]`."""
    return -tf.reduce_sum(labels * tf.nn.log_softmax(logits), axis=-1)


def symlog(values: Tensor) -> Tensor:
    """Compress large magnitudes logarithmically, and keep the sign."""
    return tf.sign(values) * tf.math.log1p(tf.abs(values))


def symexp(values: Tensor) -> Tensor:
    """Invert `symlog`."""
    return tf.sign(values) * tf.math.expm1(tf.abs(values))


def compute_symlog_error(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return an elementwise loss that is minimal where `symexp(predictions)` is the mean target.

    The squared error between symlogs would underestimate a rare, large target. The gradient of
    this loss is the relative error, which has neither that bias nor a dependence on scale.
    """
    decoded = symexp(predictions)
    error = tf.stop_gradient((decoded - targets) / (1 + tf.abs(decoded)))
    return 0.5 * tf.square(error) + error * (predictions - tf.stop_gradient(predictions))


def slice_axis(tensor: Tensor, start: int, size: int, axis: int) -> Tensor:
    """Return `size` elements along `axis`, from `start`.

    It uses a split, whose gradient is several times faster on a CPU than a strided slice's.
    """
    length = tensor.shape[axis]
    if size == length:
        return tensor
    return tf.split(tensor, [start, size, length - start - size], axis)[1]
