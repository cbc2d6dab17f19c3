import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.objective import Objective
from rewardsim_tf.planning.pruning import Exhaustive, Shooting
from rewardsim_tf.planning.targets import Targets
from rewardsim_tf.planning.tree_search import TreeSearch
from tests.tables import TabularDynamics

WIDTHS = pytest.mark.parametrize("width", [None, 16])
FOR_RETURN = Objective(kind="return")
WITHOUT_GOAL = Objective(kind="return", has_goal=False, failure_cost=0)


# From 0, action 0 leads to 1 and then to the sink 4. Action 1 leads to 2, and then to 3.
FORK = [[1, 2], [4, 4], [3, 3], [4, 4], [4, 4]]


@WIDTHS
@pytest.mark.parametrize(
    ("probability", "expected"), [(0.995, ([0], 0.995)), (0.98, ([1, 0], 1.0))]
)
def test_shortest_plan_within_tolerance_of_likeliest_is_selected(width, probability, expected):
    assert TabularDynamics(FORK, [0, probability, 0, 1, 0]).plan([0], horizon=4, width=width) == [
        expected
    ]


@WIDTHS
def test_terminations_are_absorbing(width):
    risky_path = TabularDynamics(FORK, [0, 0.6, 0, 1, 0], failure=[0, 0, 0.5, 0, 0])
    assert risky_path.plan([0], horizon=4, width=width) == [([0], 0.6)]
    two_goals = TabularDynamics(FORK, [0, 0.6, 0.5, 0.5, 0])
    assert two_goals.plan([0], horizon=4, width=width) == [([1, 0], 0.75)]


@WIDTHS
def test_plan_is_empty_at_goal_and_where_goal_is_unreachable(width):
    dynamics = TabularDynamics(FORK, [0, 0, 0, 1, 0], failure=[0, 0, 0, 0, 1])
    assert dynamics.plan([3, 1], horizon=3, width=width) == [([], 1.0), ([], 0.0)]


@WIDTHS
def test_plan_respects_action_masks(width):
    dynamics, options = TabularDynamics(FORK, [0, 1, 0, 1, 0]), {"horizon": 3, "width": width}
    assert dynamics.plan([0], np.array([[False, True]]), **options) == [([1, 0], 1.0)]
    assert dynamics.plan([0], np.array([[False, False]]), **options) == [([], 0.0)]
    assert dynamics.plan([0], excluded_actions=(0,), **options) == [([1, 1], 1.0)]
    dynamics.action_mask = np.array([[False, True]] * 5)
    assert dynamics.plan([0], **options) == [([1, 1], 1.0)]
    assert dynamics.plan([0], np.array([[True, True]]), **options) == [([1, 1], 1.0)]


def test_beam_finds_shortest_plan_among_many_actions():
    # Each of 60 actions adds 1 to 60. Three of the longest reach 180, and nothing shorter does.
    successors = [[min(n + 1 + a, 180) for a in range(60)] for n in range(181)]
    dynamics = TabularDynamics(successors, [0] * 180 + [1], value=np.arange(181) - 180)
    assert dynamics.plan([0], horizon=5, width=64) == [([59] * 3, 1.0)]


def test_beam_reaches_depth_that_exhaustive_search_refuses():
    line = TabularDynamics([[max(n - 1, 0), n, min(n + 1, 30)] for n in range(31)], [0] * 30 + [1])
    assert line.plan([0], horizon=40, width=2) == [([2] * 30, 1.0)]
    with pytest.raises(RewardSimError, match=r"plan\.horizon.*exceeds the limit"):
        line.plan([0], horizon=40)


def test_full_beam_drops_near_duplicates_before_new_state():
    class NoisyDynamics(TabularDynamics):
        """Actions 0 to 2 all lead to state 1, but each adds its own noise to the latent."""

        def step(self, latent, action):
            step, noise = super().step(latent, action), 0.2 * tf.one_hot(action + 4, 8)[:, None]
            return step._replace(next_latent=step.next_latent + noise)

    dynamics = NoisyDynamics(
        [[1, 1, 1, 2], [1] * 4, [3] * 4] + [[1] * 4] * 5, [0, 0, 0, 1, 0, 0, 0, 0]
    )
    assert dynamics.plan([0], horizon=2, width=2) == [([3, 0], 1.0)]


