"""Scoring a model in training: its losses on validation windows, and its policy's episodes."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.task import LabeledEpisode
from rewardsim_tf.data.batch import Batch
from rewardsim_tf.data.replay_buffer import ReplayBuffer
from rewardsim_tf.data.window_sampler import WindowSampler
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.training.metrics import Metrics
from rewardsim_tf.training.schedules import compute_schedule

_MIN_RELATIVE_VARIANCE = 1e-5
# A shorter run may have had time for only a few validation frames, which can all be equal.
_MIN_STEPS_TO_EXPECT_VARIANCE = 100


def score_episodes(episodes: Sequence[LabeledEpisode], objective: Objective) -> np.ndarray:
    """Return, for each episode, the undiscounted sum of the objective's scaled rewards."""
    return np.array(
        [
            np.broadcast_to(objective.scale_reward(episode.rewards, 0.0), len(episode)).sum()
            - objective.failure_cost * episode.is_failure
            for episode in episodes
        ]
    )


def summarize_episodes(
    episodes: Sequence[LabeledEpisode], objective: Objective
) -> dict[str, float]:
    """Return the mean `score` and `return` of `episodes`, and with a goal their `success` rate."""
    metrics = {
        "score": float(score_episodes(episodes, objective).mean()),
        "return": float(np.mean([episode.rewards.sum() for episode in episodes])),
    }
    if objective.has_goal:
        metrics["success"] = float(np.mean([episode.is_success for episode in episodes]))
    return metrics


def sample_validation_batches(
    model: LatentSimulator, buffer: ReplayBuffer, count: int
) -> list[Batch]:
    """Return the same `count` batches of `buffer` at every call, with the final schedule."""
    settings = model.settings
    sampler = WindowSampler(buffer, settings, model.objective)
    rng = np.random.default_rng([settings.seed, RandomStream.VALIDATION])
    schedule = compute_schedule(settings, settings.max_steps, settings.max_steps)
    return [sampler.sample_batch(rng, schedule) for _ in range(count)]


def has_collapsed(model: LatentSimulator, batches: Sequence[Batch], step: int) -> bool:
    """Return whether `model`, after `step` updates, gives all frames of `batches` one latent."""
    frames = {
        name: np.concatenate([batch.observation[name][batch.is_observed > 0] for batch in batches])
        for name in model.leaves
    }
    has_distinct_frames = any((leaf != leaf[:1]).any() for leaf in frames.values())
    if not has_distinct_frames and step < _MIN_STEPS_TO_EXPECT_VARIANCE:
        return False
    latents = np.asarray(model.get_observation_latent(model.encode(frames)), np.float64)
    return bool(latents.var(axis=0).mean() <= _MIN_RELATIVE_VARIANCE * np.square(latents).mean())


class LossValidator:
    """Computes the losses of `model` on fixed `batches`."""

    def __init__(self, model: LatentSimulator, batches: list[Batch]) -> None:
        self.batches = batches
        self._test_step = tf.function(model.test_step, autograph=False)

    def compute_losses(self) -> Metrics:
        """Return the mean of each term."""
        rows = [
            self._test_step(tf.nest.map_structure(tf.constant, batch)) for batch in self.batches
        ]
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
