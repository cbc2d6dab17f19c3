"""Goals that are given as a latent when the query is made."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from rewardsim_tf.planning.nodes import Paths
from rewardsim_tf.planning.particles import compute_cosine_distances
from rewardsim_tf.planning.protocol import FOUND_THRESHOLD, StateEstimate

type Tensor = Any

_SHARPNESS = 16.0
_NEAR_MISS_PROBABILITY, _NEAR_MISS_RADII = 0.3, 3.0
# The Q heads know only the trained goal, so the latent distance estimates the steps to a target.
_STEPS_PER_UNIT_DISTANCE = 30.0


@dataclass(frozen=True)
class Targets:
    """One target `[B, C]` for each row, which a latent's last C elements match within `radius`."""

    latent: Tensor
    radius: float

    def __getitem__(self, rows: slice) -> Targets:
        return Targets(self.latent[rows], self.radius)

    def replace_goal(self, latent: Tensor, estimate: StateEstimate) -> StateEstimate:
        """Make the target the goal of latents `[B, ..., D]`, and any termination a failure."""
        size = self.latent.shape[1]
        flat = tf.reshape(latent[..., -size:], [tf.shape(latent)[0], -1, size])
        distance = compute_cosine_distances(flat, self.latent[:, None])
        distance = tf.reshape(distance, tf.shape(estimate.goal))
        distance.set_shape(estimate.goal.shape)
        match = tf.sigmoid(_SHARPNESS * (1 - distance / self.radius))
        # An ambiguous observation matches nothing well, and the nearest state is then the best.
        near_miss = _NEAR_MISS_PROBABILITY * (1 - distance / (_NEAR_MISS_RADII * self.radius))
        match = tf.maximum(match, near_miss)
        termination = estimate.goal + estimate.failure
        return estimate._replace(
            goal=match,
            failure=(1 - match) * termination,
            value=-_STEPS_PER_UNIT_DISTANCE * distance,
            action_mask=estimate.action_mask & (termination < FOUND_THRESHOLD)[..., None],
        )

    @staticmethod
    def discard_matches(paths: Paths) -> Paths:
        """Return `paths` as parents. An episode does not terminate at a target that it passes."""
        zeros = tf.zeros_like(paths.success)
        survival = paths.survival + paths.success
        return paths._replace(
            success=zeros, probability=zeros, expected_return=zeros, survival=survival
        )
