"""Encoding each frame of a batch once, and unrolling the transition from those latents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import tensorflow as tf

from rewardsim_tf.data.batch import Batch
from rewardsim_tf.models.functional import (
    compute_binary_cross_entropy,
    compute_masked_mean,
    slice_axis,
    symlog,
)
from rewardsim_tf.models.replicas import all_reduce_sum

if TYPE_CHECKING:
    from rewardsim_tf.models.simulator import LatentSimulator

type Tensor = Any

# Early in training every outcome also gets this multiple of the temperature as posterior mass, so
# that an unused one stays near the data until a rare event needs it.
_SMOOTHING_PER_TEMPERATURE = 0.1
# The squared symlog difference between two rewards that counts as much as one step in the latent.
_REWARD_STEP_DISTANCE = 2.0


class Steps(NamedTuple):
    """R simulated steps in each of W windows.

    Attributes:
        mask: `[W, R]`, 1 for a step that stays within its episode.
        latent: `[W, R, D]`, the outcome that was sampled from the posterior.
        outcomes: `[W, R, K * C]`, the observation latent of every outcome.
        posterior: `[W, R, K]`, the probability that each outcome is what happened.
        squared_error: `[W, R, K]`, each outcome's mean squared distance to the encoded frame.
        logit, reward, failure: `[W, R, K]`, as the transition gives them. `reward` is the one for
            how the step really ended.
    """

    mask: Tensor
    latent: Tensor
    outcomes: Tensor
    posterior: Tensor
    squared_error: Tensor
    logit: Tensor
    reward: Tensor
    failure: Tensor


@dataclass(frozen=True)
class UnrollOutput:
    """What the loss terms read. A row is one of a window's L frames, or one of its R steps.

    Attributes:
        encoded: `[W, L, D]`, with the memory of the steps before each frame.
        num_starts: for each depth from 1, how many of a window's first frames reach it.
        rows: `[W * (L + R), D]`, each window's encoded latents and then its simulated ones.
        step_distance: `[]`, the mean squared distance between consecutive frames.
    """

    model: LatentSimulator
    batch: Batch
    training: bool
    encoded: Tensor
    steps: Steps
    num_starts: list[int]
    rows: Tensor
    step_distance: Tensor

    def at_targets(self, by_frame: Tensor, offset: int = 0) -> Tensor:
        """Return `[W, R, ...]` from `[W, L, ...]`, at the frame that each step arrives at.

        Args:
            offset: -1 for the frame that the step leaves, which holds its action and reward.
        """
        depths = enumerate(self.num_starts, 1 + offset)
        return tf.concat([slice_axis(by_frame, depth, count, 1) for depth, count in depths], 1)

    def at_starts(self, by_frame: Tensor) -> Tensor:
        """Return `[W, R, ...]` from `[W, L, ...]`, at the frame where each step's rollout began."""
        return tf.concat([slice_axis(by_frame, 0, count, 1) for count in self.num_starts], 1)

    def at_rows(self, by_frame: Tensor) -> Tensor:
        """Return `[W * (L + R), ...]` from `[W, L, ...]`, at the frame that each row stands for."""
        return self.join_rows(by_frame, self.at_targets(by_frame))

    @staticmethod
    def join_rows(by_frame: Tensor, by_step: Tensor) -> Tensor:
        """Return `[W * (L + R), ...]` from `[W, L, ...]` and `[W, R, ...]`."""
        return merge_leading_axes(tf.concat([by_frame, by_step], 1))

    @property
    def consistency_mask(self) -> Tensor:
        """`[W, R]`: 1 for a valid step whose target frame was observed."""
        return self.steps.mask * self.at_targets(self.batch.is_observed)


def merge_leading_axes(tensor: Tensor) -> Tensor:
    """Reshape `[W, N, ...]` to `[W * N, ...]`."""
    return tf.reshape(tensor, [-1, *tensor.shape[2:]])


