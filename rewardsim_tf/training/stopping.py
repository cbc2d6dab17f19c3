"""When a run ends: its budgets, and a plateau of its validation score."""

import math

from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.training.schedules import COOLDOWN_FRACTION

_MIN_RELATIVE_GAIN = 0.05
_MIN_LOSS_GAIN = 0.05
_PLATEAU_FRACTION = 0.25


def get_budgets(settings: Settings) -> dict[str, float | None]:
    """Return, by name, the settings that a rerun may raise to continue a run."""
    return {
        "steps": settings.steps,
        "max_steps": settings.max_steps,
        "minutes": settings.minutes,
        "stop_at": settings.stop_at,
        "collect.steps": settings.collect.steps,
    }


def list_raised_budgets(state: TrainingState, settings: Settings) -> list[str]:
    """Return the names of the budgets that are higher in `settings` than in `state`.

    An unset budget is unlimited, but setting `steps` counts as a raise: it ends the plateau rule.
    """
    return [
        name
        for name, value in get_budgets(settings).items()
        if (
            (math.inf if value is None else value) > previous
            if (previous := state.budgets.get(name)) is not None
            else name == "steps" and value is not None
        )
    ]


def can_continue(state: TrainingState, settings: Settings) -> bool:
    """Return whether `settings` raise the budget that ended a run, and leave it steps and time."""
    raised = list_raised_budgets(state, settings)
    is_raised = state.limiting_budget in raised if state.limiting_budget else bool(raised)
    has_time = settings.minutes is None or 60 * settings.minutes > state.seconds
    return is_raised and has_time and (settings.steps or settings.max_steps) > state.step


def apply_budgets(state: TrainingState, settings: Settings) -> None:
    """Set the end of the run from `settings`. Only a raised budget cancels a cooldown."""
    last_step = max(settings.steps or settings.max_steps, state.step)
    if not state.budgets or list_raised_budgets(state, settings):
        state.last_step, state.limiting_budget = last_step, None
        state.finished, state.improved_at = False, state.step
    elif last_step < state.last_step:
        state.last_step, state.limiting_budget = last_step, None
    state.budgets = get_budgets(settings)


def is_cooling_down(state: TrainingState) -> bool:
    """Return whether the learning rate has begun its final decay."""
    return state.step >= state.last_step * (1 - COOLDOWN_FRACTION)


def is_improvement(score: float, previous: float | None, min_gain: float) -> bool:
    """Return whether `score` exceeds `previous` by `min_gain`, and by a fraction of its size."""
    return previous is None or score - previous > max(_MIN_RELATIVE_GAIN * abs(score), min_gain)


def record_loss(state: TrainingState, loss: float) -> None:
    """Count a clear fall of the validation loss as progress, which postpones a plateau."""
    if state.plateau_loss is None or is_improvement(-loss, -state.plateau_loss, _MIN_LOSS_GAIN):
        state.plateau_loss, state.improved_at = loss, state.step


def record_score(
    state: TrainingState, settings: Settings, score: float | None, min_gain: float
) -> None:
    """Begin the cooldown if the score has plateaued.

    Args:
        score: None if the model has learned nothing yet, which is never a plateau.
    """
    if score is not None and is_improvement(score, state.plateau_score, min_gain):
        state.plateau_score, state.improved_at = score, state.step
    plateau_steps = max(settings.validation.plateau_steps or 0, _PLATEAU_FRACTION * state.step)
    has_plateaued = (
        state.plateau_score is not None and state.step - state.improved_at >= plateau_steps
    )
    if settings.steps is None and has_plateaued and not is_cooling_down(state):
        state.last_step = int(state.step / (1 - COOLDOWN_FRACTION))


def fit_into_time(state: TrainingState, seconds_left: float, round_steps: int) -> None:
    """Begin the cooldown if, after one more round, it would not fit into `seconds_left`."""
    last_step = state.step + int(max(seconds_left, 0) / state.seconds_per_step)
    is_due = state.step + round_steps > last_step * (1 - COOLDOWN_FRACTION)
    if is_due and last_step < state.last_step:
        state.last_step, state.limiting_budget = last_step, "minutes"
