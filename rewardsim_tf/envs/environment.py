"""Stepping a Gymnasium environment with validation, and collecting its episodes."""

import copy
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError, convert_error, format_value, wrap_errors
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import Spaces
from rewardsim_tf.core.spec import Actions, Arrays, format_choices
from rewardsim_tf.envs.branching import step_copy
from rewardsim_tf.envs.digits import Split
from rewardsim_tf.envs.factory import Env, EnvFactory, get_episode_limit, make_env
from rewardsim_tf.envs.time_step import TimeStep, stack_time_steps
from rewardsim_tf.envs.validation import (
    InvalidOutputError,
    ObservationValidator,
    validate_action_mask,
    validate_flag,
    validate_reward,
)
from rewardsim_tf.envs.wrappers import get_discretization_hint
from rewardsim_tf.settings.env import EnvSettings
from rewardsim_tf.settings.simulator import FeatureSettings

__all__ = ["ActionSelector", "Env", "EnvFactory", "Environment", "TimeStep"]

ActionSelector = Callable[[Any, np.ndarray | None], int | None]
"""Maps an observation and its action mask to an action, or to None to end the episode."""

MAX_EPISODE_BYTES = 512_000_000
TARGET_KEY = "target_observation"

_FAILURE_HINT = "Fix the environment; `rewardsim-tf --traceback ...` shows the failing line."
_API_HINT = (
    "The Gymnasium API requires reset(*, seed, options) to return (observation, info), and "
    "step(action) to return (observation, reward, terminated, truncated, info). The old Gym API, "
    "whose step returns four values, is not supported."
)
# Matched in the message, because a wrapper may be the first to unpack the result.
_API_ERROR_PATTERN = re.compile(
    r"to unpack \(expected [25]\b|unpack non-iterable|keyword argument '(seed|options)'"
)

log = logging.getLogger(__name__)


