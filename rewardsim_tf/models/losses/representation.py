"""The losses that keep distinct states apart in the latent space."""

from typing import Any, NamedTuple

import tensorflow as tf

from rewardsim_tf.models.functional import (
    compute_categorical_cross_entropy,
    compute_masked_mean,
)
from rewardsim_tf.models.replicas import all_gather, get_replica_id
from rewardsim_tf.models.unroll import (
    UnrollOutput,
    encode_frames,
    merge_leading_axes,
)

type Tensor = Any

_EXCLUDED_LOGIT = -1e4
_HUBER_DELTA = 3.0
# In the cooldown, the orthogonality loss eases by this fraction, so that latents shed the noise
# that it made them keep.
_ORTHOGONALITY_DECAY = 0.6


class Candidates(NamedTuple):
    """The C frames, of all replicas, that the M steps of this replica are compared with.

    Attributes:
        latent: `[C, size]`, observation latents.
        positive: `[M, C]`, 1 at the frame that each step arrived at.
        negatives: for each source in `loss.negatives`, `[M, C]`, 1 at the frames that it offers.
    """

    latent: Tensor
    positive: Tensor
    negatives: dict[str, Tensor]


def gather_candidates(unroll: UnrollOutput) -> Candidates:
    """Return the frames of the batch, followed by those of alternative actions if it has any."""
    model, batch = unroll.model, unroll.batch
    latent = all_gather(merge_leading_axes(model.get_observation_latent(unroll.encoded)))
    frame_index, window_index = _get_global_indices(unroll)

    def compare_with_targets(by_frame: Tensor) -> Tensor:
        at_targets = tf.reshape(unroll.at_targets(by_frame), [-1, 1])
        return tf.cast(at_targets == all_gather(tf.reshape(by_frame, [-1])), tf.float32)

    positive = compare_with_targets(frame_index)
    same_episode = compare_with_targets(window_index) * compare_with_targets(batch.episode_index)
    is_observed = all_gather(tf.reshape(batch.is_observed, [-1]))
    start_index = tf.reshape(unroll.at_starts(frame_index), [-1, 1])
    is_start = tf.cast(start_index == all_gather(tf.reshape(frame_index, [-1])), tf.float32)
    has_warmed_up = tf.sign(batch.schedule.warmup)
    negatives = {
        # An untrained transition predicts its own start, and against that negative the encoder
        # would do best to make all frames equal.
        "episode": (same_episode - positive - is_start * (1 - has_warmed_up)) * is_observed,
        # Until the warm-up starts, what an episode holds constant would be the easiest clue.
        "random": (1 - same_episode) * is_observed * has_warmed_up,
    }
    if alternatives := batch.get_extras("alternative"):
        encoded = model.get_observation_latent(encode_frames(model, alternatives, unroll.training))
        latent = tf.concat([latent, all_gather(merge_leading_axes(encoded))], 0)
        zeros = tf.zeros_like(positive)
        negatives = {name: tf.concat([mask, zeros], 1) for name, mask in negatives.items()}
        negatives["actions"] = tf.concat([zeros, positive], 1)
        positive = tf.concat([positive, zeros], 1)
    sources = model.settings.loss.negatives or ()
    return Candidates(latent, positive, {name: negatives[name] for name in sources})


def compute_infonce_loss(unroll: UnrollOutput) -> Tensor:
    """Return the cross-entropy of picking each step's frame among its negatives, by cosine.

    A frame's score is summed over the outcomes, by their prior. The outcome that the posterior
    picks has seen the frame, and would reward the encoder for keeping noise.
    """
    model, candidates = unroll.model, gather_candidates(unroll)
    predicted = tf.reshape(unroll.steps.outcomes, [-1, model.observation_size])
    logits = _compute_cosines(predicted, candidates.latent) / model.settings.loss.temperature
    if model.num_outcomes > 1:
        log_prior = tf.stop_gradient(tf.reshape(tf.nn.log_softmax(unroll.steps.logit), [-1, 1]))
        shape = [-1, model.num_outcomes, tf.shape(logits)[1]]
        logits = tf.reduce_logsumexp(tf.reshape(logits + log_prior, shape), axis=1)
    is_offered = tf.add_n([candidates.positive, *candidates.negatives.values()]) > 0
    logits = tf.where(is_offered, logits, _EXCLUDED_LOGIT)
    losses = compute_categorical_cross_entropy(logits, candidates.positive)
    return compute_masked_mean(losses, tf.reshape(unroll.consistency_mask, [-1]))


