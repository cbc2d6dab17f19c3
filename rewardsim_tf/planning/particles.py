"""Representing a distribution over states by a few weighted latents."""

from typing import Any

import tensorflow as tf

from rewardsim_tf.planning.protocol import Dynamics

type Tensor = Any

_MIN_WEIGHT = 1e-12


def compute_cosine_distances(latents: Tensor, others: Tensor) -> Tensor:
    """Return `[..., L, M]`: one minus the cosine of `latents` `[..., L, D]` to `[..., M, D]`."""
    latents, others = (tf.math.l2_normalize(tensor, axis=-1) for tensor in (latents, others))
    return 1 - tf.matmul(latents, others, transpose_b=True)


def normalize_weights(weights: Tensor) -> Tensor:
    """Rescale `weights` to sum to 1 along their last axis."""
    weights = tf.maximum(weights, _MIN_WEIGHT)
    return weights / tf.reduce_sum(weights, axis=-1, keepdims=True)


def merge_particles(
    latents: Tensor, weights: Tensor, count: int, radius: float
) -> tuple[Tensor, Tensor]:
    """Return the indices `[..., count]` of the heaviest states, and their merged weights.

    Args:
        latents: `[..., N, D]`. Each passes its weight to the heaviest one within `radius`.
        weights: `[..., N]`.
    """
    size = latents.shape[-2]
    if size > count:
        is_near = compute_cosine_distances(latents, latents) < radius + tf.eye(size)
        heaviest = tf.argmax(tf.where(is_near, weights[..., None, :], -1.0), axis=-1)
        weights = tf.reduce_sum(weights[..., None] * tf.one_hot(heaviest, size), axis=-2)
    weights, indices = tf.math.top_k(weights, count)
    return indices, weights


def predict_likeliest_latent(
    dynamics: Dynamics, latent: Tensor, action: Tensor, radius: float
) -> Tensor:
    """Return `[B, D]`: the likeliest successor, counting outcomes within `radius` as one."""
    transition = dynamics.step(latent, action)
    if transition.next_latent.shape[1] == 1:
        return transition.next_latent[:, 0]
    index, _ = merge_particles(transition.next_latent, transition.probability, 1, radius)
    return tf.gather(transition.next_latent, index[:, 0], batch_dims=1)


def predict_goal_probabilities(
    dynamics: Dynamics, latent: Tensor, actions: Tensor, count: int, radius: float
) -> Tensor:
    """Return `[T, B]`: that each of `actions` `[T, B]` reaches the goal, given that it is taken.

    Args:
        count, radius: the number of particles, and the distance within which two are merged.
    """
    size = latent.shape[1]

    def advance_particles(carry: tuple[Tensor, ...], action: Tensor) -> tuple[Tensor, ...]:
        particles, weights, _ = carry
        transition = dynamics.step(tf.reshape(particles, [-1, size]), tf.repeat(action, count))
        shape = [-1, count * transition.probability.shape[1]]
        weights = tf.reshape(tf.reshape(weights, [-1, 1]) * transition.probability, shape)
        particles = tf.reshape(transition.next_latent, [*shape, size])
        goal, failure = tf.reshape(transition.goal, shape), tf.reshape(transition.failure, shape)
        indices, kept = merge_particles(particles, weights * (1 - goal - failure), count, radius)
        particles = tf.gather(particles, indices, batch_dims=1)
        return particles, normalize_weights(kept), tf.reduce_sum(weights * goal, axis=1)

    zeros = tf.zeros_like(latent[:, 0])
    initial = tf.stack([latent] * count, 1), zeros[:, None] + tf.one_hot(0, count), zeros
    return tf.scan(advance_particles, actions, initial, parallel_iterations=1)[2]
