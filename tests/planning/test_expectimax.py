import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.planning.expectimax import Expectimax
from tests.tables import TabularDynamics


def make_branching_dynamics(**tables):
    """From 0, action 0 reaches the goal or fails, and action 1 leads to 1 or 2."""
    successors = [[[3, 4], [1, 2]], [[3, 3], [1, 1]], [[4, 4], [3, 3]], [[3, 3]] * 2, [[4, 4]] * 2]
    return TabularDynamics(successors, *np.eye(5)[[3, 4]], **{"probabilities": [0.7, 0.3]} | tables)


def compute_root_q_values(dynamics, *arguments):
    objective = Objective(failure_cost=100, discount=0.9)
    return Expectimax(objective, *arguments).expand_all_actions(dynamics, dynamics.encode([0]))[1][
        0
    ]


@pytest.mark.parametrize(("depth", "expected"), [(1, [-31, -1]), (2, [-31, -1.9])])
def test_deeper_nodes_choose_after_each_outcome(depth, expected):
    q_values = compute_root_q_values(make_branching_dynamics(), depth)
    np.testing.assert_allclose(q_values, expected, rtol=1e-6)


def test_deeper_nodes_respect_action_mask():
    # Without action 1, state 2 can only fail.
    dynamics = make_branching_dynamics(action_mask=[True, False])
    np.testing.assert_allclose(compute_root_q_values(dynamics, 2), [-31, -1 - 0.9 * 31], rtol=1e-6)


def test_node_without_allowed_action_keeps_its_value():
    dynamics = make_branching_dynamics(action_mask=False, value=-10)
    np.testing.assert_allclose(compute_root_q_values(dynamics, 2), [-31, -10], rtol=1e-6)


def test_q_weight_mixes_q_heads_with_backup():
    dynamics = make_branching_dynamics(q_values=[-11, -5])
    np.testing.assert_allclose(compute_root_q_values(dynamics, 1, 0.25), [-26, -2], rtol=1e-6)


def test_probabilities_that_sum_below_one_are_normalized():
    dynamics = make_branching_dynamics(probabilities=[0.35, 0.15])
    np.testing.assert_allclose(compute_root_q_values(dynamics), [-31, -1], rtol=1e-6)


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(1, 3), st.sampled_from(["goal", "return"]))
def test_expectimax_matches_value_iteration(seed, depth, kind):
    rng = np.random.default_rng(seed)
    successors, probabilities = rng.integers(6, size=(6, 3, 2)), rng.dirichlet([1, 1], (6, 3))
    goal, failure, survival = rng.dirichlet([0.3, 0.3, 2], 6).T
    rewards, values = rng.normal(size=(6, 3)), rng.normal(size=6)
    action_mask = np.eye(3, dtype=bool)[rng.integers(3, size=6)] | (rng.random((6, 3)) < 0.5)
    dynamics = TabularDynamics(
        successors,
        goal,
        failure,
        action_mask=action_mask,
        rewards=rewards,
        value=values,
        probabilities=probabilities,
    )
    for _ in range(depth):
        arrival_values = -7 * failure + 0.9 * survival * values
        expected = (probabilities * arrival_values[successors]).sum(axis=2)
        expected += rewards / 2 if kind == "return" else -1
        values = np.where(action_mask, expected, -np.inf).max(axis=1)

    objective = Objective(kind=kind, reward_scale=2, failure_cost=7, discount=0.9)
    expectimax, latents = Expectimax(objective, depth), dynamics.encode(range(6))
    np.testing.assert_allclose(
        expectimax.expand_all_actions(dynamics, latents)[1], expected, atol=1e-4
    )
    actions = np.arange(6) % 3
    step, q_values = expectimax.expand_action(dynamics, latents, actions)
    actual = np.sum(step.probability * q_values, axis=1)
    np.testing.assert_allclose(actual, expected[range(6), actions], atol=1e-4)
