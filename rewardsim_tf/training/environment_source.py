"""Episodes from an environment: the prefill, collection with the model, and validation."""

import logging
import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import gymnasium

from rewardsim_tf.autoconfig.task_inference import infer_task
from rewardsim_tf.collection.driver import VectorDriver
from rewardsim_tf.collection.policies import ExploringPolicy, LookaheadPolicy
from rewardsim_tf.collection.prefill import collect_prefill
from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.goal_rule import EpisodeSummary, NoSignalError, choose_goal_rule
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import infer_leaves
from rewardsim_tf.core.spec import Spec
from rewardsim_tf.core.task import LabeledEpisode, Task
from rewardsim_tf.data.feature_extraction import FeatureExtractor
from rewardsim_tf.envs.branching import check_copies_are_faithful
from rewardsim_tf.envs.environment import EnvFactory, Environment
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.training.action_matching import renumber_spec
from rewardsim_tf.training.environment_fingerprint import compute_fingerprint, matches_fingerprint
from rewardsim_tf.training.sources import (
    EpisodeSource,
    Prefill,
    StopCheck,
    make_timeout_check,
    refuse_feature_source,
)

_VALIDATION_FRACTION, _MAX_VALIDATION_STEPS = 0.5, 2500
# The observations of the validation episodes that are running at one time.
_MAX_VALIDATION_BYTES = 1_000_000_000
# No limit on memory or on validation truncates an episode of at most this length.
_MIN_EPISODE_LIMIT = 1000

log = logging.getLogger(__name__)


