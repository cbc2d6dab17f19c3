"""A new model and its batches without a run, for the benchmarks that time updates."""

import math
from contextlib import ExitStack

import tensorflow as tf

from rewardsim_tf.autoconfig.defaults import apply_decisions
from rewardsim_tf.autoconfig.resolution import resolve_settings
from rewardsim_tf.models.building import build_simulator, compile_simulator
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.loading import load_settings
from rewardsim_tf.training.environment_source import EnvironmentSource
from rewardsim_tf.training.experience import Experience, add_episodes, make_replay_buffer


def prepare_training(preset: str) -> tuple[LatentSimulator, tf.data.Dataset]:
    """Return the compiled model of `preset`, and the first round's batches from its prefill."""
    settings = load_settings(preset)
    with ExitStack() as stack:
        source = EnvironmentSource(settings, None, {}, stack)
        prefill = source.load_prefill(None, math.inf)
    sample = [episode.observations for episode in prefill.episodes]
    resolution = resolve_settings(settings, prefill.task, sample, None)
    settings = apply_decisions(settings, resolution.decisions)
    model = build_simulator(prefill.task, settings, sample, resolution.grid_shape, None)
    model = compile_simulator(model)
    buffer, last_step = make_replay_buffer(model, settings.buffer), settings.max_steps
    add_episodes(buffer, prefill.episodes, TrainingState(last_step=last_step))
    experience = Experience(model, source, buffer, settings.seed)
    return model, experience.make_dataset(range(settings.round_steps), last_step, [])