@WIDTHS
@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_search_matches_brute_force_and_rows_are_independent(width, seed):
    rng = np.random.default_rng(seed)
    termination = rng.choice(3, 8, p=[0.6, 0.2, 0.2])
    dynamics = TabularDynamics(
        rng.integers(8, size=(8, 3)),
        (termination == 1) * 0.9,
        (termination == 1) * 0.1 + (termination == 2),
    )
    plans = dynamics.plan(range(8), horizon=3, width=width)
    all_plans = [plan for length in range(4) for plan in itertools.product(range(3), repeat=length)]
    for state, (actions, probability) in enumerate(plans):
        best = max(
            all_plans,
            key=lambda plan, state=state: dynamics.compute_success_probability(state, plan),
        )
        assert probability == dynamics.compute_success_probability(state, best)
        assert len(actions) in (
            [len(best)] if dynamics.compute_success_probability(state, best) else [0, 3]
        )
        assert dynamics.compute_success_probability(state, actions) == probability
    assert dynamics.plan([5], horizon=3, width=width)[0][0] == plans[5][0]


def test_beam_of_width_one_needs_value_heuristic():
    """A binary tree of depth 4, with the goal at its last leaf."""
    successors = [[2 * n + 1, 2 * n + 2] if n < 15 else [n, n] for n in range(31)]
    steps_to_go = {0: 4, 2: 3, 6: 2, 14: 1}
    tree = TabularDynamics(
        successors, [0] * 30 + [1], value=[-steps_to_go.get(n, 99) for n in range(31)]
    )
    assert tree.plan([0], horizon=9, width=1) == [([1] * 4, 1.0)]
    assert tree.plan([0], horizon=2, width=1) == [([1, 1], 0.0)]
    tree.value[:] = 0
    assert tree.plan([0], horizon=9, width=1) == [([], 0.0)]


def test_shooting_finds_short_plan_and_respects_mask():
    dynamics = TabularDynamics(FORK, [0, 1, 0, 1, 0])
    options = {"horizon": 3, "pruning": Shooting(8)}
    assert dynamics.plan([0, 2], **options) == [([0], 1.0), ([0], 1.0)]
    assert dynamics.plan([0], np.array([[False, True]]), **options) == [([1, 0], 1.0)]


@WIDTHS
def test_return_objective_prefers_cheaper_path_but_not_early_failure(width):
    options = {"horizon": 4, "width": width, "objective": FOR_RETURN}
    rewards = [[-10, -1], [0, 0], [-1, -2], [0, 0], [0, 0]]
    assert TabularDynamics(FORK, [0, 1, 0, 1, 0], rewards=rewards).search([0], **options) == [
        ([1, 0], 1, -2)
    ]
    failing = TabularDynamics(FORK, [0, 0, 0, 1, 0], failure=[0, 1, 0, 0, 0], rewards=-5)
    assert failing.search([0], **options) == [([1, 0], 1, -10)]


@pytest.mark.parametrize(("detour_value", "expected"), [(-1, [1, 0]), (-50, [0])])
def test_value_bound_drops_nodes_far_below_best_plan(detour_value, expected):
    rewards, values = [[-10, -1], *[[-1, -1]] * 4], [0, 0, detour_value, 0, 0]
    dynamics = TabularDynamics(FORK, [0, 1, 0, 1, 0], rewards=rewards, value=values)
    plans = dynamics.plan([0], horizon=4, width=4, objective=FOR_RETURN, bounds_by_value=True)
    assert plans == [(expected, 1)]


