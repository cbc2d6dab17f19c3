import numpy as np
import pytest

from rewardsim_tf.core.spec import Leaf
from rewardsim_tf.data.augmentation import ImageWarp
from rewardsim_tf.data.sampling import subsample_transitions
from tests.builders import make_task

# Each pixel holds its own row and column.
COORDINATES = np.moveaxis(np.indices((20, 30)), 0, -1)


def make_warp(shape, **options):
    leaf = Leaf(name="observation", shape=shape, dtype="float64", kind="image", **options)
    return ImageWarp(make_task((leaf,)).spec, np.random.default_rng(0))


def augment(image, **options):
    """Return 100 augmented copies of `image`."""
    frames, rewards = np.broadcast_to(image, (10, 10, *image.shape)).copy(), np.arange(9)
    columns = {"observation/observation": frames, "reward": rewards.copy()}
    make_warp(image.shape, **options).augment_columns(columns, np.random.default_rng(1))
    np.testing.assert_array_equal(columns["reward"], rewards)
    return frames.reshape(100, *image.shape)


def test_warp_moves_pixels_slightly_in_most_frames():
    offsets = np.abs(augment(COORDINATES) - COORDINATES).mean(axis=(1, 2, 3))
    assert 0.5 < np.mean(offsets > 0) < 1
    assert 0.5 < offsets[offsets > 0].mean() < 3
    assert len(np.unique(offsets)) > 50


def test_warp_moves_channels_and_stacked_frames_together():
    expected = augment(COORDINATES)
    channels_first = augment(np.moveaxis(COORDINATES, -1, 0), channels_first=True)
    np.testing.assert_array_equal(np.moveaxis(channels_first, 1, -1), expected)
    stacks = augment(np.stack([COORDINATES] * 3))
    np.testing.assert_array_equal(stacks, np.stack([expected] * 3, axis=1))


@pytest.mark.parametrize(
    ("shift", "noise", "low", "high"), [(1, 0, 1, 10), (12, 0, 0, 0.5), (12, 9, 0.8, 1.1)]
)
def test_relative_change_compares_warp_with_step(shift, noise, low, high):
    frames = np.random.default_rng(0).normal(0, noise, (200, 28, 28))
    frames[::2, 8:20, 2:14] += 1
    frames[1::2, 8:20, 2 + shift : 14 + shift] += 1
    assert low < make_warp((28, 28)).measure_relative_change([{"observation": frames}]) < high


def test_subsampled_transitions_stay_within_episodes():
    episodes = [
        np.broadcast_to(np.arange(start, start + 7)[:, None], (7, 500_000))
        for start in range(0, 80, 10)
    ]
    sources, targets = subsample_transitions([frames.astype(np.uint8) for frames in episodes])
    assert 1 < len(sources) < 48
    np.testing.assert_array_equal(targets[:, 0], sources[:, 0] + 1)
