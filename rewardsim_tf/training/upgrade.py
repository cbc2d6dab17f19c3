"""Rewriting a format-1 run as format 2, so that its training can continue."""

import logging

from rewardsim_tf.autoconfig.defaults import apply_decisions
from rewardsim_tf.autoconfig.resolution import Resolution, resolve_settings
from rewardsim_tf.models.building import compile_simulator
from rewardsim_tf.models.loading import load_initial_model
from rewardsim_tf.runs.checkpoint import save_checkpoint
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.training.sources import Prefill

log = logging.getLogger(__name__)


def upgrade_run(run: Run, settings: Settings, prefill: Prefill) -> None:
    """Rewrite `run`, whose lock the caller holds, with its weights, its step and a new optimizer.

    Args:
        settings: as requested.
        prefill: episodes of the task of `run`, from which the unset settings are resolved.
    """
    record, state = run.record(), run.progress()
    sample = [episode.observations for episode in prefill.episodes]
    stored_resolution = Resolution(record.decisions, record.grid_shape)
    decisions = resolve_settings(settings, record.task, sample, stored_resolution).decisions
    resolved = apply_decisions(settings, decisions)
    model = load_initial_model(run, record.task, resolved, sample, keep_auxiliary=True)
    compile_simulator(model)
    state.calibration = state.calibration.model_copy(update={"is_migrated": False})
    if settings.data.path:
        # The trainer counts the steps of the dataset again when it fills the buffer.
        state.environment_steps = 0
    # Each file is replaced atomically and is migrated on its own when read, so a kill between two
    # writes leaves a valid run. The order matters: a format-1 run.json is completed from the
    # format-1 checkpoint, and that checkpoint's budgets are read from the stored settings.
    fingerprint = record.fingerprint if settings.data.path else prefill.fingerprint
    run.save_record(record.model_copy(update={"decisions": decisions, "fingerprint": fingerprint}))
    save_checkpoint(run, model, state)
    run.save_settings(settings)
    log.info("Upgraded %s to format 2. The optimizer and the replay buffer start empty.", run.path)