class Environment:
    """A Gymnasium environment with discrete actions, validated outputs and an episode limit.

    Args:
        settings: the id, arguments, wrappers and episode limit.
        source: an instance or a factory that replaces `settings.id`.
        split: the images and start states, if the environment is a built-in game.

    Attributes:
        max_steps: the length at which episodes are truncated.
        observation: the latest observation, as the environment returned it.
        target: the `target_observation` of the current episode, or None.
        records_alternatives: whether `step` also takes another action in a copy of the environment.
    """

    def __init__(
        self, settings: EnvSettings, source: EnvFactory | None = None, *, split: Split = "train"
    ) -> None:
        self._owns_env = not isinstance(source, gymnasium.Env)
        self.env = env = make_env(settings, source, split)
        self.name = settings.id or type(env.unwrapped).__name__
        with wrap_errors(f"Can't read the spaces of {self.name}", _FAILURE_HINT):
            self.max_steps = get_episode_limit(env, settings)
            if not isinstance(env.action_space, spaces.Discrete):
                raise RewardSimError(
                    f"{self.name} has the action space {format_value(env.action_space)}, and only "
                    f"Discrete is supported. {get_discretization_hint(env.action_space)}"
                )
            action_names = getattr(env.unwrapped, "action_names", None)
            self.spaces = Spaces.from_gymnasium(
                env.observation_space, env.action_space, action_names
            )
        assert self.spaces.actions is not None
        self._env_actions = self.spaces.actions
        self._set_actions(self._env_actions, list(range(self._env_actions.size)))
        self.observation: Any = None
        self.target: Any = None
        self.records_alternatives = False
        self._validator = ObservationValidator(env.observation_space, self.spaces.leaves)
        self._info_keys: Mapping[str, str] = {}
        self._mask_method: Callable[[], Any] | None = None
        self._seed = self._step_count = 0
        self._has_warned_of_size = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._owns_env:
            with wrap_errors(f"{self.name} failed in close()", _FAILURE_HINT):
                self.env.close()

    def record_features(self, features: Mapping[str, FeatureSettings]) -> None:
        """Record in later time steps the `features` whose source is a key of `info`."""
        self._info_keys = {name: feature.info for name, feature in features.items() if feature.info}

    def remap_actions(self, actions: Actions) -> None:
        """Use the numbering of a model's `actions`, matched by name or else by number."""
        env_actions = self._env_actions
        model_names = [name.casefold() for name in actions.names]
        env_names = [name.casefold() for name in env_actions.names]
        if not set(model_names) <= set(env_names):
            env_names = list(map(str, env_actions.values))
        if not set(model_names) <= set(env_names):
            raise RewardSimError(
                f"The model's actions ({', '.join(actions.names[:12])}) are not among those of "
                f"{self.name} ({', '.join(env_actions.names[:12])}). Use the environment it was "
                "trained for, with an `action_names` attribute if the dataset names its actions."
            )
        self._set_actions(actions, [env_names.index(name) for name in model_names])

    def get_env_action_index(self, action: int) -> int:
        """Return the environment's zero-based index of `action`, numbered as in `self.actions`."""
        if (env_index := self._env_index_by_action.get(int(action))) is None:
            values = self._action_values
            expected = f"from {values[0]} to {values[-1]}"
            if self.actions.codes:
                expected = f"one of {format_choices(values)}"
            raise RewardSimError(f"action must be {expected}, got {action}.")
        return env_index

    def sample_action(self, rng: np.random.Generator, mask: np.ndarray | None) -> int | None:
        """Sample uniformly among the actions that `mask` `[num_actions]` allows; None if none."""
        if mask is None:
            return self._action_values[int(rng.random() * len(self._action_values))]
        allowed_indices = mask.nonzero()[0]
        if not len(allowed_indices):
            return None
        return self._action_values[int(allowed_indices[rng.integers(len(allowed_indices))])]

    def reset(self, seed: int) -> TimeStep:
        """Start an episode with `seed`. Any failure of the environment is a RewardSimError."""
        self._seed, self._step_count = seed, 0
        try:
            self.observation, info = self.env.reset(seed=seed)
            if self.env.has_wrapper_attr("action_masks"):
                self._mask_method = self.env.get_wrapper_attr("action_masks")
            self._time_step = self._build_time_step(info)
        except Exception as error:
            raise _convert_env_error(error, f"{self.name}, reset(seed={seed})") from error
        self.target = info.get(TARGET_KEY)
        return self._time_step

    def step(self, action: int) -> TimeStep:
        """Take `action`, numbered as in `self.actions`, and truncate at `self.max_steps`.

        Any failure of the environment is a RewardSimError.
        """
        env_action = self._env_actions.start + self.get_env_action_index(action)
        try:
            alternative = self._step_alternative(action) if self.records_alternatives else {}
            self.observation, reward, terminated, truncated, info = self.env.step(env_action)
            self._time_step = self._build_time_step(
                info,
                action,
                validate_reward(reward),
                validate_flag("terminated", terminated),
                validate_flag("truncated", truncated) or self._step_count + 1 >= self.max_steps,
                alternative,
            )
        except Exception as error:
            context = f"{self.name}, step {self._step_count + 1} after reset(seed={self._seed})"
            raise _convert_env_error(error, context) from error
        self._step_count += 1
        return self._time_step

    def build_episode(self, time_steps: list[TimeStep], origin: str) -> Episode:
        """Stack the results of `reset` and the following `step` calls; `origin` names them."""
        with wrap_errors(f"Can't stack {origin}", _FAILURE_HINT):
            return stack_time_steps(time_steps, self.target is not None, origin)

    def iterate_time_steps(
        self,
        seed: int,
        stream: RandomStream,
        episode_index: int,
        select_action: ActionSelector | None = None,
        *,
        max_steps: int | None = None,
    ) -> Iterator[TimeStep]:
        """Lazily yield the time steps of one episode, starting with that of `reset`.

        Args:
            seed, stream, episode_index: together they seed the episode and its random actions.
            select_action: the policy, by default uniform. Its exceptions propagate unchanged.
            max_steps: a limit in addition to `self.max_steps`.
        """
        rng = np.random.default_rng([seed, stream, episode_index])
        yield (time_step := self.reset(int(rng.integers(2**31))))
        for _ in range(max_steps or self.max_steps):
            if select_action:
                action = select_action(self.observation, time_step.mask)
            else:
                action = self.sample_action(rng, time_step.mask)
            if action is None:
                return
            yield (time_step := self.step(action))
            if time_step.terminated or time_step.truncated:
                return

    def collect_episode(
        self,
        seed: int,
        stream: RandomStream,
        episode_index: int,
        select_action: ActionSelector | None = None,
        *,
        max_steps: int | None = None,
        until: Callable[[float, bool], bool] | None = None,
    ) -> Episode:
        """Return one episode, truncated if its observations exceed `MAX_EPISODE_BYTES`.

        Args:
            seed, stream, episode_index, select_action, max_steps: as for `iterate_time_steps`.
            until: maps a step's reward and `is_success` to whether the episode stops there.
        """
        max_length = max(MAX_EPISODE_BYTES // max(self._validator.observation_bytes, 1), 1)
        time_steps: list[TimeStep] = []
        for time_step in self.iterate_time_steps(
            seed, stream, episode_index, select_action, max_steps=max_steps
        ):
            if len(time_steps) > max_length:
                self._warn_of_size(max_length)
                break
            time_steps.append(time_step)
            if until and len(time_steps) > 1 and until(time_step.reward, bool(time_step.success)):
                break
        return self.build_episode(time_steps, f"{self.name}, episode {episode_index}")

    def episodes(self, seed: int, stream: RandomStream, first_index: int = 0) -> Iterator[Episode]:
        """Yield the random policy's episodes from `first_index` on, indefinitely."""
        for episode_index in itertools.count(first_index):
            yield self.collect_episode(seed, stream, episode_index)

    def _set_actions(self, actions: Actions, env_indices: list[int]) -> None:
        self.actions, self._action_values, self._env_indices = actions, actions.values, env_indices
        self._env_index_by_action = dict(zip(actions.values, env_indices, strict=True))

    def _build_time_step(self, info: Any, *transition: Any) -> TimeStep:
        if not isinstance(info, (dict, Mapping)):
            raise InvalidOutputError(f"info must be a dict, got {format_value(info)}. {_API_HINT}")
        leaves = self._validator.validate_and_cast(self.observation)
        features = {name: copy.copy(info.get(key)) for name, key in self._info_keys.items()}
        if (success := info.get("is_success")) is not None:
            success = validate_flag("is_success", success)
        return TimeStep(leaves, self._read_mask(info), features, success, *transition)

    def _read_mask(self, info: Mapping[str, Any]) -> np.ndarray | None:
        mask = info.get("action_mask")
        if mask is None and isinstance(self.observation, Mapping):
            mask = self.observation.get("action_mask")
        if mask is None and self._mask_method is not None:
            mask = self._mask_method()
        if mask is None:
            return None
        mask = validate_action_mask(mask, self._env_actions.size)
        return mask if self.actions is self._env_actions else mask[self._env_indices]

    def _step_alternative(self, action: int) -> Arrays:
        """Take another allowed action in a copy of the environment; `action` if there is none."""
        mask = self._time_step.mask
        mask = np.ones(self.actions.size, bool) if mask is None else mask.copy()
        mask[self._action_values.index(action)] = False
        rng = np.random.default_rng([self._seed, self._step_count])
        alternative = self.sample_action(rng, mask)
        index = self.get_env_action_index(action if alternative is None else alternative)
        observation = step_copy(self.env, self._env_actions.start + index)
        return self._validator.validate_and_cast(observation)

    def _warn_of_size(self, max_length: int) -> None:
        if not self._has_warned_of_size:
            self._has_warned_of_size = True
            log.warning(
                "Episodes of %s are truncated at %s steps, the limit of %s MB of observations.",
                self.name,
                f"{max_length:,}",
                MAX_EPISODE_BYTES // 1_000_000,
            )


def _convert_env_error(error: Exception, context: str) -> RewardSimError:
    if isinstance(error, RewardSimError):
        return RewardSimError(f"{context}: {str(error).removesuffix('.')}.")
    hint = _API_HINT if _API_ERROR_PATTERN.search(str(error)) else _FAILURE_HINT
    return convert_error(error, context, hint)
