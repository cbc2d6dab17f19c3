"""VLAE training. Batch n depends only on the seed and n, so a resumed run is bit-identical."""

import logging
import zlib
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.models.adam import FusedAdam
from rewardsim_tf.training.loop import Algorithm, Checkpoint, TrainingLoop
from rewardsim_tf.training.metrics import Metrics
from rewardsim_tf.vlae.config import VlaeSettings
from rewardsim_tf.vlae.frames import load_frames
from rewardsim_tf.vlae.losses import LossEvaluator, average_losses, compute_losses
from rewardsim_tf.vlae.model import build_vlae
from rewardsim_tf.vlae.run import VlaeProgress, VlaeRecord, VlaeRun

_WARMUP_FRACTION, _INITIAL_LR_FRACTION = 0.02, 0.01
_MAX_GRADIENT_NORM = 100.0
_NUM_VALIDATION_FRAMES = 512

log = logging.getLogger(__name__)


def train_run(run: VlaeRun, settings: VlaeSettings) -> None:
    """Train `run` to `settings.steps`, from its checkpoint if it has one."""
    is_finished = run.model_file.exists() and run.progress().is_finished(settings)
    # The files in `images` may have changed, which only their fingerprint shows.
    if is_finished and not settings.images:
        log.info("%s is already trained.", run.path)
        return
    with TrainingLoop(run, checkpoint_seconds=settings.checkpoint_seconds) as loop:
        loop.phase = "loading frames"
        trainer = VlaeTrainer(run, settings)
        with run.hold_lock():
            run.check_compatible(settings)
            if run.model_file.exists() and run.record().fingerprint != trainer.record.fingerprint:
                raise run.make_mismatch_error("it was trained on other images")
            if is_finished:
                log.info("%s is already trained.", run.path)
            else:
                loop.train(trainer)


def make_learning_rate(settings: VlaeSettings) -> Any:
    """Return the constant or the Keras schedule that `lr`, `schedule` and `steps` define."""
    if settings.schedule == "constant":
        return settings.lr
    warmup_steps = int(settings.steps * _WARMUP_FRACTION)
    return keras.optimizers.schedules.CosineDecay(
        settings.lr * _INITIAL_LR_FRACTION,
        settings.steps - warmup_steps,
        warmup_target=settings.lr,
        warmup_steps=warmup_steps,
    )


class VlaeTrainer(Algorithm):
    """Loads the frames that `settings` names, and trains the VLAE of `run` on them."""

    progress: VlaeProgress

    def __init__(self, run: VlaeRun, settings: VlaeSettings) -> None:
        self._run, self._settings, self.total_steps = run, settings, settings.steps
        self._train_dataset = dataset = load_frames(settings, "train")
        self._validation_dataset = load_frames(settings, "test")
        self.record = VlaeRecord(
            classes=dataset.classes,
            channels=dataset.images.shape[3],
            frames=len(dataset),
            fingerprint=zlib.crc32(dataset.images.data) if settings.images else None,
        )
        self._train_step = tf.function(self._apply_update, autograph=False)

    def initialize(self) -> None:
        settings = self._settings
        keras.utils.set_random_seed(settings.seed)
        self.model = build_vlae(settings, len(self.record.classes), self.record.channels)
        self.model.compile(
            FusedAdam(make_learning_rate(settings), global_clipnorm=_MAX_GRADIENT_NORM)
        )
        self.model.optimizer.build(self.model.trainable_weights)
        self.progress, self._evaluator = VlaeProgress(), LossEvaluator(self.model, settings)
        self._run.create(settings, self.record)

    def set_state(self, checkpoint: Checkpoint) -> None:
        super().set_state(checkpoint)
        # The stored schedule reaches zero at the stored `steps`, which a rerun may have raised.
        self.model.optimizer.learning_rate = make_learning_rate(self._settings)
        self._evaluator = LossEvaluator(self.model, self._settings)
        self._run.save_settings(self._settings)

    def train_round(self, loop: TrainingLoop) -> Metrics:
        settings, progress, dataset = self._settings, self.progress, self._train_dataset
        round_end, batch_losses = self.get_round_end(settings.round_steps), []
        while progress.step < round_end and not loop.should_stop():
            rng = np.random.default_rng([settings.seed, RandomStream.BATCHES, progress.step])
            indices = rng.integers(len(dataset), size=settings.batch)
            batch = dataset.get_batch(indices, settings.stack)
            batch_losses.append(self._train_step(batch, rng.integers(2**31, size=2)))
            progress.step += 1
        return average_losses(batch_losses) if batch_losses else {}

    def validate(self, loop: TrainingLoop) -> Metrics:
        frame_count = len(self._validation_dataset)
        indices = np.arange(0, frame_count, max(frame_count // _NUM_VALIDATION_FRAMES, 1))
        return self._evaluator.evaluate(self._validation_dataset, indices)

    def _apply_update(self, batch: dict[str, Any], seed: Any) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            losses = compute_losses(self.model, batch, self._settings, seed)
        weights = self.model.trainable_weights
        self.model.optimizer.apply(tape.gradient(losses["loss"], weights), weights)
        return losses
