import numpy as np
import pytest
import tensorflow as tf

from rewardsim_tf.core.spec import Leaf
from rewardsim_tf.rainbow.config import RainbowSettings
from rewardsim_tf.rainbow.network import NoisyDense, QNetwork, append_embedding_rows, build_torso
from rewardsim_tf.settings.loading import load_settings_as


def test_embedding_is_appended_as_zero_padded_rows():
    result = append_embedding_rows(tf.ones((1, 1, 1, 3, 1)), tf.constant([[[5.0, 6, 7, 8]]]))
    assert result.numpy().squeeze().tolist() == [[1, 1, 1], [5, 6, 7], [8, 0, 0]]


@pytest.mark.parametrize("preset", ["paper", "data-efficient"])
@pytest.mark.parametrize(("shape", "kind"), [((84, 84, 1), "image"), ((4,), "vector")])
def test_output_depends_on_every_embedding_element(preset, shape, kind):
    rng, leaf = np.random.default_rng(0), Leaf(name="x", shape=shape, dtype="uint8", kind=kind)
    frames = rng.integers(256, size=(4, *shape), dtype=np.uint8)
    embedding = tf.constant(rng.normal(size=(1, 4, 84)), tf.float32)
    settings = load_settings_as(RainbowSettings, preset)
    torso = build_torso([leaf], 4, settings, [{"x": frames, "embedding": embedding[0]}])
    network = QNetwork(torso, 3, 5, 16, 0.5)
    with tf.GradientTape() as tape:
        tape.watch(embedding)
        probability = tf.nn.softmax(network([tf.constant(frames[None]), embedding]))[0, 0, 0]
    assert np.all(tape.gradient(probability, embedding).numpy() != 0)


def test_noise_has_expected_variance_and_needs_seed():
    layer, ones = NoisyDense(4, 2000, noise=0.5), tf.ones((1, 4))
    mean = layer(ones)
    np.testing.assert_allclose(mean[0], layer.kernel.numpy().sum(axis=0) + layer.bias, atol=1e-6)
    noise = [layer(ones, tf.constant([seed, 0])) - mean for seed in range(200)]
    # A noise factor has the mean square sqrt(2 / pi). A weight has two factors, and a bias one.
    assert np.var(noise) == pytest.approx(0.25**2 * (4 * 2 / np.pi + (2 / np.pi) ** 0.5), rel=0.2)
