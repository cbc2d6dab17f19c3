"""The VLAE's loss, and its evaluation on a dataset."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from rewardsim_tf.vlae.config import NUM_LEVELS, VlaeSettings
from rewardsim_tf.vlae.frames import FrameDataset, compute_foreground_mask
from rewardsim_tf.vlae.model import normalize_pixels

Tensor = Any
_EVALUATION_BATCH_SIZE = 64


def compute_kl_by_level(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Return `[4]`: the KL divergence of each ladder level from N(0, I), in nats per frame.

    Args:
        mean, log_variance: `[B, 4 * latent]`, the posterior.
    """
    elementwise = (mean * mean + ops.exp(log_variance) - log_variance - 1) / 2
    return ops.sum(ops.reshape(ops.mean(elementwise, axis=0), (NUM_LEVELS, -1)), axis=1)


def compute_losses(
    model: keras.Model, batch: Mapping[str, Tensor], settings: VlaeSettings, seed: Tensor = None
) -> dict[str, Tensor]:
    """Return scalars: `loss`, the weighted negative ELBO per pixel value, and its components.

    Args:
        model: the result of `build_vlae`.
        batch: the result of `FrameDataset.get_batch`.
        settings: supplies `deviation` and `moving_weight`.
        seed: `[2]`, to sample the latent vectors. With None, the posterior means are decoded.
    """
    posterior = model.get_layer("encoder")([batch["frames"], batch["label"]])
    latent = posterior["mean"]
    if seed is not None:
        noise = tf.random.stateless_normal(tf.shape(latent), seed)
        latent += ops.exp(posterior["log_variance"] / 2) * noise
    reconstruction = model.get_layer("decoder")([latent, batch["label"]])
    squared_error = ops.square(reconstruction - normalize_pixels(batch["frames"]))
    foreground_mask = compute_foreground_mask(batch["frames"], batch["background"])
    error, masked_error = ops.mean(squared_error), ops.mean(squared_error * foreground_mask)
    weighted_error = error + (settings.moving_weight - 1) * masked_error
    kl = compute_kl_by_level(posterior["mean"], posterior["log_variance"])
    kl_per_value = ops.sum(kl) / reconstruction.shape[1:].num_elements()
    return {
        "loss": weighted_error / (2 * settings.deviation**2) + kl_per_value,
        "error": error,
        "masked_error": masked_error,
        "moving_share": ops.mean(foreground_mask),
        **{f"kl_{level + 1}": kl[level] for level in range(NUM_LEVELS)},
    }


def average_losses(
    batch_losses: Sequence[Mapping[str, Tensor]], batch_sizes: Sequence[int] | None = None
) -> dict[str, float]:
    """Average results of `compute_losses`. `moving_error` is the error per foreground pixel.

    Args:
        batch_losses: one result per batch.
        batch_sizes: their weights. By default they are equal.
    """
    means = {
        name: float(np.average([losses[name] for losses in batch_losses], weights=batch_sizes))
        for name in batch_losses[0]
    }
    means["moving_error"] = means.pop("masked_error") / (means["moving_share"] or 1)
    return means


class LossEvaluator:
    """Evaluates the losses of `model` with the latent vectors at their posterior means."""

    def __init__(self, model: keras.Model, settings: VlaeSettings) -> None:
        self._stack = settings.stack
        self._compute_losses = tf.function(
            lambda batch: compute_losses(model, batch, settings),
            autograph=False,
            reduce_retracing=True,
        )

    def evaluate(self, dataset: FrameDataset, indices: np.ndarray) -> dict[str, float]:
        """Return the mean losses over the frames of `dataset` at `indices` `[N]`."""
        batches = np.array_split(indices, math.ceil(len(indices) / _EVALUATION_BATCH_SIZE))
        losses = [self._compute_losses(dataset.get_batch(batch, self._stack)) for batch in batches]
        return average_losses(losses, list(map(len, batches)))
