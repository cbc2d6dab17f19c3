"""The simulator as an `Algorithm` of the training loop: refresh the buffer, update, validate."""

import logging
from collections import Counter
from typing import Any

import keras

from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.directory import AnyRun
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.training import initialization, stopping
from rewardsim_tf.training.buffers import RunBuffers
from rewardsim_tf.training.calibration import calibrate_model, measure_step_distance
from rewardsim_tf.training.environment_source import EnvironmentSource
from rewardsim_tf.training.loop import Algorithm, Checkpoint, TrainingLoop
from rewardsim_tf.training.metrics import Metrics
from rewardsim_tf.training.policy_scorer import PolicyScorer
from rewardsim_tf.training.sources import EpisodeSource, Prefill
from rewardsim_tf.training.time_budget import TimeBudget
from rewardsim_tf.training.updater import Updater, WorkerSetup
from rewardsim_tf.training.validation import LossValidator, has_collapsed, sample_validation_batches

_NUM_VALIDATION_BATCHES, _NUM_CALIBRATION_BATCHES = 4, 12
_MIN_LOSS_GAIN = 0.01
_NUM_SCALING_VALUES = 100_000
_COLLAPSE_MESSAGE = (
    "Training collapsed: every observation has nearly the same latent. Start a new run with a "
    "lower lr or loss.consistency, and check that the observation changes."
)

log = logging.getLogger(__name__)


