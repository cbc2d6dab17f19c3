"""Decoding image files, and converting observations to RGB images."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.spec import Leaf

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_image(
    source: Path | bytes, channels: int | None = None, max_pixels: int = 4_000_000
) -> np.ndarray:
    """Return `[H, W, channels]` uint8.

    Args:
        source: the path or the content of an image file.
        channels: 1, 3 or 4. By default, 1 for a grayscale file and 3 for any other.
        max_pixels: the largest H * W that is decoded.
    """
    name = "in the cell" if isinstance(source, bytes) else source
    with (
        wrap_errors(f"Can't read the image {name}", "Check the path and the file."),
        Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image,
    ):
        if image.width * image.height > max_pixels:
            raise RewardSimError(f"The image {name} has over {max_pixels:,} pixels. Resize it.")
        channels = channels or (1 if Image.getmodebase(image.mode) == "L" else 3)
        # Pillow would clip 16-bit grayscale to 255 instead of scaling it.
        is_16_bit = image.mode.startswith("I")
        scaled = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if is_16_bit else image
        return np.atleast_3d(np.asarray(scaled.convert(_MODES[channels])))


def to_images(frames: np.ndarray, leaf: Leaf) -> np.ndarray:
    """Return `frames` `[N, ...]` of the image leaf `leaf` as RGB `[N, H, W, 3]` uint8."""
    if len(leaf.shape) == 4:
        frames = frames[:, -1]
    elif leaf.channels_first:
        frames = np.moveaxis(frames, 1, -1)
    frames = frames.reshape(len(frames), *leaf.sides, -1)
    frames = frames if frames.shape[-1] == 3 else frames[..., -1:].repeat(3, axis=-1)
    if frames.dtype == np.uint8:
        return frames
    return ((frames - frames.min()) / (np.ptp(frames) or 1) * 255).astype(np.uint8)
