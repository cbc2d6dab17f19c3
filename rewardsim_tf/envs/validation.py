"""Validating what an environment returns against its spaces and the Gymnasium API.

These functions run at every step, so all that depends only on the space is precomputed.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rewardsim_tf.core.errors import RewardSimError, format_value
from rewardsim_tf.core.spec import Arrays, flatten_observation

_MAX_SPACE_TEXT_LENGTH = 120


class InvalidOutputError(RewardSimError):
    """An environment returned a value that its spaces or the Gymnasium API do not allow."""


class ObservationValidator:
    """Converts observations to arrays in the declared shapes and dtypes.

    A cast must be lossless for an integer dtype and finite for a floating-point dtype. The bounds
    of a categorical space are enforced. Those of a `Box` are not: many environments exceed them,
    and models take their scaling from the data.

    Args:
        space: the observation space.
        leaf_spaces: by leaf name, the subspaces to extract.
    """

    def __init__(self, space: spaces.Space[Any], leaf_spaces: Mapping[str, spaces.Space[Any]]):
        key_paths = flatten_observation(_build_key_paths(space, []))
        self._leaves = [
            _LeafValidator(name, key_paths[name], leaf_space)
            for name, leaf_space in leaf_spaces.items()
        ]
        self.observation_bytes = sum(
            math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in self._leaves
        )

    def validate_and_cast(self, observation: Any) -> Arrays:
        """Return a copy of every leaf of `observation`, as environments may reuse their arrays."""
        return {leaf.name: leaf.validate_and_cast(observation) for leaf in self._leaves}


def validate_reward(reward: Any) -> float:
    """Return `reward`, a finite number or an array of one, as a float."""
    try:
        value = reward if isinstance(reward, (float, int)) else np.asarray(reward).item()
        if math.isfinite(value):
            return float(value)
    except TypeError, ValueError, OverflowError:
        pass
    raise InvalidOutputError(f"reward must be one finite number, got {format_value(reward)}")


def validate_flag(name: str, flag: Any) -> bool:
    """Return `flag`, a boolean, 0, 1 or an array of one of those, as a bool."""
    if flag is False or flag is True:
        return flag
    array = np.asarray(flag)
    if array.size != 1 or (value := array.item()) not in (0, 1):
        raise InvalidOutputError(f"{name} must be one boolean, got {format_value(flag)}")
    return bool(value)


def validate_action_mask(mask: Any, action_count: int) -> np.ndarray:
    """Return a copy of `mask` as bool `[action_count]`."""
    array = np.asarray(mask)
    kind = array.dtype.kind
    # An additive mask of 0 and -inf would be inverted by a cast to bool.
    if array.size != action_count or not (kind in "bu" or (kind in "if" and array.min() >= 0)):
        raise InvalidOutputError(
            f"action_mask must hold {action_count} booleans, one for each action, "
            f"got {format_value(mask)}"
        )
    return array.astype(bool).reshape(action_count)


class _LeafValidator:
    def __init__(self, name: str, key_path: list[Any], space: spaces.Space[Any]) -> None:
        self.name, self.shape, self.dtype = name, space.shape or (), np.dtype(space.dtype)
        self._key_path, self._space = key_path, space
        self._is_float = self.dtype.kind == "f"
        self._bounds = _get_category_bounds(space)
        is_discrete = isinstance(space, spaces.Discrete) and self._bounds
        self._categories = range(self._bounds[0], self._bounds[1] + 1) if is_discrete else range(0)

    def validate_and_cast(self, value: Any) -> np.ndarray:
        try:
            for key in self._key_path:
                value = value[key]
        except LookupError, TypeError:
            raise self._make_error("is missing") from None
        if isinstance(value, (int, np.integer)) and int(value) in self._categories:
            return np.array(value, self.dtype)
        try:
            array = np.asarray(value)
        except ValueError:
            raise self._make_error(f"is {format_value(value)}, a ragged sequence") from None
        if array.shape != self.shape or array.dtype.kind not in "biuf":
            array = self._reshape(array, value)
        if self._bounds is not None:
            self._check_elements(array, (array >= self._bounds[0]) & (array <= self._bounds[1]))
        if array.dtype == self.dtype:
            result = array.copy()
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                result = array.astype(self.dtype)
            if not self._is_float:
                self._check_elements(array, result == array)
        if self._is_float:
            self._check_elements(array, np.isfinite(result))
        return result

    def _reshape(self, array: np.ndarray, value: Any) -> np.ndarray:
        """Add or remove axes of size 1. Any other difference from the space is an error."""
        if array.dtype.kind not in "biuf":
            raise self._make_error(f"is {format_value(value)}, which is not numeric")
        if array.squeeze().shape != tuple(size for size in self.shape if size != 1):
            raise self._make_error(f"has shape {array.shape} instead of {self.shape}")
        return array.reshape(self.shape)

    def _check_elements(self, array: np.ndarray, is_valid: np.ndarray) -> None:
        if np.count_nonzero(is_valid) != array.size:
            index = np.unravel_index(np.argmin(is_valid), self.shape)
            position = f" at index {list(map(int, index))}" if index else ""
            raise self._make_error(f"is {array[index]!s}{position}")

    def _make_error(self, problem: str) -> InvalidOutputError:
        space = " ".join(str(self._space).split())
        if len(space) > _MAX_SPACE_TEXT_LENGTH:
            space = f"{type(self._space).__name__}(shape={self.shape}, dtype={self.dtype})"
        finite = "finite values of " if self._is_float else ""
        return InvalidOutputError(f"{self.name} {problem}; expected {finite}the space {space}")


def _build_key_paths(space: spaces.Space[Any], path: list[Any]) -> Any:
    """Return the structure of `space` as nested dicts whose leaves are their own key paths."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return path
    items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return {key: _build_key_paths(subspace, [*path, key]) for key, subspace in items}


def _get_category_bounds(space: spaces.Space[Any]) -> Any:
    """Return the inclusive (minimum, maximum) of a categorical space, and None for any other."""
    if isinstance(space, spaces.Discrete):
        return int(space.start), int(space.start) + int(space.n) - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return (0, 1) if isinstance(space, spaces.MultiBinary) else None
