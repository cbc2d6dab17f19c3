"""The losses that decide actions: those of the Q heads, and of a dataset's logging policy."""

from typing import Any

import tensorflow as tf

from rewardsim_tf.models.dynamics import LearnedDynamics
from rewardsim_tf.models.functional import (
    VALUE_SCALE,
    compute_categorical_cross_entropy,
    compute_masked_mean,
    compute_symlog_error,
)
from rewardsim_tf.models.unroll import UnrollOutput, merge_leading_axes
from rewardsim_tf.planning.expectimax import Expectimax

type Tensor = Any


def compute_value_loss(unroll: UnrollOutput) -> Tensor:
    """Return the relative squared error of the Q heads, on encoded and simulated latents.

    The target is TD(lambda) for the logged action, and a step of the model for one other action.
    """
    model, batch = unroll.model, unroll.batch
    if model.critic is None:
        return None
    dynamics = LearnedDynamics(model, use_target_network=True)
    latent, shape = tf.stop_gradient(merge_leading_axes(unroll.encoded)), batch.action.shape
    estimate = dynamics.evaluate(latent)
    logged = tf.one_hot(batch.action, model.num_actions)
    q_values = tf.reduce_sum(tf.reshape(estimate.q_values, logged.shape) * logged, axis=2)
    next_value, next_goal, next_failure, next_is_observed = (
        tf.roll(tensor, -1, axis=1)
        for tensor in (
            tf.reshape(estimate.value, shape),
            batch.goal,
            batch.failure,
            batch.is_observed,
        )
    )
    logged_mask = batch.has_next * tf.maximum(next_is_observed, next_goal + next_failure)
    one_step = model.objective.compute_q_value(batch.reward, next_goal, next_failure, next_value)
    decay = model.objective.discount * model.settings.loss.td_lambda
    logged_targets = q_values + accumulate_td_errors(one_step - q_values, logged_mask, decay)

    scores = tf.random.stateless_uniform(estimate.q_values.shape, batch.seed - 1)
    scores += 2 * tf.cast(estimate.action_mask, tf.float32) - merge_leading_axes(logged)
    action = tf.argmax(scores, 1, tf.int32)
    transition, backups = Expectimax(model.objective).expand_action(dynamics, latent, action)
    simulated_targets = tf.reshape(tf.reduce_sum(transition.probability * backups, 1), shape)
    simulated = tf.one_hot(tf.reshape(action, shape), model.num_actions)
    simulated_mask = batch.is_observed * (1 - batch.goal - batch.failure)

    predictions = model.critic(unroll.rows)
    row_mask = unroll.join_rows(batch.is_observed, unroll.steps.mask)
    total = 0.0
    for one_hot, targets, mask in (
        (logged, logged_targets, logged_mask),
        (simulated, simulated_targets, simulated_mask),
    ):
        # Without bounds, overestimates would feed on themselves.
        targets = tf.stop_gradient(tf.clip_by_value(targets, *tf.unstack(batch.value_bounds)))
        selected = tf.reduce_sum(predictions * unroll.at_rows(one_hot)[:, None], axis=2)
        errors = compute_symlog_error(selected, unroll.at_rows(targets)[:, None] / VALUE_SCALE)
        total += compute_masked_mean(tf.reduce_mean(errors, 1), row_mask * unroll.at_rows(mask))
    return total


def compute_behavior_loss(unroll: UnrollOutput) -> Tensor:
    """Return the cross-entropy of a dataset's actions. It does not shape the latent."""
    model, batch = unroll.model, unroll.batch
    if "behavior" not in model.auxiliary:
        return None
    logits = model.auxiliary["behavior"](tf.stop_gradient(unroll.rows))
    labels = unroll.at_rows(tf.one_hot(batch.action, model.num_actions))
    mask = unroll.join_rows(batch.is_observed, unroll.steps.mask) * unroll.at_rows(batch.has_next)
    return compute_masked_mean(compute_categorical_cross_entropy(logits, labels), mask)


def accumulate_td_errors(errors: Tensor, mask: Tensor, decay: float) -> Tensor:
    """Return `[W, L]`: at each frame, the decayed sum of the TD errors from there on.

    Each error is relative to the logged action's Q-value, so exploration does not bias the sum.

    Args:
        errors: `[W, L]`.
        mask: `[W, L]`, 0 where there is no transition, which ends a sum.
        decay: the discount times lambda.
    """
    total, totals = 0.0, []
    for error, is_valid in zip(
        reversed(tf.unstack(errors, axis=1)), reversed(tf.unstack(mask, axis=1)), strict=True
    ):
        total = is_valid * (error + decay * total)
        totals.append(total)
    return tf.stack(totals[::-1], axis=1)
