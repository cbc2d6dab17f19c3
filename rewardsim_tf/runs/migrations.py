"""Converting the JSON of a format-1 simulator run to format 2, in memory.

`settings.format1` converts its settings, and `models.format1` its model.
"""

from collections.abc import Mapping
from typing import Any

from rewardsim_tf.core.calibration import Calibration
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.simulator import Settings

# The policy of format 1 also avoided revisits, but no setting controlled that.
_VISIT_COST = 2.0


def migrate_record(
    record: Mapping[str, Any], model_config: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the contents of run.json in format 2.

    Args:
        record: its contents in format 1.
        model_config: the Keras config of the checkpoint, or None if there is none yet. Format 1
            chose the outcomes, the memory and the layout in training, and stored them only there.
    """
    objective = dict(record["task"]["objective"])
    objective["reward_scale"] = objective.pop("reward_unit")
    migrated = {**record, "format": 2, "task": {**record["task"], "objective": objective}}
    if model_config is None:
        return migrated
    decisions = {
        "model.layout": "grid" if model_config["lattice"] else "flat",
        "model.outcomes": model_config["outcomes"],
        "model.memory": model_config["recall"],
        "collect.visit_cost": _VISIT_COST if objective["has_goal"] else 0.0,
    }
    return migrated | {"decisions": decisions, "grid_shape": model_config["lattice"]}


def migrate_progress(progress: Mapping[str, Any], settings: Settings) -> TrainingState:
    """Return the state that a format-1 progress.json describes.

    Its buffers are empty, because format 1 stored no episodes.

    Args:
        progress: the contents of that file.
        settings: the stored settings, whose budgets `last_step` was computed for.
    """
    step = progress["step"]
    return TrainingState(
        step=step,
        last_step=progress["last_step"],
        validated_at=step,
        collected_at=step,
        improved_at=step,
        seconds=progress["seconds"],
        budgets={
            "steps": settings.steps,
            "max_steps": settings.max_steps,
            "minutes": settings.minutes,
            "stop_at": None,
            "collect.steps": settings.collect.steps,
        },
        environment_steps=progress["environment_steps"],
        calibration=Calibration(
            mean_step_distance=progress["stride"],
            is_stochastic=progress["chance"],
            is_migrated=True,
            uses_memory=True,
            step_reliability=1.0,
            horizon=progress["horizon"],
        ),
        finished=progress["finished"],
        failure=progress["failure"],
    )
