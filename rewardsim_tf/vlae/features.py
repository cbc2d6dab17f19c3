"""VLAE latent vectors as a feature for the simulator to predict."""

import math

import keras
import numpy as np
from gymnasium import spaces

from rewardsim_tf.core.features import EpisodeFeatureSource
from rewardsim_tf.core.spaces import Spaces
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.vlae.serving import VlaeSignatures

_BATCH_SIZE = 64


class LatentFeatureSource(EpisodeFeatureSource):
    """Encodes the frames of an episode. `env_id` and `seed` are as in `build_embedder`."""

    def __init__(self, vlae: VlaeSignatures, env_id: str | None, seed: int) -> None:
        self._vlae, self._env_id, self._seed = vlae, env_id, seed
        self._embedder: tuple[str, keras.Model] | None = None

    def __call__(self, observations: Arrays) -> np.ndarray:
        """Return `[T, latent_size]` for `observations`, which holds `[T, ...]` per leaf."""
        if self._embedder is None:
            # An offline dataset may declare no spaces, so the first episode defines them.
            leaf_spaces = {
                name: spaces.Space[np.ndarray](leaf.shape[1:], leaf.dtype)
                for name, leaf in observations.items()
            }
            self._embedder = self._vlae.build_embedder(
                Spaces(leaf_spaces, (), None), self._env_id, self._seed
            )
        leaf_name, model = self._embedder
        frames, offsets = observations[leaf_name], np.arange(self._vlae.description.stack)[::-1]
        stack_indices = np.maximum(np.arange(len(frames))[:, None] - offsets, 0)
        batches = np.array_split(stack_indices, math.ceil(len(frames) / _BATCH_SIZE))
        return np.concatenate([model.predict_on_batch(frames[indices]) for indices in batches])