def encode_frames(
    model: LatentSimulator, observation: Mapping[str, Tensor], training: bool
) -> Tensor:
    """Return the latents `[W, L, D]` of leaves `[W, L, ...]`, with empty memories."""
    flat = {name: merge_leading_axes(leaf) for name, leaf in observation.items()}
    leading_shape = next(iter(observation.values())).shape[:2]
    return tf.reshape(model.encode(flat, training=training), [*leading_shape, model.latent_size])


def unroll_batch(model: LatentSimulator, batch: Batch, training: bool) -> UnrollOutput:
    """Encode `batch`, and simulate the logged actions from its frames."""
    settings = model.settings
    encoded = encode_frames(model, batch.observation, training)
    observation_latent = _get_target_latent(model, encoded)
    encoded = _add_memory(model, batch, encoded)
    length = encoded.shape[1]
    is_packed = settings.batch.sampling == "packed"
    max_depth = (
        length - 1 if settings.batch.long_rollouts else min(settings.batch.unroll, length - 1)
    )
    num_starts = [
        min(length - depth, length if depth == 1 else settings.batch.rollouts) if is_packed else 1
        for depth in range(1, max_depth + 1)
    ]
    latent, mask, steps = encoded, batch.is_observed, []
    if training and settings.loss.noise:
        deviation = settings.loss.noise * batch.schedule.cooldown
        noise = deviation * tf.random.stateless_normal(encoded.shape, batch.seed)
        latent = (encoded + noise) * tf.math.rsqrt(1 + deviation**2)
    step_distance = _compute_step_distance(observation_latent, batch)
    for depth, count in enumerate(num_starts, 1):
        mask = mask[:, :count] * batch.has_next[:, depth - 1 : depth - 1 + count]
        latent = slice_axis(latent, 0, count, 1)
        target = slice_axis(observation_latent, depth, count, 1)
        step = _simulate_step(model, batch, latent, target, mask, depth, step_distance)
        latent = step.latent
        steps.append(step)
    joined = Steps(*(tf.concat(parts, 1) for parts in zip(*steps, strict=True)))
    rows = UnrollOutput.join_rows(encoded, joined.latent)
    return UnrollOutput(model, batch, training, encoded, joined, num_starts, rows, step_distance)


def _get_target_latent(model: LatentSimulator, encoded: Tensor) -> Tensor:
    """Return the observation latents of `encoded` `[..., D]`, with `loss.target_gradient` applied.

    That gradient removes noise from the latent. It also pulls together states that the transition
    cannot tell apart yet, such as the outcomes of a stochastic step.
    """
    latent, fraction = model.get_observation_latent(encoded), model.settings.loss.target_gradient
    if fraction is None or fraction == 1:
        return latent
    return fraction * latent + (1 - fraction) * tf.stop_gradient(latent)


def _get_memory_mask(batch: Batch) -> Tensor:
    """Return `[W, 1]`: 0 for every fourth window, so that the model also works with no memory."""
    return tf.cast(tf.range(batch.action.shape[0])[:, None] % 4 != 1, tf.float32)


def _add_memory(model: LatentSimulator, batch: Batch, encoded: Tensor) -> Tensor:
    """Give each frame a memory of up to `model.memory` steps before it, all frames in parallel."""
    if model.memory is None:
        return encoded
    num_windows, length = batch.action.shape
    state = slice_axis(encoded, model.memory_size, model.latent_size - model.memory_size, 2)
    action, mask = (
        tf.reshape(batch.action, [-1]),
        (batch.has_next * _get_memory_mask(batch))[..., None],
    )
    for _ in range(min(model.settings.model.memory or 1, length - 1)):
        memory = model.memory([merge_leading_axes(encoded), action])
        memory = mask * tf.reshape(memory, [num_windows, length, -1])
        # The last frame of a window has no next one, so the first receives zeros.
        encoded = tf.concat([tf.roll(memory, 1, axis=1), state], 2)
    return encoded


