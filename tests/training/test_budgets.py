"""How budgets end a run, and which changes to them continue it."""

from types import SimpleNamespace

import pytest

from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.loading import load_settings
from rewardsim_tf.training import stopping, time_budget
from rewardsim_tf.training.schedules import COOLDOWN_FRACTION


def make_state(budgets, **fields):
    state = TrainingState(last_step=0)
    stopping.apply_budgets(state, load_settings(None, budgets))
    return state.model_copy(update=fields)


@pytest.mark.parametrize(
    ("stored", "limiting_budget", "changes", "expected"),
    [
        ({"steps": 100}, None, {"steps": 101}, True),
        ({"steps": 100}, None, {"steps": None}, True),
        ({"steps": 100}, None, {"steps": 50}, False),
        ({"steps": 100}, None, {"max_steps": 10**6}, False),
        ({"steps": 100}, None, {"steps": 200, "minutes": 0.5}, False),
        ({}, None, {}, False),
        ({}, None, {"steps": 200}, True),
        ({}, None, {"max_steps": 10**6}, True),
        ({}, None, {"collect.steps": 10**6}, True),
        ({}, None, {"minutes": 5, "stop_at": 3}, False),
        ({"minutes": 1}, "minutes", {"minutes": 2}, True),
        ({"minutes": 1}, "minutes", {"minutes": None}, True),
        ({"minutes": 1}, "minutes", {"max_steps": 10**6}, False),
        ({"stop_at": -200}, "stop_at", {"stop_at": -100}, True),
        ({"stop_at": -200}, "stop_at", {"stop_at": -300, "steps": 500}, False),
    ],
)
def test_finished_run_continues_only_past_limiting_budget(
    stored, limiting_budget, changes, expected
):
    state = make_state(stored, step=100, seconds=58, finished=True, limiting_budget=limiting_budget)
    assert stopping.can_continue(state, load_settings(None, stored | changes)) == expected


@pytest.mark.parametrize(
    ("max_steps", "expected"),
    [(30_000, 2000), (20_000, 2000), (1800, 1800), (10, 1500), (40_000, 40_000)],
)
def test_only_raised_budget_cancels_cooldown(max_steps, expected):
    state = make_state({"max_steps": 30_000}, step=1500, last_step=2000)
    stopping.apply_budgets(state, load_settings(None, {"max_steps": max_steps}))
    assert state.last_step == expected


@pytest.mark.parametrize(("seconds_per_step", "expected_last_step"), [(1 / 64, 3072), (0.5, 100)])
def test_cooldown_ends_before_closing_reserve(monkeypatch, seconds_per_step, expected_last_step):
    # Of 60 s, tracing takes 6 s with the first 5 updates, and as much is reserved for the end.
    loop, budgets = SimpleNamespace(seconds_left=60.0), {"minutes": 1}
    monkeypatch.setattr(time_budget, "time", SimpleNamespace(monotonic=lambda: -loop.seconds_left))
    budget, state = time_budget.TimeBudget(loop, load_settings(None, budgets)), make_state(budgets)
    assert budget.get_prefill_timeout() == 20
    budget.start_updates()
    lowered_at = None
    while state.step < state.last_step:
        num_steps = min(5, state.last_step - state.step)
        loop.seconds_left -= num_steps * seconds_per_step if state.step else 6
        state.step += num_steps
        budget.record_updates(state)
        if state.step % 250 == 0:
            budget.fit_remaining_steps(state)
        lowered_at = lowered_at or (state.limiting_budget and state.step)
    assert state.last_step == pytest.approx(expected_last_step, abs=5)
    assert lowered_at <= (1 - COOLDOWN_FRACTION) * state.last_step
    assert loop.seconds_left == pytest.approx(6)


@pytest.mark.parametrize(("loss", "has_plateaued"), [(1.98, True), (1.5, False)])
def test_falling_loss_postpones_plateau_of_score(loss, has_plateaued):
    settings, state = load_settings(None, {"validation.plateau_steps": 500}), make_state({})
    for state.step, validation_loss in [(500, 2.0), (1000, loss)]:
        stopping.record_loss(state, validation_loss)
        stopping.record_score(state, settings, -10.0, 0.5)
    expected = int(1000 / (1 - COOLDOWN_FRACTION)) if has_plateaued else settings.max_steps
    assert state.last_step == expected
