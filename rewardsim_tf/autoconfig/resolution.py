"""`resolve_settings`: replacing every unset or `auto` setting, once, before training."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rewardsim_tf.autoconfig.defaults import classify_observation, get_defaults
from rewardsim_tf.autoconfig.grid_detection import choose_grid_shape
from rewardsim_tf.core.grid_shape import GridShape
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.core.task import Task
from rewardsim_tf.data.augmentation import ImageWarp
from rewardsim_tf.settings.loading import flatten_settings
from rewardsim_tf.settings.simulator import Settings

# Where frames are mostly new noise, a warp and a step change them equally.
_MAX_RELATIVE_WARP_CHANGE = 0.8
_SMALL_GRID_SPREAD = 90.0

log = logging.getLogger(__name__)


class Resolution(NamedTuple):
    """What was decided.

    Attributes:
        decisions: by dotted name, the value of each setting that was unset or `auto`.
        grid_shape: the cells of a grid latent, or None for a flat one.
    """

    decisions: dict[str, Any]
    grid_shape: GridShape | None


def resolve_settings(
    settings: Settings,
    task: Task,
    prefill: Sequence[Arrays],
    initial: Resolution | None = None,
) -> Resolution:
    """Decide the open settings from the spaces and the first episodes, and log the decisions.

    Args:
        prefill: the observations `[T + 1, ...]` of each episode, by leaf name.
        initial: the resolution of the run that `init` names, whose model is kept.
    """
    spec = task.spec
    grid_shape = initial.grid_shape if initial else choose_grid_shape(settings.model, spec, prefill)
    kind = classify_observation(spec.leaves, grid_shape is not None)
    has_images = any(leaf.kind == "image" for leaf in spec.leaves)
    has_critic = settings.model.value and not task.goal.is_goal_conditioned
    decisions = get_defaults(kind) | {
        "model.layout": "grid" if grid_shape else "flat",
        "collect.policy": "planner" if has_critic else "random",
        "batch.jitter": "never",
    }
    # The frames of a large grid share most cells, so only noise could make them orthogonal.
    if grid_shape and grid_shape.is_small:
        decisions["loss.spread"] = _SMALL_GRID_SPREAD
    if has_images and settings.batch.jitter == "auto":
        change = ImageWarp(spec, np.random.default_rng(0)).measure_relative_change(prefill)
        decisions["batch.jitter"] = "always" if change < _MAX_RELATIVE_WARP_CHANGE else "never"
    if settings.data.path:
        decisions |= {"buffer.refresh": 4000, "loss.caution": 0.0}
    if not task.objective.has_goal:
        # Without a goal, staying in a good state may be optimal.
        decisions["collect.visit_cost"] = 0.0
    if initial:
        decisions |= {k: v for k, v in initial.decisions.items() if k.startswith("model.")}
    values = dict(flatten_settings(settings))
    decisions = {name: value for name, value in decisions.items() if values[name] in (None, "auto")}
    shape = f" of {grid_shape.rows} by {grid_shape.columns} cells" if grid_shape else ""
    listing = ", ".join(f"{name}={value}" for name, value in sorted(decisions.items()))
    log.info("Observations are of the kind %s%s. Resolved: %s.", kind, shape, listing)
    return Resolution(decisions, grid_shape)