class SimulatorTrainer(Algorithm):
    """Trains `run` on the episodes of `source`.

    Args:
        settings: as requested. The model holds the resolved ones.
        updater: applies the updates, on one device or on many.
        loop: the loop that will run this trainer.
        encoder: a custom encoder or its factory, if it was passed in Python.
    """

    model: LatentSimulator
    progress: TrainingState

    def __init__(
        self,
        run: Run,
        settings: Settings,
        source: EpisodeSource,
        updater: Updater,
        loop: TrainingLoop,
        encoder: Any = None,
    ) -> None:
        self._run, self._settings, self._source = run, settings, source
        self._updater, self._encoder = updater, encoder
        self._time_budget = TimeBudget(loop, settings)
        self._prefill: Prefill | None = None
        self._scorer: PolicyScorer | None = None

    @property
    def total_steps(self) -> int:  # type: ignore[override]
        """The step at which training ends."""
        return self.progress.last_step

    def load_prefill(self) -> Prefill:
        """Return the first episodes, which are collected or read at the first call."""
        if self._prefill is None:
            timeout = self._time_budget.get_prefill_timeout()
            self._prefill = initialization.load_prefill(
                self._run, self._settings, self._source, timeout
            )
        return self._prefill

    def initialize(self) -> None:
        self.model = initialization.initialize_run(
            self._run, self._settings, self.load_prefill(), self._encoder
        )
        self.progress = TrainingState(last_step=0)
        self._prepare_training()

    def load_model(self, run: AnyRun) -> keras.Model:
        return initialization.load_for_training(self._run, self._settings)

    def set_state(self, checkpoint: Checkpoint) -> None:
        super().set_state(checkpoint)
        self._prepare_training()
        if self._scorer:
            self._scorer.load_members(checkpoint.members)

    def get_state(self) -> Checkpoint:
        self._updater.synchronize_model()
        self._buffers.save_episodes()
        members = self._scorer.get_members() if self._scorer else {}
        return Checkpoint(self.model, self.progress, members)

    def on_checkpoint_saved(self) -> None:
        self._buffers.remove_evicted_chunks()

    def get_counters(self) -> Metrics:
        return {
            "lr": float(self.model.optimizer.learning_rate),
            "environment_steps": self.progress.environment_steps,
            "validation_steps": self.progress.validation_steps,
        }

    def train_round(self, loop: TrainingLoop) -> Metrics:
        state, round_steps = self.progress, self._settings.round_steps
        if state.collected_at < state.validated_at:
            loop.phase = "collecting"
            self._refresh_buffer()
            loop.phase = "training"
        first_step, totals = state.step, Counter[str]()
        self._time_budget.start_updates()
        while steps := range(state.step, self.get_round_end(round_steps)):
            last_step = state.last_step
            for step, losses in self._updater.iterate_updates(state, steps):
                state.step = step
                totals.update(losses)
                self._time_budget.record_updates(state)
                loop.should_stop()
                # The schedule depends on `last_step`, so the remaining batches are sampled again.
                if state.last_step != last_step:
                    break
        self._updater.synchronize_model()
        return {name: total / (state.step - first_step) for name, total in totals.items()}

    def validate(self, loop: TrainingLoop) -> Metrics:
        state, settings = self.progress, self.model.settings
        metrics = dict(self._validator.compute_losses())
        step_distance = measure_step_distance(self.model, self._validator.batches[:2])
        state.calibration = state.calibration.model_copy(
            update={"mean_step_distance": step_distance}
        )
        is_due = state.step - state.scored_at >= settings.validation.interval
        # The outcome loss rises as outcomes separate, which would hide the progress of the others.
        loss = metrics["loss"] - (settings.loss.outcome or 0) * metrics.get("outcome", 0)
        stopping.record_loss(state, loss)
        if self._scorer is None:
            stopping.record_score(state, settings, -loss, _MIN_LOSS_GAIN)
        elif is_due and state.step < state.last_step:
            with self._time_budget.measure_scoring(state) as should_stop:
                metrics |= self._scorer.score_policy(should_stop)
        self._time_budget.fit_remaining_steps(state)
        return metrics

    def finish(self, loop: TrainingLoop) -> None:
        state, model, buffers = self.progress, self.model, [self._buffers.validation]
        if state.step < state.last_step:
            state.limiting_budget = "minutes"
        if self._scorer:
            should_stop = self._time_budget.make_final_stop_check(state)
            buffer = self._scorer.select_final_weights(loop, should_stop)
            buffers += [buffer] if buffer.num_frames else []
        count = _NUM_CALIBRATION_BATCHES // len(buffers)
        batches = [
            batch for buffer in buffers for batch in sample_validation_batches(model, buffer, count)
        ]
        state.calibration = calibrate_model(model, batches, self._buffers.train)
        log.info("Calibration: %s.", state.calibration)
        state.finished, state.best_score = True, None
        is_collapsed = has_collapsed(model, self._validator.batches, state.step)
        state.failure = _COLLAPSE_MESSAGE if is_collapsed else None

    def _prepare_training(self) -> None:
        model, state, source = self.model, self.progress, self._source
        stopping.apply_budgets(state, model.settings)
        self._buffers = RunBuffers(self._run, model, source, state, self.load_prefill)
        self._prefill = None
        batches = sample_validation_batches(
            model, self._buffers.validation, _NUM_VALIDATION_BATCHES
        )
        self._validator = LossValidator(model, batches)
        if isinstance(source, EnvironmentSource) and model.critic is not None:
            self._scorer = PolicyScorer(model, source, state)
        setup = WorkerSetup(self._run.record().fingerprint, self._time_budget.get_prefill_timeout())
        self._updater.attach_model(model, source, self._buffers.train, state, setup)
        self._time_budget.fit_remaining_steps(state)

    def _refresh_buffer(self) -> None:
        state, budget = self.progress, self._time_budget
        timeout = budget.get_collection_timeout(state)
        num_steps = self._updater.refresh_buffer(state, budget.make_stop_check(timeout), timeout)
        state.collected_at = state.validated_at
        # A better policy may go far beyond the range of the prefill.
        if num_steps and self._scorer and not stopping.is_cooling_down(state):
            for layer in self.model.get_standardize_layers():
                observations = self._buffers.train.sample_observations(_NUM_SCALING_VALUES)
                layer.adapt(observations[layer.leaf])