class EnvironmentSource(EpisodeSource):
    """Creates environments as they are needed, and closes them with `exit_stack`.

    Args:
        factory: an instance or a factory, in place of `env.id`. An instance cannot be batched.
        features: by name, the functions and Keras models that were passed in Python.
        worker: this worker's index, and the number of workers that divide `collect.steps`.
    """

    def __init__(
        self,
        settings: Settings,
        factory: EnvFactory | None,
        features: Mapping[str, Any],
        exit_stack: ExitStack,
        worker: tuple[int, int] = (0, 1),
    ) -> None:
        refuse_feature_source(settings, "field", "an environment has no fields. Use its info")
        self._settings, self._factory, self._exit_stack = settings, factory, exit_stack
        self._extract_features = FeatureExtractor(settings.features, features)
        self._worker_index, self._num_workers = worker
        self._envs: list[Environment] = []
        self._drivers: dict[int, VectorDriver] = {}
        self._policy: LookaheadPolicy | None = None
        env = self._get_envs(1)[0]
        if env.records_alternatives:
            check_copies_are_faithful(env.env, settings.seed)
        self._episode_limit = env.max_steps
        self._frame_bytes = max(sum(map(_count_bytes, env.spaces.leaves.values())), 1)
        self._max_buffer_frames = int(settings.buffer.megabytes * 1e6 / self._frame_bytes)

    def load_prefill(
        self, model_spec: Spec | None, timeout: float, task: Task | None = None
    ) -> Prefill:
        env, settings, is_chief = self._envs[0], self._settings, self._worker_index == 0
        fingerprint = compute_fingerprint(env) if is_chief else ""
        if task:
            env.remap_actions(task.spec.actions)
        elif model_spec:
            model_spec = renumber_spec(model_spec, env.actions)
        self._limit_episodes(self._max_buffer_frames)
        has_timed_out = make_timeout_check(timeout)
        episodes = list(map(self._extract_features, collect_prefill(env, settings, has_timed_out)))
        try:
            task = task or self._infer_task(episodes, model_spec)
        except NoSignalError as error:
            if not has_timed_out():
                raise
            cause = f"minutes={settings.minutes:g} ended the prefill after {timeout:.3g} s"
            raise NoSignalError(f"{cause}, so raise it. {error}") from None
        num_steps = sum(map(len, episodes))
        log.info("Prefill: %s episodes, %s steps.", f"{len(episodes):,}", f"{num_steps:,}")
        num_steps = min(int(num_steps * _VALIDATION_FRACTION), _MAX_VALIDATION_STEPS)
        should_stop, stream = (
            make_timeout_check(timeout * _VALIDATION_FRACTION),
            RandomStream.VALIDATION,
        )
        validation = (
            collect_prefill(env, settings, should_stop, stream, num_steps + 1) if is_chief else []
        )
        return Prefill(
            task,
            [task.label_episode(episode) for episode in episodes],
            [task.label_episode(self._extract_features(episode)) for episode in validation],
            fingerprint,
        )

    def has_fingerprint(self, fingerprint: str, spec: Spec) -> bool:
        return matches_fingerprint(self._envs[0], fingerprint)

    def check_leaves(self, spec: Spec) -> None:
        """Raise a RewardSimError unless the observation space has the leaves of a run's `spec`."""
        env = self._envs[0]
        for leaf in spec.leaves:
            space = env.spaces.leaves.get(leaf.name)
            if space is None or math.prod(space.shape or ()) != math.prod(leaf.shape):
                raise RewardSimError(
                    f"The run's model takes {leaf.name} of shape {leaf.shape}, which {env.name} "
                    "does not have. Use the environment of the run, or choose another --out."
                )

    def iterate_new_episodes(
        self, model: LatentSimulator, state: TrainingState, should_stop: StopCheck
    ) -> Iterator[LabeledEpisode]:
        settings, collect = model.settings, model.settings.collect
        size, first_index = settings.buffer.refresh or 0, state.num_episodes
        max_steps = (collect.steps - state.environment_steps) // self._num_workers
        max_frames = max(self._max_buffer_frames, _MIN_EPISODE_LIMIT)
        if settings.buffer.unit == "steps":
            # Episodes are whole, so a round that overshoots lets the next ones collect less.
            indices, min_steps = range(first_index, sys.maxsize), size - state.surplus_steps
            max_steps = min(max_steps, size + min(settings.buffer.capacity // 2, max_frames))
        else:
            indices, min_steps = range(first_index, first_index + size), sys.maxsize
            max_steps = min(max_steps, max_frames)
        if min(min_steps, max_steps) <= 0:
            return
        driver, lookahead = self._get_actor(model, state, collect.num_envs or 1)
        self._limit_episodes(self._episode_limit)
        policy = ExploringPolicy(
            lookahead if collect.policy == "planner" else None,
            collect.exploration or [1],
            (collect.max_repeat or 1) if collect.policy == "planner" else 1,
        )
        for episode in driver.run_episodes(
            policy,
            self._settings.seed,
            RandomStream.TRAIN,
            indices,
            min_steps=min_steps,
            max_steps=max_steps,
            should_stop=should_stop,
        ):
            yield model.task.label_episode(self._extract_features(episode))

    def iterate_validation_episodes(
        self, model: LatentSimulator, state: TrainingState, indices: range, should_stop: StopCheck
    ) -> Iterator[LabeledEpisode]:
        """Yield the validation episodes at `indices`, without exploration.

        Endless episodes are truncated, so that one score fits in memory and in `collect.steps`.
        """
        count = model.settings.validation.episodes
        driver, policy = self._get_actor(model, state, count)
        max_steps = min(model.settings.collect.steps, _MAX_VALIDATION_BYTES // self._frame_bytes)
        self._limit_episodes(max_steps // count)
        for episode in driver.run_episodes(
            policy, self._settings.seed, RandomStream.VALIDATION, indices, should_stop=should_stop
        ):
            yield model.task.label_episode(self._extract_features(episode))

    def _infer_task(self, episodes: list[Episode], model_spec: Spec | None) -> Task:
        env, settings = self._envs[0], self._settings
        is_masked = any(episode.action_masks is not None for episode in episodes)
        actions = env.actions.model_copy(update={"masked": is_masked, "untried": ()})
        spec = Spec(leaves=infer_leaves(episodes, env.spaces, settings.leaves), actions=actions)
        summaries = Counter(map(EpisodeSummary.from_episode, episodes))
        rule = choose_goal_rule(summaries, settings.goal, env.name)
        return infer_task(spec, rule, episodes, settings, model_spec)

    def _limit_episodes(self, max_steps: int) -> None:
        for env in self._envs:
            env.max_steps = min(self._episode_limit, max(max_steps, _MIN_EPISODE_LIMIT))

    def _get_actor(
        self, model: LatentSimulator, state: TrainingState, num_envs: int
    ) -> tuple[VectorDriver, LookaheadPolicy]:
        envs = self._get_envs(num_envs)
        if len(envs) not in self._drivers:
            for env in envs:
                env.remap_actions(model.task.spec.actions)
            self._drivers[len(envs)] = VectorDriver(envs, model.task.goal)
        self._policy = self._policy or LookaheadPolicy(model)
        self._policy.calibration = state.calibration
        return self._drivers[len(envs)], self._policy

    def _get_envs(self, count: int) -> list[Environment]:
        count = 1 if isinstance(self._factory, gymnasium.Env) else count
        while len(self._envs) < count:
            env = self._exit_stack.enter_context(Environment(self._settings.env, self._factory))
            env.record_features(self._settings.features)
            env.records_alternatives = "actions" in (self._settings.loss.negatives or ())
            self._envs.append(env)
        return self._envs[:count]


def _count_bytes(space: gymnasium.Space[Any]) -> int:
    return math.prod(space.shape or ()) * (space.dtype.itemsize if space.dtype else 1)
