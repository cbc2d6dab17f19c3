"""Merging presets, YAML files and dotted overrides into validated settings."""

import difflib
import io
import re
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML

from rewardsim_tf.core.errors import RewardSimError, format_value, suggest_choice, wrap_errors
from rewardsim_tf.settings.base import RunSettings, Section
from rewardsim_tf.settings.format1 import migrate_settings
from rewardsim_tf.settings.simulator import FeatureSettings, Settings
from rewardsim_tf.settings.yaml_parser import MAX_DEPTH, Document, KeyPath, Location, parse_document

MAX_FILE_BYTES = 1_000_000

_CONFIGS = resources.files("rewardsim_tf.configs")
_MAX_NAME_LENGTH = 100
_NUMBER_HINT = " Write numbers as 1500 or 0.25, without quotes, units or commas."


def list_presets(kind: type[RunSettings] = Settings) -> list[str]:
    """Return the sorted names of the presets of the settings class `kind`."""
    names = (entry.name for entry in (_CONFIGS / kind.PRESETS).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def load_settings(
    preset: str | Path | None = None,
    *overrides: Mapping[str, Any],
    base: Mapping[str, Any] | None = None,
) -> Settings:
    """Return a simulator's settings. See `load_settings_as`."""
    return load_settings_as(Settings, preset, *overrides, base=base)


def load_settings_as[Kind: RunSettings](
    kind: type[Kind],
    preset: str | Path | None,
    *overrides: Mapping[str, Any],
    base: Mapping[str, Any] | None = None,
    drop_removed: bool = False,
) -> Kind:
    """Merge the recipe, `base`, `preset` and `overrides`, in increasing order of precedence.

    Args:
        kind: the settings class.
        preset: the name of a preset, or the path of a YAML file.
        overrides: values by nested or dotted name.
        base: values by nested or dotted name.
        drop_removed: ignore the names in `kind.REMOVED_SETTINGS` instead of raising an error.
    """
    document = _read_preset(kind, preset) if preset else Document({})
    values = _merge_layers(base or {}, document.value, *overrides)
    if kind is Settings and values.get("recipe") == "thesis":
        recipe = parse_yaml((_CONFIGS / "recipes/thesis.yaml").read_bytes(), "the recipe")
        values = _merge_layers(recipe, values)

    def find_location(path: KeyPath) -> Location | None:
        return _find_location(document, _merge_layers(*overrides), path)

    for name, replacement in kind.REMOVED_SETTINGS.items():
        path = tuple(name.split("."))
        if _remove_path(values, path) and not drop_removed:
            location = find_location(path)
            prefix = f"{location.key}: " if location else ""
            raise RewardSimError(f"{prefix}Setting {name!r} was removed. {replacement}")
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        location = find_location(_get_error_path(details) or _find_named_path(document, details))
        is_key_error = details["type"] in ("extra_forbidden", "model_type")
        prefix = f"{location.key if is_key_error else location.value}: " if location else ""
        raise RewardSimError(prefix + _describe_error(kind, details)) from None


def parse_yaml(content: str | bytes, origin: str) -> Any:
    """Return the value of a YAML 1.2 document. `origin` names it in error messages."""
    return parse_document(content, origin).value


def to_yaml(settings: Section) -> str:
    """Serialize `settings`, with a document end marker that makes truncation detectable."""
    yaml, text = YAML(), io.StringIO()
    yaml.explicit_end = True
    yaml.dump(settings.model_dump(mode="json"), text)
    return text.getvalue()


def flatten_settings(section: Section, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every setting of `section` as (`prefix` + dotted name, value)."""
    for name, value in section:
        if isinstance(value, Section):
            yield from flatten_settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, section.model_dump(include={name})[name]


def _read_preset(kind: type[RunSettings], preset: str | Path) -> Document:
    name, preset_names = str(preset), list_presets(kind)
    if name.lower() in preset_names:
        content = (_CONFIGS / kind.PRESETS / f"{name.lower()}.yaml").read_bytes()
    else:
        with wrap_errors(f"Can't read the settings file {name}"):
            if not (path := Path(name).expanduser()).is_file():
                hint = suggest_choice(name, preset_names)
                raise RewardSimError(f"{name!r} is not a preset or a file. {hint}")
            if path.stat().st_size > MAX_FILE_BYTES:
                raise RewardSimError(
                    f"{name} exceeds the limit of {MAX_FILE_BYTES:,} bytes for a settings file. "
                    "Pass episodes as --data."
                )
            content = path.read_bytes()
    document = parse_document(content, name)
    if document.value is None:
        return Document({})
    if not isinstance(document.value, dict):
        raise RewardSimError(
            f"{document.locations[()].value}: expected `setting: value` lines, such as "
            f"`lr: 1e-3`, got {format_value(document.value)}."
        )
    return migrate_settings(document) if kind is Settings else document


def _merge_layers(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Return the layers as one nested dict. A later layer takes precedence."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if not isinstance(layer, Mapping):
            raise RewardSimError(
                f"settings must be a mapping from names to values, got {format_value(layer)}."
            )
        _merge_layer(merged, layer, ())
    return merged


def _merge_layer(target: dict[str, Any], layer: Mapping[str, Any], path: KeyPath) -> None:
    if len(path) > MAX_DEPTH:
        raise RewardSimError(f"Setting {path[0]!r} is nested over {MAX_DEPTH} levels deep.")
    for key, value in layer.items():
        name, _, remainder = str(key).partition(".")
        if remainder:
            value = {remainder: value}
        if path == ("env", "args") and not remainder:
            # An argument's value is opaque: it is replaced whole, and its keys are not split.
            target[name] = value
        elif isinstance(value, Mapping):
            if not isinstance(target.get(name), dict):
                target[name] = {}
            _merge_layer(target[name], value, (*path, name))
        elif value is not None or path or not isinstance(target.get(name), dict):
            target[name] = value


def _remove_path(values: dict[str, Any], path: KeyPath) -> bool:
    """Delete `path`, and any section that this empties. Return whether `values` contained it."""
    name, remainder = path[0], path[1:]
    if name not in values:
        return False
    if remainder and not (isinstance(values[name], dict) and _remove_path(values[name], remainder)):
        return False
    if not remainder or not values[name]:
        del values[name]
    return True


def _find_location(document: Document, overrides: Any, path: KeyPath) -> Location | None:
    """Return where `document` sets `path` or its closest parent, unless it is overridden."""
    for name in path:
        if name not in overrides:
            break
        overrides = overrides[name]
        if not isinstance(overrides, dict):
            return None
    else:
        return None
    prefixes = (path[:length] for length in range(len(path), 0, -1))
    return next(filter(None, map(document.locations.get, prefixes)), None)


def _get_error_path(details: ErrorDetails) -> KeyPath:
    return tuple(str(part) for part in details["loc"] if part != "[key]")


def _find_named_path(document: Document, details: ErrorDetails) -> KeyPath:
    """Return the first setting of `document` that the message of a cross-field error names."""
    paths = (tuple(word.split(".")) for word in re.findall(r"\w+(?:\.\w+)*", details["msg"]))
    return next((path for path in paths if path in document.locations), ())


def _describe_error(kind: type[RunSettings], details: ErrorDetails) -> str:
    path, value = _get_error_path(details), details["input"]
    message = details["msg"].removeprefix("Value error, ")
    if not path:
        return f"{message}."
    name = ".".join(path)[:_MAX_NAME_LENGTH]
    valid_names = [valid_name for valid_name, _ in flatten_settings(kind())]
    if kind is Settings and path[0] == "features" and len(path) > 1:
        valid_names = [f"features.{path[1]}.{field}" for field in FeatureSettings.model_fields]
    members = [valid_name for valid_name in valid_names if valid_name.startswith(f"{name}.")]
    if details["type"] == "extra_forbidden":
        if isinstance(value, dict) and value:
            name = f"{name}.{next(iter(value))}"[:_MAX_NAME_LENGTH]
        return f"Unknown setting {name!r}. {_suggest_setting(name, valid_names)}"
    if details["type"] == "model_type":
        return f"{name!r} is a group of settings, not one. Set one of: {', '.join(members)}."
    received = "" if members else f", got {format_value(value)}"
    is_text_for_number = details["type"] in ("int_type", "float_type") and isinstance(value, str)
    return f"Setting {name!r}: {message}{received}.{_NUMBER_HINT if is_text_for_number else ''}"


def _suggest_setting(name: str, valid_names: list[str]) -> str:
    last_part = name.lower().strip().rpartition(".")[2]
    matches = [valid for valid in valid_names if valid.rpartition(".")[2] == last_part]
    matches = matches or difflib.get_close_matches(name.lower(), valid_names, n=1)
    return f"Did you mean {matches[0]!r}?" if matches else "docs/settings.md lists all settings."
