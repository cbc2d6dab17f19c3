"""Atari games with the standard frame skip and no-op starts, at full resolution and in color."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing

from rewardsim_tf.core.errors import RewardSimError, suggest_choice
from rewardsim_tf.core.imports import import_object
from rewardsim_tf.envs.digits import Split
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.envs.factory import ATARI_EXTRA_MESSAGE, Env, EnvFactory
from rewardsim_tf.settings.env import EnvSettings

_FRAME_SKIP, _MAX_FRAMES, _MAX_NOOPS = 4, 108_000, 30
_ID_PATTERN = re.compile(r"(?:ale_py:)?ALE/(.*?)(?:-v5)?", re.IGNORECASE)


def as_id(game: str) -> str:
    """Return the Gymnasium id of `game`, written as `Space Invaders`, `space_invaders` or an id."""
    if not (find_spec("ale_py") and find_spec("cv2")):
        raise RewardSimError(ATARI_EXTRA_MESSAGE)
    import_object("ale_py")
    matches = filter(None, map(_ID_PATTERN.fullmatch, gymnasium.registry))
    name_by_key = {match[1].casefold(): match[1] for match in matches}
    name = match[1] if (match := _ID_PATTERN.fullmatch(game.strip())) else game
    if (key := re.sub(r"[\W_]", "", name).casefold()) not in name_by_key:
        raise RewardSimError(f"There is no Atari game {name!r}. {suggest_choice(key, name_by_key)}")
    return f"ALE/{name_by_key[key]}-v5"


def is_game(env_id: str | None) -> bool:
    """Return whether `env_id` is in the `ALE/` namespace."""
    return bool(env_id and _ID_PATTERN.fullmatch(env_id))


def class_name(env_id: str) -> str:
    """Return the canonical short name of `env_id`: an Atari game, or the id without its module."""
    if is_game(env_id):
        return as_id(env_id).removeprefix("ALE/").removesuffix("-v5")
    return env_id.rpartition(":")[2]


def open_environment(
    settings: EnvSettings, source: EnvFactory | None = None, *, split: Split = "train"
) -> Environment:
    """Return `Environment(settings, source, split=split)`, preprocessed if it is an Atari game."""
    if source is not None or not is_game(settings.id):
        return Environment(settings, source, split=split)
    env_id = as_id(settings.id or "")

    def make_atari(**arguments: Any) -> Env:
        arguments = {"repeat_action_probability": 0.0, **arguments, "frameskip": 1}
        env = gymnasium.make(env_id, **arguments)
        shape: Sequence[int] = env.observation_space.shape or ()
        return AtariPreprocessing(
            env, _MAX_NOOPS, _FRAME_SKIP, (shape[1], shape[0]), grayscale_obs=False
        )

    max_steps = settings.max_episode_steps or _MAX_FRAMES // _FRAME_SKIP
    return Environment(settings.model_copy(update={"max_episode_steps": max_steps}), make_atari)


def lives(env: Environment) -> int:
    """Return the number of remaining lives in `env`, or 0 if it is not an Atari game."""
    ale = getattr(env.env.unwrapped, "ale", None)
    return int(ale.lives()) if ale else 0
