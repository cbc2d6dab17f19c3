"""Resizing images of any size to a model's input size."""

import math
from typing import Any

import keras
import tensorflow as tf

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spaces import Spaces
from rewardsim_tf.envs.wrappers import is_image_space

type Tensor = Any

_MIN_IMAGE_SIDE = 8


def shrink(images: Tensor, side: int) -> Tensor:
    """Resize uint8 `images` `[..., H, W, C]` to `[..., side, side, C]`.

    It averages over areas, so that thin sprites are not lost between sample points.
    """
    shape, num_channels = tf.shape(images), images.shape[-1]
    flat = tf.reshape(images, [-1, shape[-3], shape[-2], num_channels])
    resized = tf.cast(tf.round(tf.image.resize(flat, [side, side], "area")), tf.uint8)
    return tf.reshape(resized, [-1, *images.shape[1:-3], side, side, num_channels])


def find_image_leaf(spaces: Spaces, origin: str) -> tuple[str, int]:
    """Return the name and the number of channels of the first image leaf of `spaces`.

    Args:
        origin: the environment that an error message names.
    """
    for name, space in spaces.leaves.items():
        if is_image_space(space) and min((space.shape or ())[:2]) >= _MIN_IMAGE_SIDE:
            return name, math.prod((space.shape or ())[2:])
    shapes = ", ".join(f"{space.dtype} {space.shape}" for space in spaces.leaves.values())
    raise RewardSimError(
        f"A VLAE reads uint8 images with 1 or 3 channels last, and {origin} has {shapes}. "
        "To use its rendered frames, add --env-arg render_mode=rgb_array "
        "--wrapper gymnasium.wrappers:AddRenderObservation"
    )


@keras.saving.register_keras_serializable("rewardsim_tf")
class Shrink(keras.layers.Layer):
    """Resizes uint8 `[..., H, W, C]` to `[..., side, side, C]`, or to one channel if `grey`."""

    def __init__(self, side: int, grey: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.side, self.grey = side, grey

    def call(self, images: Tensor) -> Tensor:
        resized = shrink(images, self.side)
        return tf.image.rgb_to_grayscale(resized) if self.grey else resized
