"""Scoring the model's policy in the environment, and keeping the weights of the best score."""

import io
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rewardsim_tf.core.task import LabeledEpisode
from rewardsim_tf.data.replay_buffer import ReplayBuffer
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.training import stopping
from rewardsim_tf.training.environment_source import EnvironmentSource
from rewardsim_tf.training.experience import make_replay_buffer
from rewardsim_tf.training.loop import TrainingLoop
from rewardsim_tf.training.metrics import Metrics
from rewardsim_tf.training.sources import VALIDATION_BUFFER, StopCheck
from rewardsim_tf.training.validation import score_episodes, summarize_episodes

FINAL_EPISODE_FACTOR = 4
"""The final and the best weights are each compared on this multiple of `validation.episodes`."""

_BEST_WEIGHTS_MEMBER = "best_weights.npz"
_MIN_SCORE_GAIN = 0.5

log = logging.getLogger(__name__)


class _PolicyEpisodes(NamedTuple):
    """`episodes` have no frames, which would be unbounded. `buffer` holds the latest frames."""

    episodes: list[LabeledEpisode]
    buffer: ReplayBuffer


class PolicyScorer:
    """Runs the policy of `model` in `source` on validation seeds, and records it in `state`."""

    def __init__(
        self, model: LatentSimulator, source: EnvironmentSource, state: TrainingState
    ) -> None:
        self._model, self._source, self._state = model, source, state
        self._best_weights: list[np.ndarray] = []

    def get_members(self) -> dict[str, bytes]:
        """Return the best weights as checkpoint members. A finished run needs none."""
        if not self._best_weights or self._state.finished:
            return {}
        np.savez(content := io.BytesIO(), *self._best_weights)
        return {_BEST_WEIGHTS_MEMBER: content.getvalue()}

    def load_members(self, members: Mapping[str, bytes]) -> None:
        """Restore the best weights from the `members` of a checkpoint."""
        if content := members.get(_BEST_WEIGHTS_MEMBER):
            self._best_weights = list(np.load(io.BytesIO(content)).values())

    def score_policy(self, should_stop: StopCheck) -> Metrics:
        """Score the policy, apply the plateau rule and `stop_at`, and return the metrics.

        There are none if `should_stop()`, because truncated episodes give a biased score.
        """
        model, state, settings = self._model, self._state, self._model.settings
        episodes = self._run_policy(range(settings.validation.episodes), should_stop).episodes
        is_truncated, state.scored_at = should_stop(), state.step
        if is_truncated:
            return {}
        metrics = summarize_episodes(episodes, model.objective)
        score = metrics["score"]
        if state.best_score is None or score >= state.best_score:
            state.best_score, self._best_weights = score, model.get_weights()
        has_learned = metrics.get("success", 1) > 0 and stopping.is_improvement(
            score, state.baseline_score, _MIN_SCORE_GAIN
        )
        stopping.record_score(state, settings, score if has_learned else None, _MIN_SCORE_GAIN)
        if settings.stop_at is not None and metrics["return"] >= settings.stop_at:
            state.last_step, state.limiting_budget, self._best_weights = state.step, "stop_at", []
        return metrics

    def select_final_weights(self, loop: TrainingLoop, should_stop: StopCheck) -> ReplayBuffer:
        """Restore the best weights if they are clearly better on new seeds.

        The best score itself is the maximum of noisy means, so it cannot decide.

        Returns:
            Episodes of the selected weights. There are none if `should_stop()` at the start.
        """
        model, count = self._model, self._model.settings.validation.episodes
        latest = self._run_policy(range(count), should_stop)
        if should_stop() or not self._best_weights:
            return latest.buffer
        score = float(score_episodes(latest.episodes, model.objective).mean())
        if not stopping.is_improvement(self._state.best_score or 0, score, _MIN_SCORE_GAIN):
            return latest.buffer
        indices, final_weights = (
            range(count, count * (1 + FINAL_EPISODE_FACTOR)),
            model.get_weights(),
        )
        final = self._run_policy(indices, should_stop)
        with loop.suspend_checkpoints():
            model.set_weights(self._best_weights)
            best = self._run_policy(indices, should_stop)
            if not should_stop() and self._is_clearly_better(best, final):
                log.info("Keeping the weights of the best validation score.")
                return best.buffer
            model.set_weights(final_weights)
        return final.buffer

    def _run_policy(self, indices: range, should_stop: StopCheck) -> _PolicyEpisodes:
        model, state = self._model, self._state
        result = _PolicyEpisodes([], make_replay_buffer(model, VALIDATION_BUFFER))
        if should_stop():
            return result
        for episode in self._source.iterate_validation_episodes(model, state, indices, should_stop):
            result.buffer.add_episode(episode)
            result.episodes.append(
                replace(episode, observations={}, features={}, alternative_observations={})
            )
        state.validation_steps += sum(map(len, result.episodes))
        return result

    def _is_clearly_better(self, candidate: _PolicyEpisodes, other: _PolicyEpisodes) -> bool:
        """Return whether the mean scores differ by two standard errors."""
        scores, other_scores = (
            score_episodes(result.episodes, self._model.objective) for result in (candidate, other)
        )
        standard_error = np.sqrt((scores.var() + other_scores.var()) / len(scores))
        return bool(scores.mean() - other_scores.mean() > 2 * standard_error)
