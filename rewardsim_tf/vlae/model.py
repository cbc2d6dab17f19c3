"""The encoder and the decoder of the conditional ladder VAE."""

from typing import Any

import keras
from keras import layers, ops

from rewardsim_tf.vlae.config import IMAGE_SIZE, NUM_LEVELS, VlaeSettings
from rewardsim_tf.vlae.layers import ConditionalNorm, CoordConv

Tensor = Any
_MAX_LOG_VARIANCE, _INITIAL_LOG_VARIANCE = 12.0, -4


def build_vlae(settings: VlaeSettings, num_classes: int, num_channels: int) -> keras.Model:
    """Return a functional model that reconstructs frames from their posterior means.

    Its layer `encoder` maps uint8 frames `[B, stack, 96, 96, C]` and labels `[B]` to `mean` and
    `log_variance` `[B, 4 * latent]`, shallowest level first. Its layer `decoder` maps latent
    vectors and labels to frames in [-1, 1].

    Args:
        settings: the architecture.
        num_classes: the number of distinct labels.
        num_channels: C.
    """
    builder = _LadderBuilder(settings, num_classes if settings.conditional else 1, num_channels)
    encoder, decoder = builder.build_encoder(), builder.build_decoder()
    frames, label = (keras.Input(tensor.shape[1:], dtype=tensor.dtype) for tensor in encoder.inputs)
    return keras.Model([frames, label], decoder([encoder([frames, label])["mean"], label]))


def normalize_pixels(frames: Tensor) -> Tensor:
    """Map uint8 `frames` of any shape to float32 in [-1, 1]."""
    return ops.cast(frames, "float32") / 127.5 - 1


def quantize_pixels(frames: Tensor) -> Tensor:
    """Clip float `frames` of any shape to [-1, 1], and map them to uint8."""
    return ops.cast(ops.round((ops.clip(frames, -1, 1) + 1) * 127.5), "uint8")


class _LadderBuilder:
    def __init__(self, settings: VlaeSettings, num_classes: int, num_channels: int) -> None:
        self._settings, self._num_classes = settings, num_classes
        self._num_channels, self._stacked_channels = num_channels, settings.stack * num_channels

    def build_encoder(self) -> keras.Model:
        settings, label = self._settings, keras.Input((), dtype="int32")
        size = IMAGE_SIZE, IMAGE_SIZE
        frames = keras.Input((settings.stack, *size, self._num_channels), dtype="uint8")
        hidden = ops.reshape(ops.moveaxis(frames, 1, 3), (-1, *size, self._stacked_channels))
        hidden = self._apply_block(normalize_pixels(hidden), label, settings.widths[0], 2)
        posteriors = []
        for width in settings.widths[1:]:
            for stride in settings.strides:
                hidden = self._apply_block(hidden, label, width, stride)
            # Adam moves every weight by about lr, so the output is scaled down by the fan-in.
            flat = layers.Flatten()(hidden)
            scale = min(32 / flat.shape[1] ** 0.5, 1) / 4
            posteriors.append(ops.split(layers.Dense(2 * settings.latent)(flat) * scale, 2, axis=1))
        mean, log_variance = (
            ops.concatenate(levels, axis=1) for levels in zip(*posteriors, strict=True)
        )
        clipped = ops.clip(
            log_variance + _INITIAL_LOG_VARIANCE, -_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE
        )
        return keras.Model([frames, label], {"mean": mean, "log_variance": clipped}, name="encoder")

    def build_decoder(self) -> keras.Model:
        settings, label = self._settings, keras.Input((), dtype="int32")
        latent = keras.Input((NUM_LEVELS * settings.latent,))
        level_latents = ops.split(latent, NUM_LEVELS, axis=1)
        deeper_features: list[Tensor] = []
        for level in reversed(range(NUM_LEVELS)):
            size, width = IMAGE_SIZE >> (level + 2), settings.widths[level + 1]
            depth = max(width // 4, 1) if deeper_features else width
            hidden = layers.Dense(2 * settings.widths[-1], activation="relu")(level_latents[level])
            hidden = ops.reshape(layers.Dense(size * size * depth)(hidden), (-1, size, size, depth))
            hidden = ops.concatenate([*deeper_features, hidden], axis=3)
            for stride in reversed(settings.strides):
                filters = width if stride == 1 else settings.widths[level]
                hidden = self._apply_block(hidden, label, filters, stride, transposed=True)
            deeper_features = [hidden]
        output_layer = CoordConv(
            self._stacked_channels, 2, transposed=True, coordinates=settings.coordinates
        )
        shape = -1, IMAGE_SIZE, IMAGE_SIZE, settings.stack, self._num_channels
        frames = ops.moveaxis(ops.reshape(output_layer(hidden), shape), 3, 1)
        return keras.Model([latent, label], frames, name="decoder")

    def _apply_block(
        self, hidden: Tensor, label: Tensor, filters: int, stride: int, *, transposed: bool = False
    ) -> Tensor:
        convolution = CoordConv(
            filters, stride, transposed=transposed, coordinates=self._settings.coordinates
        )
        return ops.relu(ConditionalNorm(self._num_classes)([convolution(hidden), label]))