def test_state_is_expanded_again_when_reached_with_higher_return():
    detour = TabularDynamics(
        [[1, 2], [3, 3], [1, 1], [3, 3]], [0, 0, 0, 1], rewards=[[-9, -1], *[[-1, -1]] * 3]
    )
    assert detour.search([0], horizon=5, width=4, objective=FOR_RETURN) == [([1, 0, 0], 1, -3)]


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_return_search_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    successors, rewards = rng.integers(6, size=(6, 3)), -rng.integers(1, 10, size=(6, 3))
    dynamics = TabularDynamics(successors, [0, 0, 0, 0, 0, 1], rewards=rewards)

    def compute_best_return(state, depth):
        if state == 5 or not depth:
            return 0 if state == 5 else -np.inf
        pairs = zip(rewards[state], successors[state], strict=True)
        return max(reward + compute_best_return(child, depth - 1) for reward, child in pairs)

    for width in (None, 16):
        plans = dynamics.search(range(5), horizon=3, width=width, objective=FOR_RETURN)
        for state, (_, probability, plan_return) in enumerate(plans):
            best_return = compute_best_return(state, 3)
            assert probability == float(best_return > -np.inf)
            assert best_return == -np.inf or plan_return == best_return


@WIDTHS
def test_plan_without_goal_maximizes_return_and_states_survival(width):
    """Staying in state 0 gives reward 1 and may fail. Leaving it gives reward 3, and fails."""
    dynamics = TabularDynamics(
        [[0, 1], [1, 1]], failure=[0.1, 1], rewards=[[1, 3], [0, 0]], value=[50, 0]
    )
    action_mask = np.array([[True, True]])
    options = {"horizon": 3, "width": width, "objective": WITHOUT_GOAL}
    assert dynamics.search([0], action_mask, **options) == [([0, 0, 0], 0.729, 2.71)]
    dynamics.value[0], dynamics.rewards[0, 0] = 0, -1
    assert dynamics.search([0], action_mask, **options) == [([1], 0, 3)]


@WIDTHS
def test_plan_without_goal_averages_value_estimates_over_depths(width):
    """Action 0 stays at value 10. Action 1 passes two states of value 5, and ends at value 14."""
    dynamics = TabularDynamics([[0, 1], [2, 2], [3, 3], [3, 3]], value=[10, 5, 5, 14])
    options = {"horizon": 3, "width": width, "objective": WITHOUT_GOAL}
    assert dynamics.plan([0], **options) == [([0, 0, 0], 1)]
    dynamics.value[3] = 25
    assert dynamics.plan([0], **options)[0][0][0] == 1


@WIDTHS
def test_rows_have_own_targets_and_trained_goal_terminates_path(width):
    ring = TabularDynamics([[(n + 1) % 6, (n - 1) % 6] for n in range(6)], [0, 1, 0, 0, 0, 0])
    plans = ring.plan([0] * 4, targets=[0, 1, 2, 5], horizon=5, width=width)
    assert plans == [([], 1.0), ([0], 1.0), ([1] * 4, 1.0), ([1], 1.0)]


def test_ambiguous_target_gives_nearest_state_with_low_probability():
    ring = TabularDynamics([[1], [2], [3], [0]])
    targets = Targets(tf.constant([[0, 0.6, 0.8, 0]]), radius=0.1)
    search = TreeSearch(objective=Objective(), pruning=Exhaustive(), num_actions=1, horizon=3)
    plans = search.plan(ring, ring.encode([0]), targets=targets)
    assert (plans.length[0], plans.probability[0].numpy()) == (2, pytest.approx(0.1, abs=1e-4))


def test_repeated_near_matches_do_not_accumulate_probability():
    ring = TabularDynamics([[1], [0], [2]])
    targets = Targets(tf.constant([[0, 0.75, (1 - 0.75**2) ** 0.5]]), radius=0.25)
    search = TreeSearch(objective=Objective(), pruning=Exhaustive(), num_actions=1, horizon=9)
    plans = search.plan(ring, ring.encode([0]), targets=targets)
    assert (plans.length[0], plans.probability[0].numpy()) == (1, pytest.approx(0.5, abs=1e-4))
