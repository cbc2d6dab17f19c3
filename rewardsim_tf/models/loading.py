"""Loading the model of a simulator run, of either format."""

from collections.abc import Sequence

from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.core.task import Task
from rewardsim_tf.models.building import assemble_simulator
from rewardsim_tf.models.format1 import Format1Model, convert_auxiliary_heads, convert_parts
from rewardsim_tf.models.simulator import PART_NAMES, LatentSimulator
from rewardsim_tf.runs.checkpoint import read_checkpoint
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.settings.loading import flatten_settings, load_settings
from rewardsim_tf.settings.simulator import Settings


def load_model(run: Run, *, for_training: bool = False) -> LatentSimulator:
    """Return the model of `run`.

    Args:
        for_training: whether to restore its optimizer and its precision, instead of float32. A
            format-1 run needs `training.upgrade.upgrade_run` first.
    """
    model = read_checkpoint(run, compiled=for_training)
    if isinstance(model, Format1Model):
        record = run.record()
        model = LatentSimulator(
            **convert_parts(model, for_training=False),
            target_critic=None,
            auxiliary=convert_auxiliary_heads(model),
            observation_size=model.observation_size,
            task=record.task,
            settings=load_settings(None, dict(flatten_settings(run.settings())), record.decisions),
        )
    if not for_training:
        model.set_precision("float32")
    return model


def load_initial_model(
    run: Run,
    task: Task,
    settings: Settings,
    sample: Sequence[Arrays],
    *,
    keep_auxiliary: bool = False,
) -> LatentSimulator:
    """Return an uncompiled model that starts from the weights of `run`.

    Args:
        task, settings, sample: those of the coming training, as for `build_simulator`.
        keep_auxiliary: whether the stored auxiliary heads keep their weights. That requires the
            task and the loss settings of `run`.
    """
    stored = read_checkpoint(run)
    if isinstance(stored, Format1Model):
        parts, heads = convert_parts(stored, for_training=True), convert_auxiliary_heads(stored)
    else:
        parts = {name: getattr(stored, name) for name in PART_NAMES if name != "target_critic"}
        heads = stored.auxiliary
    model = assemble_simulator(parts, stored.observation_size, task, settings, sample)
    if keep_auxiliary:
        for name, head in heads.items():
            model.auxiliary[name].set_weights(head.get_weights())
    return model
