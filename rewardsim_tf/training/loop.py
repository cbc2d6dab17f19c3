"""The training loop of every kind of run: resume, rounds, checkpoints, signals and time budget.

with TrainingLoop(run, checkpoint_seconds=60, minutes=5) as loop:
    loop.phase = "collecting"  # any setup, which the progress bar and the budget cover
    with run.hold_lock():
        loop.train(algorithm)
"""

import logging
import math
import time
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.runs.checkpoint import read_checkpoint, save_checkpoint
from rewardsim_tf.runs.directory import PROGRESS_MEMBER, AnyRun
from rewardsim_tf.training.interrupts import SignalGuard
from rewardsim_tf.training.metrics import Metrics, MetricsLog, ProgressDisplay, Status

MIN_OVERRUN_SECONDS, OVERRUN_FRACTION = 10.0, 0.1
"""`validate` and `finish` may run past the time budget by the greater of these two."""

_STANDARD_MEMBERS = ("metadata.json", "config.json", "model.weights.h5", PROGRESS_MEMBER)
_SCORE_NAMES = ("success", "return", "error", "loss")

log = logging.getLogger(__name__)


class TrainingError(RewardSimError):
    """Training diverged or collapsed, so the model is unusable."""


class DivergenceError(TrainingError):
    """A loss or a weight is NaN or infinite. The last checkpoint is unchanged."""


class Checkpoint(NamedTuple):
    """The contents of model.keras.

    Attributes:
        model: the compiled model, with its optimizer.
        progress: the run's `progress_type`. It needs the fields `step: int`, which the algorithm
            advances, and `validated_at: int` and `seconds: float`, which the loop sets.
        members: other archive members, by file name.
    """

    model: keras.Model
    progress: Any
    members: Mapping[str, bytes] = {}


