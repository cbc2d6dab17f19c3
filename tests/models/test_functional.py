import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from rewardsim_tf.models import functional
from rewardsim_tf.models.adam import FusedAdam
from rewardsim_tf.models.layers.preprocessing import Standardize
from rewardsim_tf.models.losses.value import accumulate_td_errors


def test_binary_cross_entropy_matches_both_labels():
    losses = functional.compute_binary_cross_entropy(tf.fill([2], math.log(3)), np.float32([1, 0]))
    np.testing.assert_allclose(losses, -np.log([0.75, 0.25]), rtol=1e-6)


@pytest.mark.parametrize(("mask", "expected"), [([1, 1, 0], 2), ([0, 0, 0], 0)])
def test_masked_mean_skips_masked_values(mask, expected):
    assert functional.compute_masked_mean(np.float32([1, 3, 99]), np.float32(mask)) == expected


def test_symexp_inverts_symlog():
    values = np.float32([1 - math.e, 0, math.e**2 - 1])
    np.testing.assert_allclose(functional.symlog(values), [-1, 0, 2], rtol=1e-6)
    np.testing.assert_allclose(functional.symexp(functional.symlog(values)), values, rtol=1e-6)


@pytest.mark.parametrize(("prediction", "expected"), [(-11, 0), (-3, 2), (-19, -0.4), (0, 11)])
def test_symlog_error_gradient_is_relative_error_from_mean_target(prediction, expected):
    """One rare penalty makes the mean -11. The mean of the symlogs would decode to -2."""
    targets, encoded = (
        np.float32([-1] * 9 + [-101]),
        tf.Variable(functional.symlog(prediction * 1.0)),
    )
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(functional.compute_symlog_error(encoded, targets))
    assert float(tape.gradient(loss, encoded)) == pytest.approx(expected, abs=1e-5)


def test_symlog_error_is_half_squared_relative_error():
    errors = functional.compute_symlog_error(functional.symlog(3.0), np.float32([3, 11]))
    np.testing.assert_allclose(errors, [0, 2], atol=1e-5)


def test_td_errors_decay_and_stop_at_masked_frames():
    errors, mask = np.float32([[1, 2, 4, 8, 16]] * 2), np.float32([[1, 1, 0, 1, 0], [1] * 5])
    totals = accumulate_td_errors(errors, mask, 0.5)
    np.testing.assert_allclose(totals, [[2, 2, 0, 8, 0], [5, 8, 12, 16, 16]])


def test_fused_adam_matches_keras_adam():
    results = []
    for optimizer_type in (keras.optimizers.Adam, FusedAdam):
        weight = keras.Variable(np.float32([1, -2]))
        optimizer = optimizer_type(0.1, epsilon=0.01, global_clipnorm=1.5)
        for gradient in ([0.5, 3], [-0.01, 1], [0, 2]):
            optimizer.apply([tf.constant(gradient, tf.float32)], [weight])
        results.append(weight.numpy())
    np.testing.assert_allclose(*results, rtol=1e-5)
    assert results[1][1] < -2.2


def standardize(frames):
    layer = Standardize("observation")
    layer.build(frames.shape)
    layer.adapt(frames)
    return layer(frames).numpy()


@pytest.mark.parametrize(("outlier", "row_count"), [(1e6, 3445), (-1e30, 3445), (1e6, 500)])
def test_standardize_is_robust_to_one_outlier(outlier, row_count):
    frames = np.random.default_rng(0).normal(5, 2, (row_count, 2))
    frames[7, 0] = outlier
    scaled = standardize(frames)
    inliers = np.delete(scaled, 7, axis=0)
    np.testing.assert_allclose(inliers.mean(axis=0), 0, atol=0.05)
    np.testing.assert_allclose(inliers.std(axis=0), 1, atol=0.25)
    assert 5 < abs(scaled[7, 0]) <= 100


def test_standardize_keeps_rare_flag_and_zeroes_constant():
    scaled = standardize(np.float64([[0, 7]] * 400 + [[1, 7]]))
    np.testing.assert_allclose(scaled[[0, -1]], [[-1 / 20, 0], [20, 0]], rtol=1e-5)


def test_standardize_resolves_small_changes_to_large_number():
    scaled = standardize(1e9 + np.float64([[0.001], [0.005]]))
    np.testing.assert_allclose(scaled, [[-1], [1]], atol=1e-3)
