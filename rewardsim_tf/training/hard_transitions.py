"""Finding the transitions that the model predicts worst, so that rare events are replayed often."""

from typing import Any

import numpy as np
import tensorflow as tf

from rewardsim_tf.data.replay_buffer import OBSERVATION_PREFIX, ReplayBuffer
from rewardsim_tf.models.simulator import LatentSimulator

type Tensor = Any

_NUM_HARD_TRANSITIONS = 256
_CHUNK_FRAMES, _MAX_NEW_CHUNKS, _NUM_OLD_CHUNKS = 256, 32, 8
# An error is relative to the step's own distance plus this fraction of the mean step's.
_MIN_RELATIVE_DISTANCE = 0.05


class HardTransitionMiner:
    """Ranks transitions by the error of their nearest outcome, relative to predicting no change."""

    def __init__(self, model: LatentSimulator) -> None:
        def compute_errors(action: Tensor, *leaves: Tensor) -> Tensor:
            latent = model.encoder(list(leaves))
            encoded = model.get_observation_latent(latent)
            predicted = model.get_observation_latent(model.predict_outcomes(latent, action).state)
            target = tf.roll(encoded, -1, axis=0)
            error = tf.reduce_min(tf.reduce_mean(tf.square(predicted - target[:, None]), 2), 1)
            return tf.stack([error, tf.reduce_mean(tf.square(encoded - target), 1)], axis=1)

        self._leaves = model.leaves
        self._compute_errors = tf.function(compute_errors, autograph=False)

    def find_hard_positions(
        self, buffer: ReplayBuffer, previous: list[int], first_new: int, rng: np.random.Generator
    ) -> list[int]:
        """Return the buffer positions of the hardest transitions among some candidates.

        Args:
            previous: the last result. Its transitions are candidates, as is a random sample.
            first_new: the position from which frames are new. Those are candidates too.
        """
        kept = np.array([position for position in previous if position >= buffer.start], np.int64)
        first_new = max(first_new, buffer.start, buffer.end - _MAX_NEW_CHUNKS * _CHUNK_FRAMES)
        starts = rng.integers(buffer.start, buffer.end, _NUM_OLD_CHUNKS)
        positions = np.concatenate(
            [
                (kept[:, None] + [0, 1]).ravel(),
                np.arange(first_new, buffer.end),
                (starts[:, None] + np.arange(_CHUNK_FRAMES)).ravel(),
            ]
        )
        # One batch size, so that one trace and one set of kernels serve every call.
        positions = np.resize(positions, (-(-len(positions) // _CHUNK_FRAMES), _CHUNK_FRAMES))
        positions = positions.clip(max=buffer.end - 1)
        errors, distances = np.stack([self._score_chunk(buffer, row) for row in positions]).T
        errors, distances, next_positions = errors.T, distances.T, np.roll(positions, -1, axis=1)
        is_transition = (next_positions == positions + 1) & buffer.read_column(
            "has_next", positions
        )
        is_transition &= buffer.read_column("is_observed", next_positions)
        if not is_transition.any():
            return []
        positions, index = np.unique(positions[is_transition], return_index=True)
        errors, distances = errors[is_transition][index], distances[is_transition][index]
        scores = errors / (distances + _MIN_RELATIVE_DISTANCE * distances.mean() + 1e-12)
        return positions[np.argsort(-scores, kind="stable")[:_NUM_HARD_TRANSITIONS]].tolist()

    def _score_chunk(self, buffer: ReplayBuffer, positions: np.ndarray) -> np.ndarray:
        names = ("action", *(OBSERVATION_PREFIX + name for name in self._leaves))
        columns = (tf.constant(buffer.read_column(name, positions)) for name in names)
        return self._compute_errors(*columns).numpy()
