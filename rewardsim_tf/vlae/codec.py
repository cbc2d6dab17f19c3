"""The object that `vlae.load` and `vlae.train` return."""

from typing import Any

import numpy as np

from rewardsim_tf.core.errors import RewardSimError, suggest_choice
from rewardsim_tf.saved_model.description import Backend, BaseDescription, call_in_batches


class VlaeDescription(BaseDescription):
    """Frames are uint8 `[H, W, channels]`, or `[stack, H, W, channels]` if `stack` is above 1."""

    kind: str = "vlae"
    classes: tuple[str, ...]
    channels: int
    stack: int
    latent_size: int

    def get_class_index(self, name: str | None, seed: int = 0) -> int:
        """Return the index of `name` in `classes`, or one sampled with `seed` if it is absent."""
        if name in self.classes:
            return self.classes.index(name)
        return int(np.random.default_rng(seed).integers(len(self.classes)))


class Vlae:
    """A trained VLAE, from a run or an export."""

    def __init__(self, backend: Backend, location: str) -> None:
        self.location = location
        self.description: VlaeDescription = backend.description
        self._backend = backend

    def encode(self, frames: Any, name: str | None = None) -> np.ndarray:
        """Return the posterior means `[B, latent_size]`, shallowest ladder level first.

        Args:
            frames: uint8 `[B, H, W, C]`, or `[B, stack, H, W, C]` if `stack` is above 1.
            name: the class of the frames, or None to use one fixed, randomly chosen class.
        """
        if (frames := np.asarray(frames)).dtype != np.uint8:
            raise RewardSimError(f"frames must be uint8 from 0 to 255, got {frames.dtype}.")
        return self._call_signature("encode", "frames", frames, name)["latent"]

    def decode(self, latents: Any, name: str | None = None) -> np.ndarray:
        """Return uint8 frames `[B, 96, 96, C]`, or `[B, stack, 96, 96, C]`.

        Args:
            latents: `[B, latent_size]`.
            name: the class, as in `encode`.
        """
        latents = np.asarray(latents, np.float32)
        return self._call_signature("decode", "latent", latents, name)["frames"]

    def _call_signature(
        self, signature: str, input_name: str, batch: np.ndarray, name: str | None
    ) -> Any:
        if name is not None and name not in (classes := self.description.classes):
            raise RewardSimError(
                f"There is no class {name!r}. {suggest_choice(name, classes)} "
                "Pass name=None for frames of an unseen class."
            )
        labels = np.full(len(batch), self.description.get_class_index(name), np.int32)
        return call_in_batches(self._backend, signature, {input_name: batch, "label": labels})
