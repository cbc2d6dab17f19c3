"""The calibration pass after training: what validation windows say about the final model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rewardsim_tf.core.calibration import LONG_HORIZON, RETURN_HORIZON, SHORT_HORIZON, Calibration
from rewardsim_tf.core.visit_counter import normalize_latents
from rewardsim_tf.data.batch import Batch
from rewardsim_tf.data.replay_buffer import ReplayBuffer
from rewardsim_tf.models.dynamics import LearnedDynamics, make_dynamics
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.planning.factory import make_tree_search
from rewardsim_tf.planning.protocol import FOUND_THRESHOLD
from rewardsim_tf.settings.simulator import PlanSettings

type Tensor = Any

# A model is stochastic if its outcomes remove these fractions of a step's distance, or of the
# rewards' variance, and of the mean outcome's error. A few outcomes explain little of an encoder's
# noise or of a model's error.
_MIN_OUTCOME_GAIN, _MIN_EXPLAINED_FRACTION = 0.01, 0.4
_MIN_OUTCOME_PROBABILITY = 0.002
# The errors of a vector's model have few dimensions, so outcomes explain them too.
_VECTOR_GAIN_FACTOR = 10
# The memory is used if it lowers an error by this fraction of a step's distance or of the variance.
_MIN_MEMORY_GAIN = 0.05
_MAX_PROBES, _MAX_DISTANT_PROBES, _MAX_PROBE_LEVEL = 128, 16, 512
_MAX_DISTANT_FRACTION, _DISTANT_HORIZON = 0.02, 15


class _Windows(NamedTuple):
    """N windows of L frames: `encoded` `[N, L, D]`, and the others `[N, L]` as in `Batch`."""

    encoded: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    mask: np.ndarray


def calibrate_model(
    model: LatentSimulator, batches: Sequence[Batch], buffer: ReplayBuffer
) -> Calibration:
    """Measure, on validation `batches` and the training `buffer`, what the planners need."""
    windows = _encode_windows(model, batches)
    step_distance = measure_step_distance(model, batches)
    error = _measure_prediction_error(model, windows, step_distance)
    calibration = Calibration(
        mean_step_distance=step_distance,
        prediction_error=error,
        max_rewards=measure_max_rewards(buffer),
    )
    is_stochastic = _is_stochastic(model, windows, step_distance)
    uses_memory = (
        model.memory is not None
        and _measure_memory_gain(model, windows, step_distance) > _MIN_MEMORY_GAIN
    )
    calibration = calibration.model_copy(
        update={"is_stochastic": is_stochastic, "uses_memory": uses_memory}
    )
    reliability = _measure_step_reliability(make_dynamics(model, calibration), windows, calibration)
    calibration = calibration.model_copy(update={"step_reliability": reliability})
    return calibration.model_copy(update={"horizon": _choose_horizon(model, windows, calibration)})


def measure_max_rewards(buffer: ReplayBuffer) -> tuple[float, float]:
    """Return the greatest reward in `buffer` of a step without the goal, and of one with it."""
    has_next = buffer.read_column("has_next")
    rewards = buffer.read_column("reward")[has_next]
    reaches_goal = np.roll(buffer.read_column("goal"), -1)[has_next]
    maxima = (rewards[mask] if mask.any() else rewards for mask in (~reaches_goal, reaches_goal))
    return float(next(maxima).max()), float(next(maxima).max())


def measure_step_distance(model: LatentSimulator, batches: Sequence[Batch]) -> float:
    """Return the mean cosine distance between the latents of consecutive frames of `batches`."""
    windows = _encode_windows(model, batches)
    distances = _compute_distances(model, windows.encoded[:, :-1], windows.encoded[:, 1:])
    return max(_average(distances, windows.mask[:, :-1]), 1e-6)


def _encode_windows(model: LatentSimulator, batches: Sequence[Batch]) -> _Windows:
    encoded = [
        model.encode({name: x.reshape(-1, *x.shape[2:]) for name, x in batch.observation.items()})
        for batch in batches
    ]
    action, reward, has_next, is_observed = (
        np.concatenate([getattr(batch, name) for batch in batches])
        for name in ("action", "reward", "has_next", "is_observed")
    )
    latents = np.concatenate(encoded).reshape(*action.shape[:2], -1)
    return _Windows(latents, action, reward, has_next * np.roll(is_observed, -1, axis=1))


def _average(values: np.ndarray, weights: np.ndarray) -> float:
    return float((values * weights).sum() / max(weights.sum(), 1))


def _compute_distances(model: LatentSimulator, first: Tensor, second: Tensor) -> np.ndarray:
    first, second = (
        normalize_latents(np.asarray(x)[..., -model.observation_size :]) for x in (first, second)
    )
    return 1 - (first * second).sum(axis=-1)


def _get_probes(windows: _Windows, count: int) -> np.ndarray:
    latents = windows.encoded[windows.mask > 0] if windows.mask.any() else windows.encoded[:, 0]
    return latents[:: max(len(latents) // count, 1)][:count]


def _measure_prediction_error(
    model: LatentSimulator, windows: _Windows, step_distance: float
) -> float:
    """Return the median error of the nearest outcome, over the steps that change the state."""
    targets = np.roll(windows.encoded, -1, axis=1)
    is_move = _compute_distances(model, windows.encoded, targets) > step_distance / 4
    if not (is_move := is_move & (windows.mask > 0)).any():
        return step_distance
    dynamics = LearnedDynamics(model)
    step = dynamics.step(_observe_windows(dynamics, windows)[is_move], windows.action[is_move])
    errors = _compute_distances(model, step.next_latent, targets[is_move][:, None]).min(axis=1)
    return max(float(np.median(errors)), 1e-6)


def _is_stochastic(model: LatentSimulator, windows: _Windows, step_distance: float) -> bool:
    """Return whether the nearest outcome predicts the frame or the reward better than the mean."""
    dynamics, is_step = LearnedDynamics(model), windows.mask > 0
    if model.num_outcomes == 1 or not is_step.any():
        return False
    step = dynamics.step(_observe_windows(dynamics, windows)[is_step], windows.action[is_step])
    targets = np.roll(windows.encoded, -1, axis=1)[is_step]
    mean_latent = np.einsum("nk,nkd->nd", step.probability, step.next_latent)
    rewards, probability = windows.reward[is_step], step.probability.numpy()

    def explains_error(mean_errors: np.ndarray, outcome_errors: np.ndarray, scale: float) -> bool:
        is_possible = probability > _MIN_OUTCOME_PROBABILITY
        gain = mean_errors.mean() - np.where(is_possible, outcome_errors, np.inf).min(axis=1).mean()
        return bool(
            gain > max(_MIN_OUTCOME_GAIN * scale, _MIN_EXPLAINED_FRACTION * mean_errors.mean())
        )

    has_vectors = any(leaf.kind == "vector" for leaf in model.task.spec.leaves)
    return explains_error(
        _compute_distances(model, mean_latent, targets),
        _compute_distances(model, step.next_latent, targets[:, None]),
        step_distance * (_VECTOR_GAIN_FACTOR if has_vectors else 1),
    ) or (
        model.objective.kind == "return"
        and explains_error(
            np.square(np.sum(probability * step.reward, axis=1) - rewards),
            np.square(step.reward - rewards[:, None]),
            rewards.var() + model.objective.reward_scale**2,
        )
    )


def _observe_windows(dynamics: LearnedDynamics, windows: _Windows) -> np.ndarray:
    """Return `windows.encoded` with the memory of each window's earlier steps."""
    latents = windows.encoded.copy()
    for index in range(1, latents.shape[1]):
        previous, action = latents[:, index - 1], windows.action[:, index - 1]
        observed = dynamics.observe(previous, action, latents[:, index])
        latents[:, index] = np.where(windows.mask[:, index - 1, None], observed, latents[:, index])
    return latents


