"""Starting, resuming or continuing a simulator run: its checks, its source, and its training."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from rewardsim_tf.envs.environment import EnvFactory, Environment
from rewardsim_tf.models.loading import load_model
from rewardsim_tf.runs.checkpoint import save_checkpoint
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.settings.loading import flatten_settings, load_settings
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.training import stopping
from rewardsim_tf.training.cluster import Cluster
from rewardsim_tf.training.coordinator import Coordinator
from rewardsim_tf.training.dataset_source import DatasetSource
from rewardsim_tf.training.environment_source import EnvironmentSource
from rewardsim_tf.training.initialization import check_search_size
from rewardsim_tf.training.loop import DivergenceError, TrainingError, TrainingLoop, read_members
from rewardsim_tf.training.sources import EpisodeSource
from rewardsim_tf.training.trainer import SimulatorTrainer
from rewardsim_tf.training.updater import LocalUpdater, Updater
from rewardsim_tf.training.upgrade import upgrade_run
from rewardsim_tf.training.worker import Worker

__all__ = ["TrainingError", "run_worker", "train_run"]

log = logging.getLogger(__name__)


def train_run(
    run: Run,
    settings: Settings,
    factory: EnvFactory | None,
    encoder: Any,
    features: Mapping[str, Any],
    cluster: Cluster | None = None,
    started_at: float | None = None,
) -> None:
    """Train `run` to its end, on one device or as the chief of `cluster`.

    Args:
        settings: as requested.
        factory: an environment or its factory, in place of `env.id`.
        encoder, features: those that were passed in Python.
        started_at: the `time.monotonic()` from which `minutes` counts; by default, now.

    Raises:
        TrainingError: if the run diverges or collapses. It is then marked as unusable.
    """
    with ExitStack() as stack:
        loop = TrainingLoop(
            run,
            checkpoint_seconds=settings.checkpoint_seconds,
            minutes=settings.minutes,
            started_at=started_at,
        )
        stack.enter_context(loop)
        updater: Updater = stack.enter_context(Coordinator(cluster)) if cluster else LocalUpdater()
        run.check_compatible(settings)
        fingerprint = run.record().fingerprint if run.model_file.exists() else None
        worker = (0, cluster.size if cluster else 1)
        source = _open_source(stack, settings, factory, features, worker, fingerprint)
        trainer = SimulatorTrainer(run, settings, source, updater, loop, encoder)
        if not run.model_file.exists():
            # Before the directory is created, so that a refused task leaves nothing behind.
            trainer.load_prefill()
        stack.enter_context(run.hold_lock())
        # Again, because another process may have created a run in the meantime.
        run.check_compatible(settings)
        if not run.model_file.exists() or _check_rerun(run, settings, source):
            _store_settings(run, settings, trainer)
            try:
                loop.train(trainer)
            except DivergenceError as error:
                _mark_as_failed(run, str(error))
                raise
        if failure := run.progress().failure:
            raise TrainingError(failure)


def run_worker(
    cluster: Cluster, settings: Settings, factory: EnvFactory | None, features: Mapping[str, Any]
) -> None:
    """Train as a worker of `cluster` other than the chief. No run is read or written.

    Args:
        settings, factory, features: as for `train_run`.
    """
    with ExitStack() as stack:

        def open_source(seed: int, fingerprint: str) -> EpisodeSource:
            seeded, worker = (
                settings.model_copy(update={"seed": seed}),
                (cluster.index, cluster.size),
            )
            return _open_source(stack, seeded, factory, features, worker, fingerprint)

        Worker(cluster, open_source).serve_requests()


def _open_source(
    stack: ExitStack,
    settings: Settings,
    factory: EnvFactory | None,
    features: Mapping[str, Any],
    worker: tuple[int, int],
    stored_fingerprint: str | None,
) -> EpisodeSource:
    if not settings.data.path:
        return EnvironmentSource(settings, factory, features, stack, worker)
    declared_spaces = None
    if factory is not None or settings.env.id:
        with Environment(settings.env, factory) as env:
            declared_spaces = env.spaces
    return DatasetSource(settings, declared_spaces, features, worker, stored_fingerprint)


def _check_rerun(run: Run, settings: Settings, source: EpisodeSource) -> bool:
    """Return whether a rerun has training left to do. If it has none, store its `plan.*`."""
    record, state = run.record(), run.progress()
    check_search_size(record.task, settings)
    should_train = not state.finished or stopping.can_continue(state, settings)
    # Training reads an environment's episodes from the run, but a dataset's from its files.
    if should_train and isinstance(source, EnvironmentSource):
        source.check_leaves(record.task.spec)
    elif not source.has_fingerprint(record.fingerprint, record.task.spec):
        raise run.make_mismatch_error("it was trained on other episodes")
    if should_train:
        return True
    if settings.plan != run.settings().plan:
        # The stored budgets stay those that the model was trained with.
        run.save_settings(load_settings(None, dict(flatten_settings(settings)), state.budgets))
    if not state.failure:
        budget_name = state.limiting_budget or "steps"
        log.info(
            "%s is already trained, to step %s. To continue it, raise %s.",
            run.path,
            f"{state.step:,}",
            budget_name,
        )
    return False


def _store_settings(run: Run, settings: Settings, trainer: SimulatorTrainer) -> None:
    """Store the settings of a rerun that trains, and rewrite a format-1 run as format 2."""
    if not run.model_file.exists():
        return
    if run.progress().calibration.is_migrated:
        upgrade_run(run, settings, trainer.load_prefill())
    else:
        run.save_settings(settings)


def _mark_as_failed(run: Run, failure: str) -> None:
    """Store `failure` in the last checkpoint, unless that is the result of an earlier budget."""
    if run.model_file.exists() and not (state := run.progress()).finished:
        state.failure = failure
        save_checkpoint(run, load_model(run, for_training=True), state, read_members(run))
