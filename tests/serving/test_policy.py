"""`Policy` and `Simulator`, over real planners on tabular dynamics that may be incorrect."""

import numpy as np
import pytest

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import Actions
from rewardsim_tf.core.visit_counter import VisitCounter
from rewardsim_tf.runtime.simulator import Simulator
from tests.tables import TabularBackend, TabularDynamics

# Action 0 leads from 0 directly to the goal 3, action 1 through 1 and 2, and action 2 fails.
SUCCESSORS = [[3, 1, 4], [1, 2, 4], [2, 3, 4], [3] * 3, [4] * 3]
GOAL, FAILURE = np.eye(5)[[3, 4]]


def make_backend(successors=SUCCESSORS, tables=None, **options):
    return TabularBackend(TabularDynamics(successors, GOAL, FAILURE, **tables or {}), **options)


def make_policy(backend, target=None, **options):
    return Simulator(backend, "table").policy(target, **options)


def run_episode(state, step):
    """Return the actions from `state` under the true dynamics `step`, and the search count."""
    backend, actions = make_backend(), []
    policy = make_policy(backend)
    while state < 3 and len(actions) < 20:
        actions.append(policy(state))
        state = step(state, actions[-1])
    return actions, backend.calls.count("plan_from")


def test_policy_searches_once_while_predictions_hold():
    assert run_episode(1, lambda state, action: SUCCESSORS[state][action]) == ([1, 1], 1)


def test_policy_searches_again_after_unexpected_observation():
    assert run_episode(1, lambda state, action: 0 if state else SUCCESSORS[0][action]) == (
        [1, 0],
        2,
    )


def test_policy_masks_cyclic_action():
    actions, _ = run_episode(
        0, lambda state, action: SUCCESSORS[state][action] if action else state
    )
    assert actions == [0, 0, 1, 1, 1]


def test_policy_backs_off_failed_searches():
    backend = make_backend(np.zeros((5, 60), int))
    policy = make_policy(backend)
    for _ in range(50):
        policy(0)
    assert backend.calls.count("plan_from") == len([1, 2, 4, 8, 16, 32, 48])


def test_policy_without_plan_avoids_failure_and_visited_states():
    # The goal is unreachable. Action 0 stays, action 1 cycles through 0, 1 and 2.
    policy = make_policy(make_backend([[0, 1, 4], [1, 2, 4], [2, 0, 4], [3] * 3, [4] * 3]))
    assert [policy(0), policy(1)] == [1, 1]
    assert 2 not in [policy(2) for _ in range(10)]


def test_stochastic_policy_repeats_best_action_without_searching():
    successors = [[[3, 0], [3, 4], [0, 0]]] * 5
    backend = make_backend(successors, {"probabilities": 0.5, "value": -2}, chance=True)
    policy = make_policy(backend)
    assert [policy(0) for _ in range(5)] == [0] * 5
    assert policy(0, [False, True, True]) == 2
    assert set(backend.calls) == {"encode", "outcomes"}


def test_lookahead_excludes_untried_actions_unless_no_other_is_allowed():
    actions = Actions(names=("a", "b", "c"), untried=(0,))
    policy = make_policy(make_backend(tables={"value": -2}, actions=actions, chance=True))
    assert [policy(0), policy(0, [True, False, False])] == [1, 0]


@pytest.mark.parametrize(("memory_size", "expected"), [(1, 2), (0, 0)])
def test_policy_with_target_uses_action_mask_and_memory(memory_size, expected):
    """State 1 is observed as 2, from which another action reaches the target 3."""
    dynamics = TabularDynamics([[3, 1, 4], [4, 3, 3], [3, 4, 4], [3] * 3, [4] * 3], 0, FAILURE)
    policy = make_policy(TabularBackend(dynamics, memory_size=memory_size), 3)
    assert policy(0, [False, True, True]) == 1
    assert policy(2, [True, False, True]) == expected


def test_policy_with_target_accepts_format_1_export():
    backend = make_backend(format=1)
    assert make_policy(backend, 2)(0) == 1
    assert "plan_to" in backend.calls
    assert "plan_from_to" not in backend.calls


def test_policy_without_search_calls_only_act():
    backend = make_backend(tables={"q_values": [1, 2, 3]})
    policy = make_policy(backend, search=False)
    assert [policy(0), policy(0, [True, True, False])] == [2, 1]
    assert set(backend.calls) == {"encode", "act"}
    with pytest.raises(RewardSimError, match="search=True"):
        make_policy(backend, 2, search=False)


@pytest.mark.parametrize("action_mask", [[False] * 3, [True] * 2])
def test_invalid_action_mask_is_refused(action_mask):
    with pytest.raises(RewardSimError, match="action_mask: expected 3 entries"):
        make_policy(make_backend())(0, action_mask)


def test_policy_discards_plan_when_model_version_changes():
    backend = make_backend()
    policy = make_policy(backend)
    assert policy(1) == 1
    backend.version, backend.dynamics.successors[2, :, 0] = 2, [3, 2, 4]
    assert policy(2) == 0


@pytest.mark.parametrize(
    ("numbering", "expected"), [({"start": -1}, 0), ({"codes": (0, 50, 90)}, 50)]
)
def test_actions_use_environment_numbering(numbering, expected):
    simulator = Simulator(
        make_backend(actions=Actions(names=("a", "b", "c"), **numbering)), "table"
    )
    plan, policy = simulator.plan(1), simulator.policy()
    assert (plan.actions, plan.names) == ([expected] * 2, ["b", "b"])
    assert [policy(1), policy(2)] == [expected] * 2


def test_plan_has_action_names_of_model_that_answered():
    class ReloadingBackend(TabularBackend):
        def call(self, signature, inputs):
            actions = Actions(names=("x", "y", "z"), start=5)
            self.description = make_backend(actions=actions).description
            return super().call(signature, inputs)

    plan = Simulator(ReloadingBackend(make_backend().dynamics), "table").plan(1)
    assert (plan.actions, plan.names) == ([6, 6], ["y", "y"])


def test_visit_counter_adds_visits_uses_and_self_loops():
    counter, states = VisitCounter(3, radius=0.1), np.eye(3, dtype=np.float32)
    for latent, action in [(states[0], 1), (states[1], 0), (5 * states[0] + 0.1, 1)]:
        counter.add_step(latent, action)
    assert counter.count_uses(states[0], 3).tolist() == [0, 2, 0]
    assert counter.count_visits(states[0], states).tolist() == [2 + 1, 1 + 2, 0]


@pytest.mark.parametrize(("other_probability", "expected"), [(0.1, [2, 0]), (0.4, [0, 0])])
def test_revisits_count_only_in_deterministic_state(other_probability, expected):
    counter, states = VisitCounter(3, radius=0.1), np.eye(3, dtype=np.float32)
    for _ in range(2):
        counter.add_step(states[0], 0)
    # Both outcomes of action 0 are the visited state. Those of action 1 differ.
    next_latents = states[[[0, 0], [0, 2]]]
    probabilities = np.array([[0.5, 0.5], [other_probability, 1 - other_probability]])
    assert counter.count_revisits(states[1], next_latents, probabilities).tolist() == expected


def test_visit_counter_drops_oldest_steps():
    counter, states = VisitCounter(2, radius=0.1), np.eye(2, dtype=np.float32)
    for state in [0] + [1] * 2000:
        counter.add_step(states[state], 0)
    assert counter.count_uses(states[0], 1) == [0]
    assert 100 < counter.count_uses(states[1], 1)[0] < 2000
