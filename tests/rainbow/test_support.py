"""The return support, and the projection onto it."""

import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from rewardsim_tf.rainbow.agent import project_distribution
from rewardsim_tf.rainbow.support import (
    compute_prior_logits,
    compute_return_bounds,
    estimate_return_scale,
    expand_bounds,
    make_support,
)


def project(*arrays):
    return project_distribution(*(tf.constant(array, tf.float32) for array in arrays)).numpy()


@pytest.mark.parametrize(
    ("n_step_return", "discount", "expected"),
    [
        (0, 1, [0.1, 0.2, 0.3, 0.4]),
        (0.25, 0, [0, 0.75, 0.25, 0]),
        (0.5, 0.5, [0, 0.2, 0.6, 0.2]),
        (1, 1, [0, 0.1, 0.2, 0.7]),
        (-9, 0.5, [1, 0, 0, 0]),
    ],
)
def test_projection_onto_uniform_support(n_step_return, discount, expected):
    support = np.array([-1.0, 0, 1, 2])
    actual = project([n_step_return + discount * support], [[0.1, 0.2, 0.3, 0.4]], support)
    np.testing.assert_allclose(actual[0], expected, atol=1e-6)


def test_projection_onto_non_uniform_support():
    actual = project([[0.25, 4]], [[0.4, 0.6]], [0, 1, 10])
    np.testing.assert_allclose(actual[0], [0.3, 0.1 + 0.4, 0.2], atol=1e-6)


def test_return_bounds_are_fixed_points_of_backups():
    assert compute_return_bounds(np.array([1.0, 3, -2]), np.array([0.75, 0, 0.5])) == (-4, 4)
    assert compute_return_bounds(np.array([5.0]), np.array([0.0])) == (0, 5)


@pytest.mark.parametrize(
    ("required", "expected"),
    [((-1, 10.0001), (-2, 10)), ((0, 11), (-2, 15)), ((-50, 0), (-50, 10))],
)
def test_bounds_grow_by_at_least_half_and_ignore_rounding(required, expected):
    assert expand_bounds((-2, 10), required) == expected


def test_return_scale_is_not_set_by_rare_large_reward():
    assert estimate_return_scale(np.array([1.0, 1, 1, -1]), 0.9) == pytest.approx(10)
    assert estimate_return_scale(np.array([0.0] * 997 + [1, 1, 100]), 0.5) == 1
    assert estimate_return_scale(np.zeros(3), 0.9) == math.inf


def test_support_is_uniform_up_to_scale_and_then_geometric():
    np.testing.assert_allclose(make_support((2, 5), 4), [2, 3, 4, 5])
    expected = [-2, -1, 0, 1, 2, 2 * math.exp(0.5), 2 * math.e]
    np.testing.assert_allclose(make_support((-2, 2 * math.e), 7, scale=2), expected, atol=1e-12)


def test_prior_is_flat_up_to_scale():
    logits = compute_prior_logits(np.array([-20.0, -10, 0, 5, 100]), scale=10)
    np.testing.assert_allclose(np.exp(logits), [1 / 16, 1, 1, 1, 1e-4])


@given(st.integers(0, 10_000), st.integers(-12, 15), st.sampled_from([0, 0.5, 0.99, 0.9999]))
def test_no_target_is_clipped_at_any_reward_scale(seed, exponent, discount):
    rng = np.random.default_rng(seed)
    rewards = (rng.standard_cauchy(16) * 10.0**exponent).astype(np.float32)
    discounts = (discount * rng.integers(2, size=16)).astype(np.float32)
    bounds = expand_bounds((0, 0), compute_return_bounds(rewards, discounts))
    support = make_support(bounds, 51, estimate_return_scale(rewards, discount))
    values = rewards[:, None] + discounts[:, None] * support
    probabilities = rng.dirichlet(np.full(51, 0.1), 16)
    projected = project(values, probabilities, support)
    np.testing.assert_allclose(projected.sum(axis=1), 1, atol=1e-4)
    expected_means = (probabilities * values).sum(axis=1)
    np.testing.assert_allclose(projected @ support, expected_means, atol=1e-5 * np.ptp(support))