class Algorithm(ABC):
    """What `TrainingLoop` trains.

    Attributes:
        model, progress: as in `Checkpoint`. `initialize` and `set_state` assign both.
        total_steps: the step at which training ends, or None if there is no step budget.
    """

    model: keras.Model
    progress: Any
    total_steps: int | None = None

    @abstractmethod
    def initialize(self) -> None:
        """Build the state of a new run. Its run.json must exist when this returns."""

    @abstractmethod
    def train_round(self, loop: TrainingLoop) -> Metrics:
        """Train until a validation is due or `loop.should_stop()`, and return mean metrics.

        A run may resume in mid-round, or between a round and its validation, so compute the end
        of the round from `progress.validated_at`, as `get_round_end` does.
        """

    @abstractmethod
    def validate(self, loop: TrainingLoop) -> Metrics:
        """Return validation metrics, from the data so far if `loop.should_stop()`.

        The progress bar shows the first of `success`, `return`, `error` and `loss` among them.
        """

    def get_state(self) -> Checkpoint:
        """Return the state to save. Files that it refers to must be on disk when this returns."""
        return Checkpoint(self.model, self.progress)

    def set_state(self, checkpoint: Checkpoint) -> None:
        """Restore the state from `checkpoint`, in place of `initialize`."""
        self.model, self.progress = checkpoint.model, checkpoint.progress

    def load_model(self, run: AnyRun) -> keras.Model:
        """Return the compiled model of the checkpoint of `run`."""
        return read_checkpoint(run, compiled=True)

    def is_finished(self) -> bool:
        """Return whether training is complete. The loop checks the time budget itself."""
        return self.total_steps is not None and self.progress.validated_at >= self.total_steps

    def get_round_end(self, round_steps: int) -> int:
        """Return the step of the next validation: a multiple of `round_steps`, or the last step."""
        round_end = (self.progress.validated_at // round_steps + 1) * round_steps
        return min(round_end, self.total_steps or round_end)

    def get_counters(self) -> Metrics:
        """Return values for the metrics row that take no prefix, such as `environment_steps`."""
        return {}

    def on_checkpoint_saved(self) -> None:  # noqa: B027
        """Delete files that only earlier checkpoints referred to."""

    def finish(self, loop: TrainingLoop) -> None:  # noqa: B027
        """Do the work between the last validation and the last checkpoint."""


class TrainingLoop:
    """A context that handles signals and shows progress, and in which `train` runs an algorithm.

    Args:
        run: the run directory. The caller holds its lock during `train`.
        checkpoint_seconds: the minimum time between periodic checkpoints.
        minutes: the time budget, summed over all invocations on `run`, or None.
        started_at: the `time.monotonic()` from which this invocation counts; by default, now.

    Attributes:
        phase: the activity that the progress bar names. An algorithm may assign it.
    """

    def __init__(
        self,
        run: AnyRun,
        *,
        checkpoint_seconds: float,
        minutes: float | None = None,
        started_at: float | None = None,
    ) -> None:
        self.phase = "preparing"
        self._run, self._checkpoint_seconds = run, checkpoint_seconds
        self._budget_seconds = self._deadline = 60 * minutes if minutes else math.inf
        self._saved_at = self._first_round_at = time.monotonic()
        self._started_at = self._saved_at if started_at is None else started_at
        self._saved_steps, self._is_suspended = (0, 0), False
        self._previous_seconds, self._first_step, self._score = 0.0, 0, ""
        self._algorithm: Algorithm | None = None
        self._signals, self._exit_stack = SignalGuard(), ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(self._signals)
        self._exit_stack.enter_context(ProgressDisplay(self.get_status))
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @property
    def elapsed_seconds(self) -> float:
        """The time spent on the run, including earlier invocations once `train` has resumed."""
        return self._previous_seconds + time.monotonic() - self._started_at

    @property
    def seconds_left(self) -> float:
        """The part of the time budget that is not spent. It may be negative or infinite."""
        return self._budget_seconds - self.elapsed_seconds

    def train(self, algorithm: Algorithm) -> None:
        """Resume or initialize `algorithm`, and train it until it finishes or the budget ends.

        Raises:
            Interrupted: at SIGINT or SIGTERM.
            DivergenceError: if a metric named `loss` or a weight is not finite.
        """
        log.info("Training on %s.", describe_device())
        self._resume_or_initialize(algorithm)
        metrics_log = MetricsLog(self._run)
        while not (algorithm.is_finished() or self._is_budget_spent(algorithm.progress)):
            self._set_phase("training", may_overrun=False)
            train_metrics = algorithm.train_round(self)
            step = algorithm.progress.step
            check_finite_loss(train_metrics.get("loss", 0.0), step)
            check_finite_weights(algorithm.model, step)
            self._set_phase("validating", may_overrun=True)
            validation_metrics = algorithm.validate(self)
            check_finite_loss(validation_metrics.get("loss", 0.0), step)
            metrics_log.add(step, train_metrics, validation_metrics, algorithm.get_counters())
            algorithm.progress.validated_at, algorithm.progress.seconds = step, self.elapsed_seconds
            self._score = _format_score(validation_metrics)
            if not algorithm.is_finished():
                self.should_stop()
        self._set_phase("finishing", may_overrun=True)
        algorithm.finish(self)
        self._save_checkpoint(algorithm)
        self.phase = "finished"
        self._signals.raise_if_signalled()

    def should_stop(self) -> bool:
        """Return whether the time budget is spent. Call it between updates and environment steps.

        The algorithm's state must be consistent at the call, because this writes a checkpoint when
        one is due. After a signal it writes one and raises `Interrupted`.
        """
        if (algorithm := self._algorithm) is not None:
            is_signalled = self._signals.signal_number is not None
            is_due = time.monotonic() - self._saved_at >= self._checkpoint_seconds
            has_advanced = _get_steps(algorithm.progress) != self._saved_steps
            if (is_signalled or (is_due and has_advanced)) and not self._is_suspended:
                self._save_checkpoint(algorithm)
            if is_signalled:
                self._signals.raise_if_signalled()
        return self.elapsed_seconds >= self._deadline

    @contextmanager
    def suspend_checkpoints(self) -> Iterator[None]:
        """Write a checkpoint, and then none in the block, whose state must not be resumed."""
        assert self._algorithm is not None
        self._save_checkpoint(self._algorithm)
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False

    def get_status(self) -> Status:
        """Return the phase, the step, the latest score and an estimate of the time left."""
        if self._algorithm is None:
            return Status(self.phase)
        step, total_steps = self._algorithm.progress.step, self._algorithm.total_steps
        seconds_left = self.seconds_left
        if total_steps and step > self._first_step:
            seconds_per_step = (time.monotonic() - self._first_round_at) / (step - self._first_step)
            seconds_left = min(seconds_left, (total_steps - step) * seconds_per_step)
        estimate = max(seconds_left, 0) if math.isfinite(seconds_left) else None
        return Status(self.phase, step, total_steps, estimate, self._score)

    def _resume_or_initialize(self, algorithm: Algorithm) -> None:
        run = self._run
        if run.model_file.exists():
            progress = run.progress()
            log.info("Resuming at step %s.", f"{progress.step:,}")
            self._previous_seconds = progress.seconds
            algorithm.set_state(Checkpoint(algorithm.load_model(run), progress, read_members(run)))
        else:
            algorithm.initialize()
            self._save_checkpoint(algorithm)
        self._saved_steps = _get_steps(algorithm.progress)
        run.drop_metrics_after(algorithm.progress.validated_at)
        self._saved_at = self._first_round_at = time.monotonic()
        self._algorithm, self._first_step = algorithm, algorithm.progress.step
        self._signals.checkpoint_step = algorithm.progress.step

    def _is_budget_spent(self, progress: Any) -> bool:
        """Return whether the time is spent, after a validation. Every run gets one round."""
        is_spent = progress.seconds >= self._budget_seconds
        return (
            is_spent and progress.validated_at == progress.step and self._run.metrics_file.exists()
        )

    def _set_phase(self, phase: str, *, may_overrun: bool) -> None:
        overrun = max(MIN_OVERRUN_SECONDS, OVERRUN_FRACTION * self._budget_seconds)
        self.phase, self._deadline = phase, self._budget_seconds + (overrun if may_overrun else 0)

    def _save_checkpoint(self, algorithm: Algorithm) -> None:
        with self._signals.suspend_timeout():
            algorithm.progress.seconds = self.elapsed_seconds
            checkpoint = algorithm.get_state()
            check_finite_weights(checkpoint.model, algorithm.progress.step)
            save_checkpoint(self._run, *checkpoint)
            self._signals.checkpoint_step = algorithm.progress.step
            algorithm.on_checkpoint_saved()
        self._saved_at, self._saved_steps = time.monotonic(), _get_steps(algorithm.progress)


def check_finite_loss(loss: float, step: int) -> None:
    """Raise `DivergenceError` if `loss`, measured at `step`, is NaN or infinite."""
    if not math.isfinite(loss):
        raise _make_divergence_error(f"the loss is {loss}", step)


def check_finite_weights(model: keras.Model, step: int) -> None:
    """Raise `DivergenceError` if a weight of `model` is NaN or infinite at `step`."""
    for weight in model.weights:
        if not np.isfinite(weight.numpy()).all():
            raise _make_divergence_error(f"the weight {weight.path} is not finite", step)


def describe_device() -> str:
    """Return the names of the GPUs that TensorFlow uses, or state that it uses the CPU."""
    names = [
        tf.config.experimental.get_device_details(device).get("device_name", device.name)
        for device in tf.config.get_visible_devices("GPU")
    ]
    return f"GPU: {', '.join(names)}" if names else "CPU: no GPU is visible to TensorFlow"


def _make_divergence_error(cause: str, step: int) -> DivergenceError:
    return DivergenceError(
        f"Training diverged: {cause} at step {step}. Start a new run with a lower lr."
    )


def _format_score(metrics: Metrics) -> str:
    return next((f"{name} {metrics[name]:.4g}" for name in _SCORE_NAMES if name in metrics), "")


def _get_steps(progress: Any) -> tuple[int, int]:
    return progress.step, progress.validated_at


def read_members(run: AnyRun) -> dict[str, bytes]:
    """Return the `Checkpoint.members` of the checkpoint of `run`."""
    with zipfile.ZipFile(run.model_file) as archive:
        names = [name for name in archive.namelist() if name not in _STANDARD_MEMBERS]
        return {name: archive.read(name) for name in names}
