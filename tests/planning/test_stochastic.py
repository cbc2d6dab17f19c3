"""Open-loop search and particles on stochastic dynamics."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsim_tf.planning.particles import (
    merge_particles,
    predict_goal_probabilities,
    predict_likeliest_latent,
)
from tests.tables import TabularDynamics

PARTICLES = {"num_particles": 6, "merge_radius": 0.1}
# From 0, action 0 reaches the goal 3 or the failure 4. Action 1 leads to 1 or 2, from which
# different actions reach the goal.
BRANCHING = TabularDynamics(
    [[[3, 4], [1, 2]], [[3, 3], [1, 1]], [[4, 4], [3, 3]], [[3, 3]] * 2, [[4, 4]] * 2],
    goal=[0, 0, 0, 1, 0],
    failure=[0, 0, 0, 0, 1],
    probabilities=[0.7, 0.3],
)


@pytest.mark.parametrize("width", [None, 8])
def test_open_loop_plan_covers_every_outcome(width):
    assert BRANCHING.plan([0], horizon=2, width=width, **PARTICLES) == [([0], 0.7)]
    assert BRANCHING.plan([0], horizon=4, width=width, **PARTICLES) == [([1, 1, 0], 1.0)]


def test_goal_probability_of_step_is_conditional_on_survival():
    actions = tf.constant([[1, 1], [1, 0], [0, 0]])
    probabilities = predict_goal_probabilities(BRANCHING, BRANCHING.encode([0, 0]), actions, 2, 0.1)
    np.testing.assert_allclose(probabilities[:, 0], [0, 0.3, 1], atol=1e-6)
    np.testing.assert_allclose(probabilities[:2, 1], [0, 0.7], atol=1e-6)


def test_duplicate_particles_outweigh_heavier_single_particle():
    latents = tf.constant([[1, 0], [0, 1], [0.05, 1]])
    indices, weights = merge_particles(latents, tf.constant([0.4, 0.25, 0.35]), 2, 0.1)
    assert indices.numpy().tolist() == [2, 0]
    np.testing.assert_allclose(weights, [0.6, 0.4])


def test_likeliest_successor_sums_duplicate_outcomes():
    dynamics = TabularDynamics([[[1, 2, 2]]] * 3, probabilities=[0.4, 0.3, 0.3])
    latent = predict_likeliest_latent(dynamics, dynamics.encode([0]), [0], 0.1)
    assert latent.numpy().tolist() == [[0, 0, 1]]


@settings(max_examples=20)
@given(st.integers(0, 10_000))
def test_plan_probability_matches_markov_chain_and_brute_force(seed):
    rng = np.random.default_rng(seed)
    successors, probabilities = rng.integers(6, size=(6, 2, 3)), rng.dirichlet(np.ones(3), (6, 2))
    dynamics = TabularDynamics(successors, *np.eye(6)[[5, 4]], probabilities=probabilities)
    matrices = np.einsum("sak,sakt->ast", probabilities, np.eye(6)[successors])
    matrices[:, 4:] = np.eye(6)[4:]

    def compute_probability(state, actions):
        return np.linalg.multi_dot([np.eye(6), np.eye(6), *matrices[list(actions)]])[state, 5]

    for state, (actions, probability) in enumerate(dynamics.plan(range(4), horizon=3, **PARTICLES)):
        assert probability == compute_probability(state, actions)
        all_plans = itertools.product(range(2), repeat=3)
        best = max(compute_probability(state, plan) for plan in all_plans)
        # One tolerance for the choice among lengths, and one for a pruned branch.
        assert compute_probability(state, actions) > best - 0.021
