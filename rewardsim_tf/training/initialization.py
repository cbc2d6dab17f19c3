"""The model that training starts from: a new one, that of `init`, or that of a checkpoint."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras

from rewardsim_tf.autoconfig.defaults import apply_decisions
from rewardsim_tf.autoconfig.resolution import Resolution, resolve_settings
from rewardsim_tf.core.calibration import Calibration
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.core.task import Task
from rewardsim_tf.models.building import assemble_simulator, build_simulator, compile_simulator
from rewardsim_tf.models.loading import load_initial_model, load_model
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.planning.factory import NUM_PARTICLES, make_tree_search
from rewardsim_tf.runs.simulator_run import Run, RunRecord
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.training.action_matching import match_actions, permute_actions
from rewardsim_tf.training.sources import EpisodeSource, Prefill

log = logging.getLogger(__name__)


def check_search_size(task: Task, settings: Settings) -> None:
    """Raise a RewardSimError if the search of the requested `settings` exceeds the node limit.

    A model that turns out stochastic searches with as many particles as fit. If `model.outcomes`
    requests a stochastic model, all of them must fit.
    """
    search = make_tree_search(task, settings.plan, Calibration(is_stochastic=False))
    if settings.plan.search == "exhaustive" and (settings.model.outcomes or 1) > 1:
        replace(search, num_particles=NUM_PARTICLES)


def load_prefill(run: Run, settings: Settings, source: EpisodeSource, timeout: float) -> Prefill:
    """Return the first episodes of `source`, for the task of `run` if it has a checkpoint.

    Args:
        timeout: as for `EpisodeSource.load_prefill`.
    """
    if run.model_file.exists():
        task = run.record().task
        return source.load_prefill(task.spec, timeout, task)
    model_spec = Run(settings.init).record().task.spec if settings.init else None
    prefill = source.load_prefill(model_spec, timeout)
    log.info("%s", prefill.task)
    check_search_size(prefill.task, settings)
    return prefill


def initialize_run(run: Run, settings: Settings, prefill: Prefill, encoder: Any) -> LatentSimulator:
    """Resolve `settings` from `prefill`, create `run`, and return its compiled model.

    Args:
        encoder: a custom encoder or its factory, or None.
    """
    task, sample = prefill.task, [episode.observations for episode in prefill.episodes]
    initial = Run(settings.init).record() if settings.init else None
    inherited = Resolution(initial.decisions, initial.grid_shape) if initial else None
    resolution = resolve_settings(settings, task, sample, inherited)
    resolved = apply_decisions(settings, resolution.decisions)
    if settings.init:
        model = _load_initial_model(Run(settings.init), task, resolved, sample)
    else:
        model = build_simulator(task, resolved, sample, resolution.grid_shape, encoder)
    record = RunRecord(task=task, fingerprint=prefill.fingerprint, **resolution._asdict())
    run.create(settings, record)
    return compile_simulator(model)


def load_for_training(run: Run, settings: Settings) -> LatentSimulator:
    """Return the compiled model of the checkpoint of `run`, with the budgets of `settings`."""
    model = load_model(run, for_training=True)
    model.settings = apply_decisions(settings, run.record().decisions)
    return model


def _load_initial_model(
    run: Run, task: Task, settings: Settings, sample: Sequence[Arrays]
) -> LatentSimulator:
    """Return the model of `run`, with its actions in the order of `task`."""
    stored = run.settings()
    is_ordered = bool(stored.env.id or not stored.data.path)
    indices = match_actions(
        run.record().task.spec.actions, task.spec.actions, is_ordered=is_ordered
    )
    keras.utils.set_random_seed(settings.seed)
    model = load_initial_model(run, task, settings, sample)
    if indices == sorted(indices):
        return model
    parts = permute_actions(model, indices)
    return assemble_simulator(parts, model.observation_size, task, settings, sample)
