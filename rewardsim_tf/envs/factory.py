"""Constructing a Gymnasium environment from settings, and determining its episode limit."""

import importlib
import inspect
import logging
from annotationlib import Format
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator, parse_env_id
from pydantic import TypeAdapter, ValidationError

from rewardsim_tf.core.errors import RewardSimError, format_value, wrap_errors
from rewardsim_tf.core.imports import import_object
from rewardsim_tf.envs import DIGIT_GAME_ENTRY_POINT, MAZE_ENTRY_POINT
from rewardsim_tf.envs.digits import Split
from rewardsim_tf.settings.env import DEFAULT_DIGITS, MAX_EPISODE_STEPS, EnvSettings

Env = gymnasium.Env[Any, Any]
EnvFactory = Env | Callable[[], Env]

DEFAULT_EPISODE_STEPS = 500
ATARI_EXTRA_MESSAGE = "Atari needs an extra. Run: pip install 'rewardsim-tf[atari]'"

_ID_HINT = "Check its id and arguments; write module:Id if a module must be imported first."
_WRAPPER_HINT = (
    "A wrapper is called with the environment as its only argument. To pass others, name a "
    "function of your own as --wrapper module:function."
)
# Attributes by which an environment that truncates its own episodes declares the length.
_LIMIT_ATTRIBUTES = ("_max_episode_steps", "max_episode_steps", "max_steps")

log = logging.getLogger(__name__)


def make_env(settings: EnvSettings, source: EnvFactory | None, split: Split) -> Env:
    """Construct an environment and apply `settings.wrappers`.

    Args:
        settings: the id, arguments and wrappers.
        source: an instance, or a factory called with `settings.args`, that replaces `settings.id`.
        split: the images and start states, if the environment is a built-in game.
    """
    env: Any = source
    if source is None:
        env = _make_registered_env(settings, split)
    elif callable(source) and not isinstance(source, gymnasium.Env):
        name = getattr(source, "__name__", None) or format_value(source)
        with wrap_errors(f"Can't make the environment {name}", "Check env.args."):
            env = source(**_convert_boolean_arguments(source, settings.args))
    _check_env_type(env, "env")
    for wrapper in settings.wrappers:
        with wrap_errors(f"Can't apply the wrapper {wrapper}", _WRAPPER_HINT):
            env = import_object(wrapper)(env)
        _check_env_type(env, f"The result of the wrapper {wrapper}")
    return env


def get_episode_limit(env: Env, settings: EnvSettings) -> int:
    """Return the number of steps at which episodes of `env` are truncated.

    That is `settings.max_episode_steps`, else the registered limit, else the larger of
    `DEFAULT_EPISODE_STEPS` and a limit that `env` enforces itself. It is at most
    `MAX_EPISODE_STEPS`.
    """
    registered_limit = env.spec.max_episode_steps if env.spec else None
    limit = settings.max_episode_steps or registered_limit
    limit = limit or max([DEFAULT_EPISODE_STEPS, *_list_internal_limits(env)])
    if limit > MAX_EPISODE_STEPS:
        log.warning(
            "The environment's episode limit is %s steps. Episodes are truncated at the maximum "
            "of %s; --max-episode-steps sets a lower limit.",
            f"{limit:,}",
            f"{MAX_EPISODE_STEPS:,}",
        )
    return int(min(limit, MAX_EPISODE_STEPS))


def _list_internal_limits(env: Env) -> list[int]:
    limits = [
        env.get_wrapper_attr(name) for name in filter(env.has_wrapper_attr, _LIMIT_ATTRIBUTES)
    ]
    # The Arcade Learning Environment counts frames. `frameskip` is an integer or a range.
    arguments = env.spec.kwargs if env.spec else {}
    if frame_limit := arguments.get("max_num_frames_per_episode"):
        frame_skip = arguments.get("frameskip", 1)
        limits.append(frame_limit // (frame_skip if isinstance(frame_skip, int) else frame_skip[0]))
    return [limit for limit in limits if isinstance(limit, int)]


def _check_env_type(env: object, description: str) -> None:
    if not isinstance(env, gymnasium.Env):
        raise RewardSimError(
            f"{description} must be a single gymnasium.Env, got "
            f"{type(env).__module__}.{type(env).__name__}."
        )


def _make_registered_env(settings: EnvSettings, split: Split) -> Env:
    if settings.id is None:
        raise RewardSimError("No environment is named. Pass a preset, --env or --data.")
    with wrap_errors(f"Can't make the environment {settings.id}", _ID_HINT):
        arguments: dict[str, Any] = dict(settings.args)
        if (spec := _resolve_spec(settings.id)) and (creator := spec.entry_point):
            if creator == DIGIT_GAME_ENTRY_POINT and settings.digits != DEFAULT_DIGITS:
                arguments.setdefault("digits", settings.digits)
            if creator in (DIGIT_GAME_ENTRY_POINT, MAZE_ENTRY_POINT) and split == "test":
                arguments["split"] = split
            function = load_env_creator(creator) if isinstance(creator, str) else creator
            arguments = _convert_boolean_arguments(function, arguments)
        if settings.max_episode_steps:
            arguments["max_episode_steps"] = settings.max_episode_steps
        # `Environment` validates every step, whereas Gymnasium's checker warns about the first.
        arguments.setdefault("disable_env_checker", True)
        return gymnasium.make(settings.id, **arguments)


def _resolve_spec(env_id: str) -> EnvSpec | None:
    """Import the module that registers `env_id`, and return its spec if there is one."""
    module_name, _, registered_id = env_id.rpartition(":")
    if module_name:
        importlib.import_module(module_name)
    elif _find_registered_spec(registered_id) is None:
        # Gymnasium has no plugin loading, and importing the `atari` extra registers its ids.
        if find_spec("ale_py"):
            importlib.import_module("ale_py")
        elif parse_env_id(registered_id)[0] == "ALE":
            raise RewardSimError(ATARI_EXTRA_MESSAGE)
    return _find_registered_spec(registered_id)


def _find_registered_spec(env_id: str) -> EnvSpec | None:
    """Return the spec that `gymnasium.make` selects: the latest version, if `env_id` has none."""
    namespace, name, version = parse_env_id(env_id)
    specs = [
        spec
        for spec in gymnasium.registry.values()
        if (spec.namespace, spec.name) == (namespace, name) and version in (None, spec.version)
    ]
    return max(specs, key=lambda spec: spec.version or 0, default=None)


def _convert_boolean_arguments(
    function: Callable[..., Any], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Parse text passed to a boolean parameter: `no` is text in YAML 1.2, and truthy in Python."""
    converted = dict(arguments)
    text_names = [name for name, value in arguments.items() if isinstance(value, str)]
    try:
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    except ValueError:
        # A class from an extension module may have no signature.
        return converted
    for parameter in filter(None, map(parameters.get, text_names)):
        name, annotation = parameter.name, parameter.annotation
        has_boolean_default = isinstance(parameter.default, bool)
        if annotation == "bool" or (annotation is parameter.empty and has_boolean_default):
            try:
                converted[name] = TypeAdapter(bool).validate_python(arguments[name])
            except ValidationError:
                raise RewardSimError(
                    f"env.args.{name} must be true or false, got {format_value(arguments[name])}."
                ) from None
    return converted