def _measure_memory_gain(model: LatentSimulator, windows: _Windows, step_distance: float) -> float:
    """Return how much the memory lowers the relative error of the next latent or of the reward."""
    dynamics, is_step = LearnedDynamics(model), windows.mask > 0
    if not is_step.any():
        return 0.0
    targets, rewards = np.roll(windows.encoded, -1, axis=1)[is_step], windows.reward[is_step]
    errors = []
    for latents in (windows.encoded, _observe_windows(dynamics, windows)):
        step = dynamics.step(latents[is_step], windows.action[is_step])
        distances = _compute_distances(model, step.next_latent, targets[:, None])
        reward_error = np.square(np.sum(step.probability * step.reward, axis=1) - rewards).mean()
        reward_variance = rewards.var() + (0.1 * model.objective.reward_scale) ** 2
        errors.append(
            [
                np.sum(step.probability * distances, axis=1).mean() / step_distance,
                reward_error / reward_variance * (model.objective.kind == "return"),
            ]
        )
    return float(np.subtract(errors[0], errors[1]).max())


def _measure_step_reliability(
    dynamics: LearnedDynamics, windows: _Windows, calibration: Calibration
) -> float:
    """Return the rate per step at which rollouts keep matching the frames, after their first step.

    Rollouts follow the outcome nearest to each frame, so this measures errors, not stochasticity.
    Dividing by the first step's rate cancels the frames that the encoder misreads.
    """
    model, start = dynamics.model, int(dynamics.use_memory and windows.mask.shape[1] > 3)
    latent, mask = _observe_windows(dynamics, windows)[:, start], np.ones(len(windows.mask))
    first_match, weighted_logs, weights = None, 0.0, 0.0
    for depth, index in enumerate(range(start, windows.mask.shape[1] - 1)):
        mask, step = mask * windows.mask[:, index], dynamics.step(latent, windows.action[:, index])
        distances = _compute_distances(model, step.next_latent, windows.encoded[:, index + 1, None])
        latent = step.next_latent.numpy()[np.arange(len(mask)), distances.argmin(axis=1)]
        match = distances.min(axis=1) < calibration.mean_step_distance / 2
        first_match = match if first_match is None else first_match
        ratio = ((match * mask).sum() + 1) / ((first_match * mask).sum() + 1)
        weighted_logs += mask.sum() * depth * np.log(ratio)
        weights += mask.sum() * depth**2
    return float(min(np.exp(weighted_logs / weights), 1)) if weights else 1.0


