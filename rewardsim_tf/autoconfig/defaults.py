"""The defaults that depend on the kind of observation. docs/settings.md prints this table."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from rewardsim_tf.core.spec import Leaf
from rewardsim_tf.settings.loading import flatten_settings, load_settings
from rewardsim_tf.settings.simulator import Settings

type ObservationKind = Literal["vector", "categorical", "image", "grid"]

KINDS: tuple[ObservationKind, ...] = ("vector", "categorical", "image", "grid")
DEFAULTS_BY_KIND: dict[str, tuple[Any, Any, Any, Any]] = {
    "lr": (1e-3, 2e-3, 2e-3, 2e-3),
    "buffer.fill": (500, 2500, 2500, 2500),
    "buffer.refresh": (250, 4000, 4000, 4000),
    "collect.num_envs": (1, 16, 16, 16),
    "collect.exploration": ([0.0, 0.02, 0.02, 0.1], *[[0.0, 0.03, 0.2, 1.0]] * 3),
    "collect.max_repeat": (100, 4, 4, 4),
    "collect.visit_cost": (0.0, 2.0, 2.0, 2.0),
    "batch.long_rollouts": (False, False, False, True),
    "batch.hard_fraction": (0.0, 0.0, 0.125, 0.25),
    "model.outcomes": (4, 4, 4, 2),
    "model.memory": (2, 2, 2, 1),
    "loss.consistency": (10.0, 5.0, 3.0, 3.0),
    "loss.consistency_warmup": (False, False, True, True),
    "loss.target_gradient": (0.1, 0.1, 0.1, 1.0),
    "loss.outcome": (0.1, 1.0, 1.0, 1.0),
    "loss.revive_outcomes": (False, True, True, False),
    "loss.outcome_temperature": (0.1, 0.05, 0.08, 0.08),
    "loss.readout_noise": (0.0, 1.0, 0.0, 0.0),
    "loss.separation": (0.0, 1.0, 1.0, 0.0),
    "loss.spread": (0.0, 3.0, 0.0, 0.0),
    "loss.contrast": (0.0, 1.0, 1.0, 1.0),
    "loss.negatives": (["episode"], ["episode", "random"], ["episode"], ["episode", "random"]),
    "loss.caution": (0.1, 0.1, 0.1, 0.1),
    "loss.noise": (0.0, 0.0, 0.0, 0.2),
    "validation.plateau_steps": (2500, 1500, 1000, 1500),
}
"""By setting, its value for each of `KINDS`."""


def classify_observation(leaves: Sequence[Leaf], is_grid: bool = False) -> ObservationKind:
    """Return `grid` for a grid latent, else the first of image, vector and categorical present."""
    if any(leaf.is_spatial for leaf in leaves):
        return "grid" if is_grid else "image"
    return "vector" if any(leaf.kind == "vector" for leaf in leaves) else "categorical"


def get_defaults(kind: ObservationKind) -> dict[str, Any]:
    """Return the column of `DEFAULTS_BY_KIND` for `kind`, by setting."""
    return {name: values[KINDS.index(kind)] for name, values in DEFAULTS_BY_KIND.items()}


def apply_decisions(settings: Settings, decisions: Mapping[str, Any]) -> Settings:
    """Return `settings` with `decisions`, by dotted name, in place of what is unset or `auto`."""
    values = dict(flatten_settings(settings))
    unset = {name: value for name, value in decisions.items() if values[name] in (None, "auto")}
    return load_settings(None, values, unset)


def apply_defaults(settings: Settings, kind: ObservationKind) -> Settings:
    """Return `settings` with the defaults of `kind` in place of what is unset."""
    return apply_decisions(settings, get_defaults(kind))