def compute_separation_loss(unroll: UnrollOutput) -> Tensor:
    """Return the squared cosine between frames of one episode, until the warm-up ends.

    InfoNCE rewards only differences that the transition can predict, and the transition can learn
    only from differences that the encoder keeps. This term makes the encoder keep them first.
    """
    frame_index, window_index = _get_global_indices(unroll)
    is_same_episode = _compare_frames(window_index) * _compare_frames(unroll.batch.episode_index)
    loss = _compute_squared_cosine(unroll, is_same_episode - _compare_frames(frame_index))
    return (1 - unroll.batch.schedule.warmup) * loss


def compute_orthogonality_loss(unroll: UnrollOutput) -> Tensor:
    """Return the squared cosine between frames of different windows, which falls as rank grows."""
    schedule = unroll.batch.schedule
    loss = _compute_squared_cosine(unroll, 1 - _compare_frames(_get_global_indices(unroll)[1]))
    return schedule.warmup * (1 - _ORTHOGONALITY_DECAY * schedule.cooldown) * loss


def compute_readout_loss(unroll: UnrollOutput) -> Tensor:
    """Return the error in reading vectors and categories back from the latents."""
    model, batch = unroll.model, unroll.batch
    mask, terms = unroll.join_rows(batch.is_observed, unroll.consistency_mask), []
    if "readout" in model.auxiliary:
        leaves = [merge_leading_axes(batch.observation[name]) for name in model.leaves]
        targets = tf.nest.flatten(model.auxiliary["readout_target"](leaves))
        latents, deviation = unroll.rows, model.settings.loss.readout_noise
        if unroll.training and deviation:
            # Without noise, the encoder could shrink what is hard to predict to almost nothing,
            # and the readout would amplify it again.
            latents += deviation * tf.random.stateless_normal(latents.shape, batch.seed - 2)
        predictions = tf.nest.flatten(model.auxiliary["readout"](latents))
        for prediction, target in zip(predictions, targets, strict=True):
            target = unroll.at_rows(tf.reshape(target, [*batch.action.shape, *target.shape[1:]]))
            if len(target.shape) == 3:
                # A step changes few cells of a grid, and a plain mean would hide their errors.
                errors = compute_categorical_cross_entropy(prediction, target)
                errors *= target.shape[1] ** 0.5
            else:
                distance = tf.abs(prediction - target)
                clipped = tf.minimum(distance, _HUBER_DELTA)
                errors = clipped * (2 * distance - clipped)
            terms.append(compute_masked_mean(tf.reduce_mean(errors, axis=1), mask))
    return tf.add_n(terms) if terms else None


def _get_global_indices(unroll: UnrollOutput) -> tuple[Tensor, Tensor]:
    """Return `[W, L]` twice: the index of each frame, and of its window, over all replicas."""
    num_windows, length = unroll.batch.action.shape
    frame_index = tf.reshape(tf.range(num_windows * length), [num_windows, length])
    frame_index += get_replica_id() * num_windows * length
    return frame_index, frame_index // length


def _compute_cosines(latents: Tensor, others: Tensor) -> Tensor:
    latents, others = (tf.math.l2_normalize(tensor, axis=1) for tensor in (latents, others))
    return tf.matmul(latents, others, transpose_b=True)


def _compare_frames(by_frame: Tensor) -> Tensor:
    """Return `[N, G]`: 1 where `by_frame` `[W, L]` is equal for a frame and one of any replica."""
    flat = tf.reshape(by_frame, [-1])
    return tf.cast(flat[:, None] == all_gather(flat), tf.float32)


def _compute_squared_cosine(unroll: UnrollOutput, pair_mask: Tensor) -> Tensor:
    latent = merge_leading_axes(unroll.model.get_observation_latent(unroll.encoded))
    is_observed = tf.reshape(unroll.batch.is_observed, [-1])
    pair_mask *= is_observed[:, None] * all_gather(is_observed)
    return compute_masked_mean(tf.square(_compute_cosines(latent, all_gather(latent))), pair_mask)
