"""The Q-network: a torso over frames and their embeddings, and noisy dueling heads."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import tensorflow as tf
from keras import layers, ops

from rewardsim_tf.core.spec import Arrays, Leaf
from rewardsim_tf.models.layers.preprocessing import preprocess_leaf, to_channels_last
from rewardsim_tf.rainbow.config import RainbowSettings

Tensor = Any
EMBEDDING = "embedding"
NUM_NOISY_LAYERS = 3
_CATEGORICAL_KERNEL_SIZE, _MIN_PATCH_CHANNELS = 3, 16


def build_torso(
    leaves: Sequence[Leaf], history: int, settings: RainbowSettings, sample: Sequence[Arrays]
) -> keras.Model:
    """Return a model from `[B, history, ...]` per leaf, and then any embedding, to `[B, F]`.

    Args:
        leaves: the preprocessed leaves.
        history: the number of frames in a state.
        settings: the layer sizes.
        sample: batches of preprocessed frames, `[N, ...]` per leaf and `[N, E]` under `EMBEDDING`
            if there is one, from which the input scaling is estimated.
    """
    inputs = [keras.Input((history, *leaf.shape), dtype=leaf.dtype) for leaf in leaves]
    embedding = None
    if EMBEDDING in sample[0]:
        inputs.append(embedding := keras.Input((history, sample[0][EMBEDDING].shape[1])))
    features, vectors = [], []
    for leaf, values in zip(leaves, inputs, strict=False):
        values = preprocess_leaf(
            leaf, ops.reshape(values, (-1, *leaf.shape)), sample, centred=False
        )
        if leaf.is_spatial:
            values = to_channels_last(leaf, values)
            frames = ops.reshape(values, (-1, history, *values.shape[1:]))
            if embedding is not None:
                frames, embedding = append_embedding_rows(frames, embedding), None
            features.append(_apply_convolutions(frames, leaf, settings))
        else:
            vectors.append(ops.reshape(values, (-1, history * math.prod(values.shape[1:]))))
    if vectors:
        vectors += [] if embedding is None else [layers.Flatten()(embedding)]
        features.append(layers.Dense(settings.hidden // 2 + 1, "relu")(ops.concatenate(vectors, 1)))
    return keras.Model(inputs, ops.concatenate(features, 1))


def append_embedding_rows(frames: Tensor, embedding: Tensor) -> Tensor:
    """Return `[B, T, H + rows, W, C]`: `frames` above their embeddings, zero-padded to whole rows.

    Args:
        frames: `[B, T, H, W, C]`.
        embedding: `[B, T, E]`.
    """
    _, history, _, width, channels = frames.shape
    row_count = math.ceil(embedding.shape[2] / (width * channels))
    padding = row_count * width * channels - embedding.shape[2]
    padded = ops.pad(embedding, [[0, 0], [0, 0], [0, padding]])
    rows = ops.reshape(padded, (-1, history, row_count, width, channels))
    return ops.concatenate([frames, rows], 2)


def _apply_convolutions(frames: Tensor, leaf: Leaf, settings: RainbowSettings) -> Tensor:
    _, history, height, width, channels = frames.shape
    hidden = ops.reshape(ops.moveaxis(frames, 1, 3), (-1, height, width, history * channels))
    for filters, *sizes in zip(settings.filters, settings.kernels, settings.strides, strict=True):
        kernel, stride = (_CATEGORICAL_KERNEL_SIZE, 1) if leaf.kind == "codes" else sizes
        stride = min(stride, kernel)
        # An unpadded convolution would skip the last rows, which hold the embedding.
        bottom, right = (max(kernel - size, (kernel - size) % stride) for size in hidden.shape[1:3])
        if bottom or right:
            hidden = layers.ZeroPadding2D(((0, bottom), (0, right)))(hidden)
        if kernel == stride and hidden.shape[3] >= _MIN_PATCH_CHANNELS:
            hidden = _apply_patch_dense(hidden, filters, kernel)
        else:
            hidden = layers.Conv2D(filters, kernel, stride, activation="relu")(hidden)
    return layers.Flatten()(hidden)


def _apply_patch_dense(hidden: Tensor, filters: int, size: int) -> Tensor:
    """Apply a convolution with non-overlapping patches as one matmul, whose gradient is faster."""
    height, width, channels = hidden.shape[1] // size, hidden.shape[2] // size, hidden.shape[3]
    patch_rows = ops.swapaxes(ops.reshape(hidden, (-1, size, width, size * channels)), 1, 2)
    patches = ops.reshape(patch_rows, (-1, size * size * channels))
    return ops.reshape(layers.Dense(filters, "relu")(patches), (-1, height, width, filters))


@keras.saving.register_keras_serializable("rewardsim_tf")
class NoisyDense(layers.Layer):
    """A dense layer with factorized Gaussian noise of learned scale (Fortunato et al., 2018).

    Args:
        input_size, units: the input and output widths.
        noise: the initial noise scale, before division by `sqrt(input_size)`.
    """

    def __init__(self, input_size: int, units: int, noise: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        limit, shapes = input_size**-0.5, ((input_size, units), (units,))
        self.kernel, self.bias = (
            self.add_weight(shape, keras.initializers.RandomUniform(-limit, limit))
            for shape in shapes
        )
        self.kernel_noise, self.bias_noise = (
            self.add_weight(shape, keras.initializers.Constant(noise * limit)) for shape in shapes
        )
        self.built = True

    def call(self, inputs: Tensor, seed: Tensor = None) -> Tensor:
        """Map `inputs` `[B, input_size]` to `[B, units]`, with noise if `seed` `[2]` is set."""
        mean = tf.matmul(inputs, self.kernel) + self.bias
        if seed is None:
            return mean
        normal = tf.random.stateless_normal([sum(self.kernel.shape)], seed)
        factors = tf.sign(normal) * tf.sqrt(abs(normal))
        input_noise, output_noise = tf.split(factors, list(self.kernel.shape))
        perturbation = tf.matmul(inputs * input_noise, self.kernel_noise) + self.bias_noise
        return mean + perturbation * output_noise


@keras.saving.register_keras_serializable("rewardsim_tf")
class QNetwork(layers.Layer):
    """A dueling network that predicts a categorical return distribution per action.

    Args:
        torso: the result of `build_torso`.
        actions: the number of actions.
        atoms, hidden, noise: as in `RainbowSettings`.

    Attributes:
        support: `[atoms]`, the return of each atom. It is a weight, so that a copy of the network
            keeps its Q-values when the support of the original grows.
    """

    def __init__(
        self, torso: keras.Model, actions: int, atoms: int, hidden: int, noise: float, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.torso = torso
        self._sizes = {"actions": actions, "atoms": atoms, "hidden": hidden, "noise": noise}
        # The hidden layers of the value stream and the advantage stream, concatenated.
        self.hidden = NoisyDense(torso.output_shape[1], 2 * hidden, noise)
        self.value = NoisyDense(hidden, atoms, noise)
        self.advantage = NoisyDense(hidden, actions * atoms, noise)
        self.support = self.add_weight((atoms,), "zeros", trainable=False, name="support")
        self.built = True

    def call(self, inputs: list[Tensor], seed: Tensor = None) -> Tensor:
        """Return logits `[B, A, atoms]` for the torso's `inputs`, noisy if `seed` `[2]` is set."""
        hidden_seed, value_seed, advantage_seed = (
            None if seed is None else tf.add(seed, [0, index]) for index in range(NUM_NOISY_LAYERS)
        )
        hidden = tf.nn.relu(self.hidden(self.torso(inputs), hidden_seed))
        value_hidden, advantage_hidden = tf.split(hidden, 2, axis=1)
        shape = [-1, self._sizes["actions"], self._sizes["atoms"]]
        advantage = tf.reshape(self.advantage(advantage_hidden, advantage_seed), shape)
        advantage -= tf.reduce_mean(advantage, axis=1, keepdims=True)
        return self.value(value_hidden, value_seed)[:, None] + advantage

    def compute_q_values(self, inputs: list[Tensor], seed: Tensor = None) -> Tensor:
        """Return the expected returns `[B, A]`. The arguments are those of `call`."""
        return tf.reduce_sum(tf.nn.softmax(self(inputs, seed)) * self.support, axis=2)

    def load_own_variables(self, store: Any) -> None:
        # Format 1 stores the support in the agent instead.
        if store.keys():
            super().load_own_variables(store)

    def get_config(self) -> dict[str, Any]:
        return {"torso": keras.saving.serialize_keras_object(self.torso), **self._sizes}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{**config, "torso": keras.saving.deserialize_keras_object(config["torso"])})
