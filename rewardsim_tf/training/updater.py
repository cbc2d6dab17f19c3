"""Applying the model's `train_step` to the batches of a replay buffer, and its one-device form."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from rewardsim_tf.data.batch import Batch
from rewardsim_tf.data.replay_buffer import ReplayBuffer
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.training.experience import Experience
from rewardsim_tf.training.metrics import Metrics
from rewardsim_tf.training.sources import EpisodeSource, StopCheck

type Tensor = Any
type UpdateFunction = Callable[[tf.data.Iterator], dict[str, Tensor]]

_STEPS_PER_GROUP = 5


class WorkerSetup(NamedTuple):
    """What other workers need to fill their buffers.

    Attributes:
        fingerprint: that of the run.
        timeout: the seconds for which their prefill may collect.
    """

    fingerprint: str
    timeout: float


class Updater(Protocol):
    """Refreshes the replay buffers and updates the model, on one device or on many."""

    def attach_model(
        self,
        model: LatentSimulator,
        source: EpisodeSource,
        buffer: ReplayBuffer,
        state: TrainingState,
        setup: WorkerSetup,
    ) -> None:
        """Prepare to train `model` on `buffer`, and count other workers' prefills in `state`."""

    def refresh_buffer(self, state: TrainingState, should_stop: StopCheck, timeout: float) -> int:
        """Add one round's episodes, count them in `state`, and return this process's step count.

        Args:
            should_stop, timeout: end the collection of this process, and of the other workers.
        """

    def iterate_updates(self, state: TrainingState, steps: range) -> Iterator[tuple[int, Metrics]]:
        """Apply `steps` in groups, and yield the step after each group with its summed losses."""

    def synchronize_model(self) -> None:
        """Make the model's variables, and its optimizer's, those of the latest update."""


class LocalUpdater(Updater):
    """Updates the model itself, on one device."""

    def attach_model(
        self,
        model: LatentSimulator,
        source: EpisodeSource,
        buffer: ReplayBuffer,
        state: TrainingState,
        setup: WorkerSetup,
    ) -> None:
        self._experience = Experience(model, source, buffer, model.settings.seed)
        self._update = make_update_function(model)

    def refresh_buffer(self, state: TrainingState, should_stop: StopCheck, timeout: float) -> int:
        return self._experience.refresh_buffer(state, should_stop)

    def iterate_updates(self, state: TrainingState, steps: range) -> Iterator[tuple[int, Metrics]]:
        dataset = self._experience.make_dataset(steps, state.last_step, state.hard_positions)
        return iterate_update_groups(self._update, dataset, steps)

    def synchronize_model(self) -> None:
        pass


def iterate_update_groups(
    update: UpdateFunction, dataset: tf.data.Dataset, steps: range
) -> Iterator[tuple[int, Metrics]]:
    """Call `update` on `dataset` once for each of `steps`. Yields as `Updater.iterate_updates`."""
    batches = iter(dataset)
    for group in itertools.batched(steps, _STEPS_PER_GROUP, strict=False):
        totals: Counter[str] = Counter()
        for _ in group:
            totals.update({name: loss.numpy().item() for name, loss in update(batches).items()})
        yield group[-1] + 1, totals


def should_use_xla(model: LatentSimulator) -> bool:
    """Return `hardware.xla`, or by default whether there is a GPU. On a CPU it compiles slowly."""
    xla = model.settings.hardware.xla
    return bool(tf.config.get_visible_devices("GPU")) if xla is None else xla


def make_update_function(model: LatentSimulator) -> UpdateFunction:
    """Return a function that updates `model` on an iterator's next batch and returns the losses."""

    def apply_update(batch: Batch) -> dict[str, Tensor]:
        model.optimizer.learning_rate = batch.schedule.learning_rate
        return model.train_step(batch)

    if should_use_xla(model):
        apply_update = tf.function(apply_update, autograph=False, jit_compile=True)
    return tf.function(lambda batches: apply_update(next(batches)), autograph=False)
