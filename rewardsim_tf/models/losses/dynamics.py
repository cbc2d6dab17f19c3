"""The losses of the transition and the goaler: together, the likelihood of a mixture model."""

from typing import Any

import tensorflow as tf

from rewardsim_tf.models.functional import (
    compute_binary_cross_entropy,
    compute_categorical_cross_entropy,
    compute_masked_mean,
    compute_symlog_error,
)
from rewardsim_tf.models.unroll import UnrollOutput, smooth_posterior

type Tensor = Any

_INITIAL_CONSISTENCY_FACTOR = 0.1
# A frame is missed if every outcome is this fraction of a step's distance from it.
_MISS_THRESHOLD, _MAX_SPARE_PROBABILITY = 0.2, 0.05


def compute_goal_loss(unroll: UnrollOutput) -> Tensor:
    """Return the cross-entropy of how an episode may go on: its goal, failure and action mask."""
    model, batch, steps = unroll.model, unroll.batch, unroll.steps
    terms = []
    if model.objective.has_goal:
        # With the adjustment, the goaler states the environment's rate instead of the batch's.
        logits = model.goaler(unroll.rows)["goal"][:, 0] + batch.goal_logit_adjustment
        encoded_mask = batch.is_observed * float(model.settings.loss.encoded_goal)
        losses = compute_binary_cross_entropy(logits, unroll.at_rows(batch.goal))
        terms.append(compute_masked_mean(losses, unroll.join_rows(encoded_mask, steps.mask)))
    if model.settings.model.failure:
        failure = unroll.at_targets(batch.failure)[..., None]
        losses = smooth_posterior(unroll) * compute_binary_cross_entropy(steps.failure, failure)
        mask = steps.mask * (1 - unroll.at_targets(batch.goal))
        terms.append(compute_masked_mean(tf.reduce_sum(losses, axis=2), mask))
    if "action_mask" in batch.extras:
        labels = unroll.at_rows(batch.extras["action_mask"])
        losses = compute_binary_cross_entropy(model.goaler(unroll.rows)["allowed"], labels)
        mask = unroll.join_rows(batch.is_observed, unroll.consistency_mask)
        mask *= 1 - unroll.at_rows(batch.goal + batch.failure)
        terms.append(compute_masked_mean(tf.reduce_sum(losses, axis=1), mask))
    return tf.add_n(terms) if terms else None


def compute_consistency_loss(unroll: UnrollOutput) -> Tensor:
    """Return the squared error between predicted and encoded latents, as a mean over elements."""
    weights = smooth_posterior(unroll)
    if unroll.model.settings.loss.revive_outcomes:
        weights += _assign_misses_to_spare(unroll)
    errors = tf.reduce_sum(weights * unroll.steps.squared_error, axis=2)
    if unroll.model.settings.loss.consistency_warmup:
        warmup = unroll.batch.schedule.warmup
        errors *= _INITIAL_CONSISTENCY_FACTOR * (1 - warmup) + warmup
    return compute_masked_mean(errors, unroll.consistency_mask)


def compute_outcome_loss(unroll: UnrollOutput) -> Tensor:
    """Return the divergence of the predicted outcome probabilities from the posterior."""
    steps = unroll.steps
    if unroll.model.num_outcomes == 1:
        return None
    entropy = -tf.reduce_sum(tf.math.xlogy(steps.posterior, steps.posterior), axis=2)
    losses = compute_categorical_cross_entropy(steps.logit, steps.posterior) - entropy
    # The outcomes in a window that was sampled for its goal or its error are biased.
    return compute_masked_mean(losses, steps.mask * unroll.batch.is_uniform)


def compute_reward_loss(unroll: UnrollOutput) -> Tensor:
    """Return the relative squared error of each outcome's reward, when planning for return."""
    objective = unroll.model.objective
    if objective.kind != "return":
        return None
    rewards = unroll.at_targets(unroll.batch.reward, -1)[..., None] / objective.reward_scale
    errors = smooth_posterior(unroll) * compute_symlog_error(unroll.steps.reward, rewards)
    return compute_masked_mean(tf.reduce_sum(errors, axis=2), unroll.steps.mask)


def _assign_misses_to_spare(unroll: UnrollOutput) -> Tensor:
    """Return `[W, R, K]`: 1 at the least likely outcome, if it is unused and all miss the frame.

    One outcome can settle between two results, while the others are too far away to win either.
    """
    steps, probability = unroll.steps, tf.nn.softmax(unroll.steps.logit)
    is_missed = tf.reduce_min(steps.squared_error, 2) > _MISS_THRESHOLD * unroll.step_distance
    has_spare = tf.reduce_min(probability, 2) < _MAX_SPARE_PROBABILITY
    spare = tf.one_hot(tf.argmin(probability, 2), probability.shape[2])
    return spare * tf.cast(is_missed & has_spare, tf.float32)[..., None]
