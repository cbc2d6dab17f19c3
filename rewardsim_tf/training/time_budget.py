"""Dividing `minutes` among the prefill, collection, updates, scoring and the final calibration."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.training import stopping
from rewardsim_tf.training.loop import TrainingLoop
from rewardsim_tf.training.policy_scorer import FINAL_EPISODE_FACTOR
from rewardsim_tf.training.sources import StopCheck, make_timeout_check

MIN_PREFILL_SECONDS = 2.0
"""The prefill gets this long however small the budget is, because the task is inferred from it."""

_PREFILL_FRACTION, _COLLECTION_FRACTION, _MAX_FINAL_SCORING_FRACTION = 1 / 3, 0.5, 0.1
_MIN_MEASURED_STEPS = 15


class TimeBudget:
    """Measures the speed of a run in `loop`, and sets its end. Without `minutes` it limits nothing.

    The measurements are fields of the `TrainingState`, so that a rerun starts with them.
    """

    def __init__(self, loop: TrainingLoop, settings: Settings) -> None:
        self._loop, self._settings = loop, settings
        self._updates_started_at = 0.0
        self._origin: tuple[float, int] | None = None

    def get_prefill_timeout(self) -> float:
        """Return the seconds for which the prefill may collect training episodes."""
        return max(_PREFILL_FRACTION * self._loop.seconds_left, MIN_PREFILL_SECONDS)

    def get_collection_timeout(self, state: TrainingState) -> float:
        """Return the seconds for which one round may collect episodes, or score the policy."""
        return _COLLECTION_FRACTION * self._get_training_seconds(state)

    def make_stop_check(self, timeout: float) -> StopCheck:
        """Return a check that serves the loop's checkpoints and signals, with `timeout` seconds."""
        has_timed_out = make_timeout_check(timeout)
        return lambda: self._loop.should_stop() or has_timed_out()

    def make_final_stop_check(self, state: TrainingState) -> StopCheck:
        """Return a check that leaves time for the calibration."""
        return self.make_stop_check(self._loop.seconds_left - state.closing_seconds / 2)

    @contextmanager
    def measure_scoring(self, state: TrainingState) -> Iterator[StopCheck]:
        """Yield the check for one score of the policy, and record the duration of the block."""
        started_at = time.monotonic()
        yield self.make_stop_check(self.get_collection_timeout(state))
        state.scoring_seconds = time.monotonic() - started_at

    def start_updates(self) -> None:
        """Record that the updates of a round begin."""
        self._updates_started_at = time.monotonic()

    def record_updates(self, state: TrainingState) -> None:
        """Record that updates have reached `state.step`, and end the run if the time is spent."""
        if self._origin is None:
            self._origin = time.monotonic(), state.step
            # The first update traces the model's graph. The last validation and the calibration
            # also consist mostly of tracing, and take about as long.
            state.closing_seconds = self._origin[0] - self._updates_started_at
        if self._get_training_seconds(state) <= 0 and state.step < state.last_step:
            state.last_step, state.limiting_budget = state.step, "minutes"
        elif not state.seconds_per_step:
            # The budget may be shorter than the first round.
            self.fit_remaining_steps(state)

    def fit_remaining_steps(self, state: TrainingState) -> None:
        """Lower `state.last_step`, once it must be, so that the cooldown ends within the budget."""
        if self._origin and (num_steps := state.step - self._origin[1]) >= _MIN_MEASURED_STEPS:
            state.seconds_per_step = (time.monotonic() - self._origin[0]) / num_steps
        if self._settings.minutes and state.seconds_per_step:
            seconds_left = self._get_training_seconds(state)
            stopping.fit_into_time(state, seconds_left, self._settings.round_steps)

    def _get_training_seconds(self, state: TrainingState) -> float:
        """Return the time left, less that of the work after the last update."""
        final_scoring_seconds = min(
            (1 + 2 * FINAL_EPISODE_FACTOR) * state.scoring_seconds,
            _MAX_FINAL_SCORING_FRACTION * 60 * (self._settings.minutes or 0),
        )
        return self._loop.seconds_left - state.closing_seconds - final_scoring_seconds