def _compute_step_distance(observation_latent: Tensor, batch: Batch) -> Tensor:
    """Return the mean squared distance between the latents of consecutive frames."""
    difference = tf.stop_gradient(observation_latent[:, 1:] - observation_latent[:, :-1])
    mask = batch.has_next[:, :-1] * batch.is_observed[:, 1:]
    distance = compute_masked_mean(tf.reduce_mean(tf.square(difference), axis=2), mask)
    return all_reduce_sum(distance) + 1e-6


def _simulate_step(
    model: LatentSimulator,
    batch: Batch,
    latent: Tensor,
    target: Tensor,
    mask: Tensor,
    depth: int,
    step_distance: Tensor,
) -> Steps:
    """Advance `latent` `[W, N, D]`, and infer which outcomes led to `target` `[W, N, C]`."""
    num_windows, count = mask.shape

    def read_column(column: Tensor, start: int) -> Tensor:
        return tf.reshape(column[:, start : start + count], [-1, 1])

    action = merge_leading_axes(batch.action[:, depth - 1 : depth - 1 + count])
    outcomes = model.predict_outcomes(merge_leading_axes(latent), action)
    memory_mask = tf.repeat(_get_memory_mask(batch), count, axis=0)
    outcomes = outcomes._replace(memory=outcomes.memory * memory_mask)
    target = tf.expand_dims(merge_leading_axes(target), 1)
    predicted = model.get_observation_latent(outcomes.state)
    squared_error = tf.reduce_mean(tf.square(predicted - target), axis=2)
    state, posterior = outcomes.state, tf.ones_like(squared_error)
    goal, failure = read_column(batch.goal, depth), read_column(batch.failure, depth)
    predicted_reward = tf.where(goal > 0, outcomes.goal_reward, outcomes.reward)
    if model.num_outcomes > 1:
        distance = read_column(batch.is_observed, depth) * squared_error / step_distance
        if model.objective.kind == "return":
            reward = symlog(read_column(batch.reward, depth - 1) / model.objective.reward_scale)
            distance += tf.square(predicted_reward - reward) / _REWARD_STEP_DISTANCE
        logits = outcomes.logit - distance / batch.schedule.outcome_temperature
        logits -= (1 - goal) * compute_binary_cross_entropy(outcomes.failure, failure)
        # The goal shows in the frame, so only a final frame that was not logged needs the goaler.
        if model.objective.has_goal and model.settings.data.path:
            goal_logit = model.goaler(merge_leading_axes(outcomes.join_latents(state)))["goal"]
            logits -= compute_binary_cross_entropy(tf.reshape(goal_logit, logits.shape), goal)
        logits = tf.stop_gradient(logits)
        uniform = tf.random.stateless_uniform(logits.shape, batch.seed + depth, 1e-9)
        sampled = tf.argmax(logits - tf.math.log(-tf.math.log(uniform)), 1, tf.int32)
        rows = tf.range(logits.shape[0]) * model.num_outcomes + sampled
        state = tf.expand_dims(tf.gather(merge_leading_axes(state), rows), 1)
        posterior = tf.nn.softmax(logits)
    next_latent = tf.squeeze(outcomes.join_latents(state), 1)
    fields = (
        next_latent,
        predicted,
        posterior,
        squared_error,
        outcomes.logit,
        predicted_reward,
        outcomes.failure,
    )
    return Steps(mask, *(tf.reshape(field, [num_windows, count, -1]) for field in fields))


def smooth_posterior(unroll: UnrollOutput) -> Tensor:
    """Return `[W, R, K]`: the weight of each outcome's regression losses."""
    smoothing = _SMOOTHING_PER_TEMPERATURE * unroll.batch.schedule.outcome_temperature
    posterior = unroll.steps.posterior
    return posterior + smoothing * (1 / posterior.shape[2] - posterior)
