"""Wrappers whose only argument is the environment, so that `--wrapper` can name them."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from PIL import Image

from rewardsim_tf.core.errors import RewardSimError, format_value
from rewardsim_tf.core.spaces import MAX_ACTIONS

_MAX_IMAGE_SIDE = 96
_VALUES_PER_BOX_ELEMENT = 3


def shrink(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Downsample a uint8 image observation, or those in a Dict, to at most 96 pixels a side."""
    space = env.observation_space
    if isinstance(space, spaces.Dict):
        image_spaces = {
            key: _downsample_space(subspace)
            for key, subspace in space.items()
            if is_image_space(subspace)
        }

        def downsample_images(observation: dict[str, Any]) -> dict[str, Any]:
            return {**observation, **{key: _downsample(observation[key]) for key in image_spaces}}

        new_space = spaces.Dict({**space.spaces, **image_spaces})
        return TransformObservation(env, downsample_images, new_space)
    if not is_image_space(space):
        raise RewardSimError(
            f"shrink needs a uint8 image with its channels last, got {format_value(space)}."
        )
    return TransformObservation(env, _downsample, _downsample_space(space))


def discretize_actions(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Replace the action space by a Discrete space over all combinations of its elements.

    An element of a Box takes its lower bound, its midpoint or its upper bound. The last element
    varies fastest.
    """
    actions = _enumerate_actions(env.action_space)
    return TransformAction(
        env, lambda index: copy.deepcopy(actions[index]), spaces.Discrete(len(actions))
    )


def get_discretization_hint(space: spaces.Space[Any]) -> str:
    """Return a sentence that says how to make the action space `space` Discrete."""
    try:
        _enumerate_actions(space)
    except RewardSimError:
        return "Write a function that wraps it as Discrete, and pass --wrapper module:function."
    return f"Add --wrapper {__name__}:{discretize_actions.__name__}"


def is_image_space(space: spaces.Space[Any]) -> bool:
    """Return whether `space` is uint8 of shape `[H, W]`, `[H, W, 1]` or `[H, W, 3]`."""
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) >= 2 and shape[2:] in ((), (1,), (3,))


def _downsample_space(space: spaces.Space[Any]) -> spaces.Box:
    return spaces.Box(0, 255, _downsample(np.zeros(space.shape or (), np.uint8)).shape, np.uint8)


def _downsample(image: np.ndarray) -> np.ndarray:
    factor = -(-max(image.shape[:2]) // _MAX_IMAGE_SIDE)
    return np.atleast_3d(np.asarray(Image.fromarray(image.squeeze()).reduce(factor)))


def _enumerate_actions(space: spaces.Space[Any]) -> Sequence[Any]:
    if isinstance(space, spaces.Discrete):
        return range(space.start, space.start + space.n)
    if isinstance(space, spaces.Tuple):
        return _compute_product([_enumerate_actions(subspace) for subspace in space.spaces])
    if isinstance(space, spaces.Dict):
        product = _compute_product([_enumerate_actions(subspace) for subspace in space.values()])
        return [dict(zip(space.keys(), values, strict=True)) for values in product]
    choices: list[Any]
    if isinstance(space, spaces.MultiDiscrete):
        choices = list(map(range, space.start.flat, (space.start + space.nvec).flat, strict=True))
    elif isinstance(space, spaces.MultiBinary):
        choices = [(0, 1)] * int(np.prod(space.shape))
    elif isinstance(space, spaces.Box) and space.is_bounded():
        bounds = space.low.ravel().astype(float), space.high.ravel().astype(float)
        grid = np.linspace(*bounds, _VALUES_PER_BOX_ELEMENT, axis=1).astype(space.dtype)
        choices = list(map(np.unique, grid))
    else:
        raise RewardSimError(
            f"discretize_actions needs a bounded action space, got {format_value(space)}."
        )
    product = _compute_product(choices)
    return [np.array(values, space.dtype).reshape(space.shape) for values in product]


def _compute_product(choices: list[Any]) -> list[tuple[Any, ...]]:
    count = 1
    for values in choices:
        if (count := count * len(values)) > MAX_ACTIONS:
            raise RewardSimError(f"The discretized space exceeds {MAX_ACTIONS:,} actions.")
    return list(itertools.product(*choices))