def _choose_horizon(model: LatentSimulator, windows: _Windows, calibration: Calibration) -> int:
    """A search stops once it has a sure plan, so a long horizon costs only where there is none."""
    task = model.task
    if not task.objective.has_goal:
        return RETURN_HORIZON
    if (
        task.objective.kind == "return"
        or task.goal.is_goal_conditioned
        or calibration.is_stochastic
    ):
        return LONG_HORIZON

    def has_plan(latents: np.ndarray, horizon: int) -> np.ndarray:
        width = max(_MAX_PROBE_LEVEL // task.spec.actions.size, 1)
        search = make_tree_search(task, PlanSettings(width=width, horizon=horizon), calibration)
        plans = search.plan(make_dynamics(model, calibration), tf.constant(latents))
        return plans.probability.numpy() >= FOUND_THRESHOLD

    probes = _get_probes(windows, _MAX_PROBES)
    is_near = has_plan(probes, SHORT_HORIZON)
    max_distant = _MAX_DISTANT_FRACTION * is_near.sum()
    if (~is_near).sum() <= max_distant:
        return SHORT_HORIZON
    if is_near.mean() < FOUND_THRESHOLD:
        return LONG_HORIZON
    # The others may be dead ends.
    num_distant = (
        has_plan(probes[~is_near][:_MAX_DISTANT_PROBES], _DISTANT_HORIZON).mean() * (~is_near).sum()
    )
    return SHORT_HORIZON if num_distant <= max_distant else LONG_HORIZON
