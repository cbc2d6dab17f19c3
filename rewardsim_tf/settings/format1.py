"""Reading the settings.yaml of a format-1 simulator run, which includes the old defaults."""

from collections.abc import Mapping
from typing import Any

from rewardsim_tf.settings.yaml_parser import Document

# The tunable defaults, by section. The section "" is the top level.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "": {"max_steps": 30_000, "lr": 2e-3, "clip_norm": 1.0, "round_steps": 250},
    "collect": {"steps": 500_000},
    "buffer": {"refresh": 4000, "capacity": 200_000, "megabytes": 512},
    "batch": {"windows": 8, "frames": 16, "unroll": 3},
    "model": {
        "latent": 64,
        "filters": [16, 32, 32],
        "kernels": [5, 3, 3],
        "strides": [4, 2],
        "mixer": 128,
        "head": 128,
        "value": 128,
    },
    "loss": {
        "goal": 1.0,
        "consistency": 0.3,
        "boost": 0.1,
        "contrast": 1.0,
        "negatives": ["episode"],
        "temperature": 0.07,
        "value": 0.005,
        "caution": 0.5,
        "reward": 1.0,
        "features": 1.0,
        "spread": 3.0,
        "noise": 0.4,
    },
    "plan": {"width": 128},
}
_THESIS_DEFAULTS: dict[str, dict[str, Any]] = {
    "": {"lr": 1e-4, "clip_norm": None, "round_steps": 10_000},
    "collect": {"steps": 10_000_000},
    "buffer": {"refresh": 10, "capacity": 500},
    "batch": {"windows": 16},
    "model": {
        "latent": 128,
        "filters": [32, 32, 32],
        "kernels": [5, 5, 5],
        "strides": [2, 2, 2],
        "mixer": 0,
        "head": 256,
        "value": 0,
    },
    "loss": {"consistency": 1.0, "boost": 0.0, "contrast": 0.0},
}


def find_format_1_defaults(values: Any) -> dict[str, Any]:
    """Return, by dotted name, those of the nested `values` that were defaults in format 1.

    The result is empty unless `values` are the complete settings of a format-1 run.
    """
    if not _is_format_1(values):
        return {}
    recipe = _THESIS_DEFAULTS if values.get("recipe") == "thesis" else {}
    return {
        f"{section}.{name}".removeprefix("."): default
        for section, defaults in _DEFAULTS.items()
        for name, default in (defaults | recipe.get(section, {})).items()
        if _get_section(values, section)[name] == default
    }


def migrate_settings(document: Document) -> Document:
    """Return format-1 settings without `loss.keep` and the old defaults, and others unchanged.

    The section `model` stays complete, because it describes the stored weights.
    """
    if not _is_format_1(document.value):
        return document
    dropped = {"loss.keep", *find_format_1_defaults(document.value)}
    values = {name: value for name, value in document.value.items() if name not in dropped}
    for section in _DEFAULTS.keys() - {"", "model"}:
        values[section] = {
            name: value
            for name, value in values[section].items()
            if f"{section}.{name}" not in dropped
        }
    return Document(values, document.locations)


def _get_section(values: Any, section: str) -> Mapping[str, Any]:
    members = values.get(section) if section and isinstance(values, dict) else values
    return members if isinstance(members, dict) else {}


def _is_format_1(values: Any) -> bool:
    # The file has no version, but only format 1 wrote `loss.keep` together with all other settings.
    return "keep" in _get_section(values, "loss") and all(
        defaults.keys() <= _get_section(values, section).keys()
        for section, defaults in _DEFAULTS.items()
    )
