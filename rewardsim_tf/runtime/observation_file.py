"""Reading one observation from a file, for `rewardsim-tf plan`."""

from pathlib import Path
from typing import Any

import numpy as np

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.images import IMAGE_SUFFIXES, read_image
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, Leaf, Spec
from rewardsim_tf.saved_model.description import MAX_REQUEST_BYTES

# A request's limit, for a uint8 observation that was saved as float64.
MAX_ARCHIVE_BYTES = 8 * MAX_REQUEST_BYTES


def read_observation(file: Path, spec: Spec) -> Any:
    """Return the observation in a file, without a batch dimension.

    Args:
        file: an image, a .npy, or a .npz with one array for each leaf.
        spec: the model's inputs, which determine the structure of the result.
    """
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return _read_image_observation(file, spec)
    if file.suffix.lower() not in (".npy", ".npz"):
        raise RewardSimError(f"{file} is not a .png, .npy or .npz file. Save it as one of those.")
    with wrap_errors(
        f"Can't read {file}", "Save numeric arrays with NumPy; pickles are never loaded."
    ):
        # Memory-mapped, so that an oversized array is refused for its shape before it is read.
        content = np.load(file, allow_pickle=False, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return content
        with content:
            byte_count = sum(member.file_size for member in content.zip.infolist())
            if byte_count > MAX_ARCHIVE_BYTES:
                raise RewardSimError(
                    f"{file} contains {byte_count:,} bytes, and the limit for one observation is "
                    f"{MAX_ARCHIVE_BYTES:,}."
                )
            arrays = {name.removeprefix(f"{ROOT_LEAF_NAME}."): content[name] for name in content}
    if spec.leaves[0].name == ROOT_LEAF_NAME and len(arrays) == 1:
        return next(iter(arrays.values()))
    return arrays


def _read_image_observation(file: Path, spec: Spec) -> Any:
    leaf, *other_leaves = spec.leaves
    channel_count = _get_channel_count(leaf)
    is_image = leaf.kind == "image" and leaf.dtype == "uint8" and channel_count in (1, 3, 4)
    if other_leaves or not is_image:
        expected = ", ".join(f"{leaf.name} {leaf.dtype} {leaf.shape}" for leaf in spec.leaves)
        raise RewardSimError(
            f"An image file can't represent this model's observation ({expected}). "
            "Save it as .npy, or as .npz if it has several arrays."
        )
    image = read_image(file, channel_count)
    if leaf.channels_first:
        image = np.moveaxis(image, -1, 0)
    if leaf.name == ROOT_LEAF_NAME:
        return image
    return {leaf.name.removeprefix(f"{ROOT_LEAF_NAME}."): image}


def _get_channel_count(leaf: Leaf) -> int | None:
    if len(leaf.shape) == 3:
        return leaf.shape[0 if leaf.channels_first else 2]
    return 1 if len(leaf.shape) == 2 else None
