"""The VLAE's dataset: frames from a random policy, or a directory of images."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.images import IMAGE_SUFFIXES, read_image
from rewardsim_tf.core.memory import check_memory_limit
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.data.sampling import subsample_frames
from rewardsim_tf.envs import atari
from rewardsim_tf.envs.digits import Split
from rewardsim_tf.models.resizing import find_image_leaf, shrink
from rewardsim_tf.settings.env import EnvSettings
from rewardsim_tf.vlae.config import IMAGE_SIZE, VlaeSettings

MAX_CLASSES = 1000
_TEST_INTERVAL = 10
# Under a random policy some games last for hours, and one episode would supply every frame.
_MAX_EPISODE_STEPS = 1000
_FOREGROUND_THRESHOLD = 24
_MAX_PIXELS = 64_000_000

FrameIterator = Iterator[tuple[np.ndarray, int]]
"""Yields an image `[H, W, C]` and its index in its episode."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrameDataset:
    """N frames, sorted by class and then by time.

    Attributes:
        classes: the class names.
        images: uint8 `[N, 96, 96, C]`.
        labels: `[N]`, indices into `classes`.
        time_indices: `[N]`, the index of each frame in its episode.
    """

    classes: tuple[str, ...]
    images: np.ndarray
    labels: np.ndarray
    time_indices: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _backgrounds(self) -> np.ndarray:
        bounds = itertools.pairwise(self.labels.searchsorted(range(len(self.classes) + 1)))
        samples = (
            subsample_frames([self.images[start:end]]) if start < end else self.images[:1]
            for start, end in bounds
        )
        return np.array([np.median(sample, axis=0) for sample in samples], np.uint8)

    def get_batch(self, indices: np.ndarray, stack: int) -> dict[str, np.ndarray]:
        """Return `frames` `[B, stack, 96, 96, C]`, `label` `[B]` and `background` `[B, 96, 96, C]`.

        Args:
            indices: `[B]`, the last frame of each stack.
            stack: frames per stack. The first frame of an episode pads a stack at its start.
        """
        offsets = np.minimum(np.arange(stack)[::-1], self.time_indices[indices, None])
        labels = self.labels[indices]
        frames = self.images[indices[:, None] - offsets]
        return {"frames": frames, "label": labels, "background": self._backgrounds[labels]}


def compute_foreground_mask(frames: tf.Tensor, background: tf.Tensor) -> tf.Tensor:
    """Return `[B, stack, 96, 96, 1]`, 1 where a pixel differs from the background.

    Args:
        frames: uint8 `[B, stack, 96, 96, C]`.
        background: uint8 `[B, 96, 96, C]`, the median frame of each class.
    """
    difference = abs(tf.cast(frames, tf.float32) - tf.cast(background[:, None], tf.float32))
    is_foreground = tf.reduce_max(difference, axis=-1, keepdims=True) > _FOREGROUND_THRESHOLD
    return tf.cast(is_foreground, tf.float32)


def load_frames(settings: VlaeSettings, split: Split) -> FrameDataset:
    """Read or collect the `train` or `test` split of the source that `settings` names."""
    if settings.images:
        return _read_images(_list_image_files(Path(settings.images)), split)
    env_ids = [settings.env.id] if settings.env.id else list(map(atari.as_id, settings.games))
    envs = {
        atari.class_name(env_id): settings.env.model_copy(update={"id": env_id})
        for env_id in env_ids
    }
    frame_count = settings.frames // (_TEST_INTERVAL if split == "test" else 1)
    _check_memory(len(envs) * settings.frames, "Lower the setting `frames`.")
    log.info("Collecting %s %s frames from %s.", f"{frame_count:,}", split, ", ".join(envs))
    frames = (_collect_frames(env, settings.seed, frame_count, split) for env in envs.values())
    return _build_dataset(tuple(envs), frames, frame_count * len(envs))


def _check_memory(frame_count: int, hint: str) -> None:
    check_memory_limit(int(frame_count * IMAGE_SIZE**2 * 3 * 1.1), f"{frame_count:,} frames", hint)


def _build_dataset(
    classes: tuple[str, ...], frames_by_class: Iterator[FrameIterator], frame_count: int
) -> FrameDataset:
    images, (labels, time_indices) = np.zeros(0, np.uint8), np.zeros((2, frame_count), np.int32)
    resize = tf.function(
        lambda batch: shrink(batch, IMAGE_SIZE), autograph=False, reduce_retracing=True
    )
    rows = ((label, *frame) for label, frames in enumerate(frames_by_class) for frame in frames)
    for index, (label, image, time_index) in enumerate(rows):
        if not index:
            images = np.zeros((frame_count, IMAGE_SIZE, IMAGE_SIZE, image.shape[2]), np.uint8)
        images[index] = resize(image[None])[0]
        labels[index], time_indices[index] = label, time_index
    return FrameDataset(classes, images, labels, time_indices)


def _collect_frames(
    settings: EnvSettings, seed: int, frame_count: int, split: Split
) -> FrameIterator:
    stream = RandomStream.TEST if split == "test" else RandomStream.TRAIN
    with atari.open_environment(settings, split=split) as env:
        leaf_name, _ = find_image_leaf(env.spaces, env.name)
        frames = (
            (np.atleast_3d(time_step.leaves[leaf_name]), time_index)
            for episode_index in itertools.count()
            for time_index, time_step in enumerate(
                env.iterate_time_steps(seed, stream, episode_index, max_steps=_MAX_EPISODE_STEPS)
            )
        )
        yield from itertools.islice(frames, frame_count)


def _list_image_files(directory: Path) -> dict[str, list[Path]]:
    """Return the files of each class. A directory without subdirectories is one class."""
    if not directory.is_dir():
        raise RewardSimError(
            f"images must be a directory with one subdirectory per class, got {directory}."
        )
    files_by_class: dict[str, list[Path]] = {}
    # `rglob` does not follow symbolic links, and a class directory may be one.
    entries = (entry.rglob("*") if entry.is_dir() else [entry] for entry in directory.iterdir())
    for file in sorted(itertools.chain.from_iterable(entries)):
        parts = file.relative_to(directory).parts
        is_hidden = any(part.startswith((".", "__MACOSX")) for part in parts)
        if file.suffix.lower() in IMAGE_SUFFIXES and file.is_file() and not is_hidden:
            files_by_class.setdefault(parts[0] if len(parts) > 1 else "", []).append(file)
    if "" in files_by_class and len(files_by_class) > 1:
        raise RewardSimError(
            f"{files_by_class[''][0]} has no class. Move it into the subdirectory of a class."
        )
    class_sizes = list(map(len, files_by_class.values()))
    if max(class_sizes, default=0) < 2 or len(class_sizes) > MAX_CLASSES:
        raise RewardSimError(
            f"{directory} has {sum(class_sizes):,} images in {len(class_sizes):,} classes. "
            f"Expected at most {MAX_CLASSES:,} classes, and a class with at least 2 images "
            f"({', '.join(IMAGE_SUFFIXES)})."
        )
    _check_memory(sum(class_sizes), "Use fewer images.")
    return {name or directory.name: files for name, files in files_by_class.items()}


def _read_images(files_by_class: dict[str, list[Path]], split: Split) -> FrameDataset:
    is_test = split == "test"
    split_files = [
        [file for index, file in enumerate(files) if (index % _TEST_INTERVAL == 1) == is_test]
        for files in files_by_class.values()
    ]
    frames = (((read_image(file, 3, _MAX_PIXELS), 0) for file in files) for files in split_files)
    return _build_dataset(tuple(files_by_class), frames, sum(map(len, split_files)))
