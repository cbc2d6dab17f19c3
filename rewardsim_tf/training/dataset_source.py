"""Episodes from a logged dataset, of which the replay buffer may hold only a part."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from rewardsim_tf.autoconfig.task_inference import infer_task
from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.goal_rule import choose_goal_rule
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import Spaces
from rewardsim_tf.core.spec import Spec
from rewardsim_tf.core.task import LabeledEpisode, Task
from rewardsim_tf.data.feature_extraction import FeatureExtractor
from rewardsim_tf.datasets import open_dataset
from rewardsim_tf.datasets.index import DatasetIndex, ReservoirSampler
from rewardsim_tf.datasets.inspection import describe_unused_rows
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.training.action_matching import renumber_spec
from rewardsim_tf.training.sources import (
    VALIDATION_BUFFER,
    EpisodeSource,
    Prefill,
    StopCheck,
    refuse_feature_source,
)

log = logging.getLogger(__name__)


class DatasetSource(EpisodeSource):
    """Reads a dataset once, keeping a sample that fits the buffer. The rest is read again later.

    Args:
        declared_spaces: those of an environment that was named beside the data, if any.
        features: by name, the functions and Keras models that were passed in Python.
        worker: this worker's index, and the number of workers that share the episodes.
        stored_fingerprint: that of an existing run. A format-1 run's log is read as it was then.
    """

    def __init__(
        self,
        settings: Settings,
        declared_spaces: Spaces | None,
        features: Mapping[str, Any],
        worker: tuple[int, int] = (0, 1),
        stored_fingerprint: str | None = None,
    ) -> None:
        refuse_feature_source(settings, "info", "logged episodes have no info. Use a field")
        if "actions" in (settings.loss.negatives or ()):
            raise RewardSimError(
                "loss.negatives: `actions` needs an environment to try other actions in, and "
                "logged episodes have none. Use `episode` or `random`."
            )
        self._settings, self._declared_spaces, self._worker = settings, declared_spaces, worker
        self._extract_features = FeatureExtractor(settings.features, features)
        self._stored_fingerprint = stored_fingerprint
        self._stream: Iterator[Episode] | None = None
        self._index: DatasetIndex | None = None
        buffer = settings.buffer
        self._samplers = {
            RandomStream.TRAIN: ReservoirSampler(
                buffer.megabytes, buffer.capacity, count_steps=buffer.unit == "steps"
            ),
            RandomStream.VALIDATION: ReservoirSampler(
                VALIDATION_BUFFER.megabytes, VALIDATION_BUFFER.capacity
            ),
        }

    def load_prefill(
        self, model_spec: Spec | None, timeout: float, task: Task | None = None
    ) -> Prefill:
        settings, index = self._settings, self._get_index(model_spec)
        dataset = index.dataset
        spaces = self._declared_spaces or dataset.spaces
        # Declared actions say what the dataset's numbers mean, whatever order a model has.
        declared_actions = spaces.actions if spaces else None
        actions = index.resolve_actions(
            declared_actions or (model_spec.actions if model_spec else None)
        )
        rule = choose_goal_rule(index.get_episode_summaries(), settings.goal, dataset.path)
        if not index.count_episodes(RandomStream.VALIDATION):
            raise RewardSimError(
                f"{dataset.path} has {index.episodes} episodes, too few for a validation split. "
                "Log at least 20, or run `rewardsim-tf inspect` to see whether a boundary is "
                "missing."
            )
        if not index.count_episodes(RandomStream.TRAIN):
            raise RewardSimError(
                f"{dataset.path} has no training episode for worker {self._worker[0]} of "
                f"{self._worker[1]}. Log more episodes, or use fewer workers."
            )
        log.info("Read %s episodes, %s steps.", f"{index.episodes:,}", f"{index.steps:,}")
        for message in describe_unused_rows(index, rule):
            log.warning("%s", message)
        episodes, validation = (
            list(map(self._extract_features, index.take_sample(split))) for split in self._samplers
        )
        self._num_sampled = len(episodes)
        if task is None:
            leaves = index.infer_leaves(spaces, settings.leaves)
            spec = Spec(leaves=leaves, actions=actions, columns=tuple(dataset.columns))
            model_spec = model_spec and renumber_spec(model_spec, actions)
            task = infer_task(spec, rule, episodes, settings, model_spec)
        return Prefill(
            task,
            [task.label_episode(episode) for episode in episodes],
            [task.label_episode(episode) for episode in validation],
            index.fingerprint_with_features,
        )

    def has_fingerprint(self, fingerprint: str, spec: Spec) -> bool:
        return self._get_index(spec).fingerprint_with_features == fingerprint

    def iterate_new_episodes(
        self, model: LatentSimulator, state: TrainingState, should_stop: StopCheck
    ) -> Iterator[LabeledEpisode]:
        buffer, size = model.settings.buffer, 0
        has_evicted = state.num_buffered_episodes < state.num_episodes
        if self._samplers[RandomStream.TRAIN].is_complete and not has_evicted:
            return
        if self._stream is None:
            self._stream = self._open_stream(model.task, state.num_episodes)
        while size < (buffer.refresh or 0):
            episode = model.task.label_episode(self._extract_features(next(self._stream)))
            size += max(len(episode), 1) if buffer.unit == "steps" else 1
            yield episode

    def iterate_episodes_at(self, prefill: Prefill, indices: range) -> Iterator[LabeledEpisode]:
        """Yield again the training episodes at `indices`. Those of `prefill` have the lowest."""
        yield from prefill.episodes[indices.start : indices.stop]
        first = max(indices.start, self._num_sampled)
        stream = self._open_stream(prefill.task, first)
        for episode in itertools.islice(stream, max(indices.stop - first, 0)):
            yield prefill.task.label_episode(self._extract_features(episode))

    def _get_index(self, model_spec: Spec | None) -> DatasetIndex:
        """Return the index, which the first call builds by reading the whole dataset."""
        if self._index is None:
            settings, columns = self._settings, model_spec.columns if model_spec else ()
            fields = {name: value.field for name, value in settings.features.items() if value.field}
            dataset = open_dataset(settings.data, columns, fields, self._stored_fingerprint)
            self._index = DatasetIndex(dataset, self._samplers, settings.seed, self._worker)
        return self._index

    def _open_stream(self, task: Task, episode_index: int) -> Iterator[Episode]:
        offset = episode_index - self._num_sampled
        return self._get_index(task.spec).iterate_episodes(
            RandomStream.TRAIN, self._settings.seed, offset
        )
