"""Validating the arguments of an API call, and converting them to `Settings`."""

import numbers
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rewardsim_tf.autoconfig.defaults import apply_decisions
from rewardsim_tf.core.errors import RewardSimError, format_value
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.settings.base import RunSettings
from rewardsim_tf.settings.env import DEFAULT_DIGITS, EnvSettings
from rewardsim_tf.settings.loading import flatten_settings, load_settings, load_settings_as
from rewardsim_tf.settings.simulator import Settings

PathLike = str | Path
Layer = Mapping[str, Any]
Overrides = Layer | None

MAX_EPISODES = 1_000_000
MAX_TIMEOUT_SECONDS = 86_400


def validate_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Return the argument `name` as an int. `value` must be integral and in the inclusive range."""
    upper_bound = sys.maxsize if maximum is None else maximum
    if _is_number(value) and minimum <= value <= upper_bound and value % 1 == 0:
        return int(value)
    bounds = f"of at least {minimum:,}" if maximum is None else f"from {minimum:,} to {maximum:,}"
    raise RewardSimError(f"{name} must be an integer {bounds}, got {format_value(value)}.")


def validate_timeout(timeout: Any) -> float:
    """Return `timeout` as a float. It must be above 0 and at most `MAX_TIMEOUT_SECONDS`."""
    if _is_number(timeout) and 0 < timeout <= MAX_TIMEOUT_SECONDS:
        return float(timeout)
    raise RewardSimError(
        f"timeout must be a number of seconds above 0 and at most {MAX_TIMEOUT_SECONDS:,}, "
        f"got {format_value(timeout)}."
    )


def make_settings_layer(
    env: Any, data: PathLike | None, digits: PathLike | None, **other_values: Any
) -> Layer:
    """Return, by dotted name, the settings that were passed as keyword arguments.

    Args:
        env, data, digits: the API arguments of those names.
        other_values: by setting name. None is omitted.
    """
    layer = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in {"data.path": data, "env.digits": digits, **other_values}.items()
        if value is not None
    }
    # An environment that is passed as an object has no id to store in the run.
    return layer if env is None else layer | {"env.id": env if isinstance(env, str) else None}


def load_training_settings(preset: PathLike | None, *layers: Layer, has_env: bool) -> Settings:
    """Return the settings of `train`, with absolute paths.

    With `init`, `model.*` is inherited from that run, and so is the task unless another is named.

    Args:
        preset: a preset name or a YAML file.
        layers: overrides, in increasing order of precedence.
        has_env: whether the caller passed an environment.
    """
    settings = load_settings(preset, *layers)
    if settings.init:
        stored = Run(settings.init).settings()
        _check_model_unchanged(settings, stored, Run(settings.init).record().decisions)
        has_task = has_env or settings.env.id or settings.data.path
        prefixes = ("model.",) if has_task else ("model.", "env.", "data.", "goal.")
        inherited = {
            name: value for name, value in flatten_settings(stored) if name.startswith(prefixes)
        }
        settings = load_settings(preset, *layers, base=inherited)
    if not (has_env or settings.env.id or settings.data.path):
        raise RewardSimError(
            "There is nothing to train on. Name a preset such as `rotation`, --env or --data."
        )
    return _resolve_paths(settings)


def load_evaluation_settings(run: Run, *layers: Layer) -> Settings:
    """Return the settings of `run`, with the `env.*` and `data.*` overrides of `layers`."""
    stored, requested = run.settings(), load_settings(None, *layers)
    if other_names := requested.model_fields_set - {"env", "data"}:
        raise RewardSimError(
            f"Only env.* and data.* can be set when evaluating, got {min(other_names)!r}."
        )
    inherited = dict(flatten_settings(stored))
    if "id" in requested.env.model_fields_set and requested.env.id != stored.env.id:
        # Arguments and wrappers are specific to the stored environment.
        inherited |= {"env.args": {}, "env.wrappers": []}
    return _resolve_paths(load_settings(None, *layers, base=inherited))


def get_default_run_directory(preset: PathLike | None, settings: Settings) -> Path:
    """Return `runs/<name>`, named after `preset`, the dataset or the environment of `settings`."""
    source = preset or settings.data.path
    name = Path(source).stem if source else (settings.env.id or "run").rpartition(":")[2]
    return make_run_path(name, settings.seed)


def make_run_path(name: str, seed: int) -> Path:
    """Return `runs/<name>`, sanitized as a directory name, with a suffix unless `seed` is 0."""
    suffix = f"-seed{seed}" if seed else ""
    return Path("runs") / (re.sub(r"[^\w.-]+", "-", name.lower()) + suffix)


def make_paths_absolute[Kind: RunSettings](
    settings: Kind, env: EnvSettings, paths: dict[str, str | None]
) -> Kind:
    """Return `settings` with absolute paths, so that a run works from any working directory.

    Args:
        settings: the settings of any kind of run.
        env: their `env` section, whose `digits` may be a path.
        paths: by dotted name, the values of the other settings that are paths.
    """
    if env.digits != DEFAULT_DIGITS and not env.digits.startswith("tfds:"):
        paths = paths | {"env.digits": env.digits}
    absolute_paths = {
        name: str(Path(path).expanduser().resolve()) for name, path in paths.items() if path
    }
    return load_settings_as(type(settings), None, dict(flatten_settings(settings)), absolute_paths)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _check_model_unchanged(requested: Settings, stored: Settings, decisions: Layer) -> None:
    """Reject an explicit `model.*` value that is neither the stored nor the resolved one."""
    resolved = apply_decisions(stored, decisions)
    for name in sorted(requested.model.model_fields_set):
        requested_value, actual_value = (
            getattr(requested.model, name),
            getattr(resolved.model, name),
        )
        if requested_value not in (actual_value, getattr(stored.model, name)):
            raise RewardSimError(
                f"model.{name} is {format_value(requested_value)}, but --init keeps the model of "
                f"{requested.init}, where it is {format_value(actual_value)}. Remove the setting, "
                "or train without --init."
            )


def _resolve_paths(settings: Settings) -> Settings:
    paths = {"init": settings.init, "data.path": settings.data.path}
    for name, feature in settings.features.items():
        paths |= {f"features.{name}.model": feature.model, f"features.{name}.vlae": feature.vlae}
    return make_paths_absolute(settings, settings.env, paths)
