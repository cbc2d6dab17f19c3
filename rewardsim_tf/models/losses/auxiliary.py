"""The optional losses, from the thesis's section 3.4.6, chapter 4 and appendices."""

from typing import Any

import tensorflow as tf

from rewardsim_tf.models.functional import (
    compute_binary_cross_entropy,
    compute_categorical_cross_entropy,
    compute_masked_mean,
)
from rewardsim_tf.models.losses.representation import gather_candidates
from rewardsim_tf.models.replicas import all_gather
from rewardsim_tf.models.unroll import UnrollOutput, merge_leading_axes

type Tensor = Any


def compute_boost_loss(unroll: UnrollOutput) -> Tensor:
    """Return the cross-entropy of the goal on the goal frame that every batch holds."""
    model, batch = unroll.model, unroll.batch
    latent = model.encode(batch.get_extras("boost"), training=unroll.training)
    losses = compute_binary_cross_entropy(model.goaler(latent)["goal"][:, 0], 1.0)
    return compute_masked_mean(losses, batch.extras["boost"])


def compute_feature_loss(unroll: UnrollOutput) -> Tensor:
    """Return the thesis's eq. 4.2 over the values that are not missing, as a mean over features."""
    terms = []
    for index, feature in enumerate(unroll.model.features):
        head = unroll.model.auxiliary[f"feature_{index}"]
        values = unroll.batch.extras[f"feature.{feature.name}"]
        is_known = tf.cast(~tf.math.is_nan(values), tf.float32)
        values = tf.where(is_known > 0, values, 0.0)
        if feature.relative:
            inputs = (unroll.steps.latent, *map(unroll.at_starts, (unroll.encoded, values)))
            predictions = head([merge_leading_axes(tensor) for tensor in inputs])
            targets = merge_leading_axes(unroll.at_targets(values))
            is_known = unroll.at_targets(is_known) * unroll.at_starts(is_known)
            mask = merge_leading_axes(unroll.steps.mask[..., None] * is_known)
        else:
            predictions, targets = head(unroll.rows), unroll.at_rows(values)
            row_mask = unroll.join_rows(unroll.batch.is_observed, unroll.steps.mask)
            mask = row_mask[:, None] * unroll.at_rows(is_known)
        if feature.classes:
            logits = tf.reshape(predictions, [-1, feature.size, feature.classes])
            labels = tf.one_hot(tf.cast(targets, tf.int32), feature.classes)
            errors = compute_categorical_cross_entropy(logits, labels)
        else:
            errors = tf.square(predictions - targets)
        terms.append(compute_masked_mean(errors, mask))
    return tf.add_n(terms) / len(terms) if terms else None


def compute_discriminator_loss(unroll: UnrollOutput) -> Tensor:
    """Return eq. A.3: each step's own frame, against one negative from each source."""
    model, candidates = unroll.model, gather_candidates(unroll)
    predicted = merge_leading_axes(model.get_observation_latent(unroll.steps.latent))
    step_mask = tf.reshape(unroll.consistency_mask, [-1])

    def compute_term(offered: Tensor, label: float) -> Tensor:
        random_scores = 1 + tf.random.stateless_uniform(tf.shape(offered), unroll.batch.seed)
        frames = tf.gather(candidates.latent, tf.argmax(offered * random_scores, 1))
        logits = model.auxiliary["discriminator"]([predicted, frames])[:, 0]
        mask = step_mask * tf.reduce_max(offered, axis=1)
        return compute_masked_mean(compute_binary_cross_entropy(logits, label), mask)

    negative_terms = [compute_term(offered, 0.0) for offered in candidates.negatives.values()]
    negative_term = tf.add_n(negative_terms) / len(negative_terms)
    return (compute_term(candidates.positive, 1.0) + negative_term) / 2


def compute_inverse_dynamics_loss(unroll: UnrollOutput) -> Tensor:
    """Return the cross-entropy of the action, given the frames before and after it."""
    model, batch = unroll.model, unroll.batch
    latent = model.get_observation_latent(unroll.encoded)
    pair = [merge_leading_axes(latent[:, :-1]), merge_leading_axes(latent[:, 1:])]
    labels = tf.one_hot(tf.reshape(batch.action[:, :-1], [-1]), model.num_actions)
    losses = compute_categorical_cross_entropy(model.auxiliary["inverse_dynamics"](pair), labels)
    mask = batch.has_next[:, :-1] * batch.is_observed[:, 1:]
    return compute_masked_mean(losses, tf.reshape(mask, [-1]))


def compute_reconstruction_loss(unroll: UnrollOutput) -> Tensor:
    """Return the fraction of the frames' variance that the decoder misses."""
    model, batch = unroll.model, unroll.batch
    leaves = [merge_leading_axes(batch.observation[name]) for name in model.leaves]
    frames = model.auxiliary["decoder_target"](leaves)
    targets = unroll.at_rows(tf.reshape(frames, [*batch.action.shape, frames.shape[1]]))
    errors = tf.reduce_mean(tf.square(model.auxiliary["decoder"](unroll.rows) - targets), axis=1)
    variance = tf.reduce_mean(tf.math.reduce_variance(all_gather(frames), axis=0)) + 1e-6
    mask = unroll.join_rows(batch.is_observed, unroll.consistency_mask)
    return compute_masked_mean(errors, mask) / variance
