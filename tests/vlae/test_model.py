import math

import numpy as np
import pytest
import tensorflow as tf

from rewardsim_tf.vlae.frames import FrameDataset, compute_foreground_mask
from rewardsim_tf.vlae.layers import ConditionalNorm, CoordConv, make_coordinate_grid
from rewardsim_tf.vlae.losses import compute_kl_by_level


def test_kl_divergence_by_level():
    mean = tf.constant([[0.0, 0, 2, 1, 0, 0, 3, 0], [0, 0, 0, 1, 0, 0, 3, 0]])
    log_variance = tf.math.log([[1.0, 1, 1, 1, 4, 1, 0.5, 1]] * 2)
    expected = [0, 1.5, (3 - math.log(4)) / 2, (8.5 + math.log(2)) / 2]
    np.testing.assert_allclose(compute_kl_by_level(mean, log_variance), expected, rtol=1e-6)


def test_coordconv_equals_convolution_with_coordinate_channels():
    images = tf.random.stateless_normal((2, 6, 8, 3), (0, 0))
    layer = CoordConv(5, 2, transposed=False, coordinates=True)
    actual = layer(images)
    assert make_coordinate_grid(3, 2).numpy()[0, 1].tolist() == [[0, -1], [0, 1]]
    inputs = tf.concat([images, tf.repeat(make_coordinate_grid(6, 8), 2, axis=0)], axis=3)
    kernel = tf.concat([layer.pixel_convolution.kernel, layer.position_convolution.kernel], axis=2)
    np.testing.assert_allclose(actual, tf.nn.conv2d(inputs, kernel, 2, "SAME"), atol=1e-5)


@pytest.mark.parametrize(("num_classes", "expected_second"), [(2, [7, 13]), (1, [-1, 1])])
def test_instances_are_normalized_and_scaled_by_class(num_classes, expected_second):
    inputs = [tf.reshape([0.0, 20, 100, 500], (2, 1, 2, 1)), tf.constant([0, 1])]
    (layer := ConditionalNorm(num_classes))(inputs)
    tables = [1, 3], [0, 10]
    layer.set_weights([np.reshape(table[:num_classes], (-1, 1, 1, 1)) for table in tables])
    actual = layer(inputs).numpy().squeeze()
    np.testing.assert_allclose(actual, [[-1, 1], expected_second], atol=1e-4)


def test_stack_stays_in_episode_and_background_is_class_median():
    images = np.array([10, 11, 90, 200, 201, 202], np.uint8).reshape(6, 1, 1, 1)
    dataset = FrameDataset(("a", "b"), images, np.repeat([0, 1], 3), np.array([0, 1, 2, 0, 0, 1]))
    batch = dataset.get_batch(np.array([2, 5]), stack=3)
    assert batch["frames"].squeeze().tolist() == [[10, 11, 90], [201, 201, 202]]
    mask = compute_foreground_mask(batch["frames"], batch["background"])
    assert mask.numpy().squeeze().tolist() == [[0, 0, 1], [0, 0, 0]]
