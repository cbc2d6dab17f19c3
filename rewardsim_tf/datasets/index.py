"""One pass over a dataset: validate, count, split, and keep a bounded random sample."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.goal_rule import Summaries
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import Spaces, make_leaves, make_numbered_actions
from rewardsim_tf.core.spec import Actions, Leaf
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.fingerprint import Fingerprint
from rewardsim_tf.datasets.log import OfflineDataset
from rewardsim_tf.datasets.sampling import ReservoirSampler
from rewardsim_tf.datasets.spill import SpillFile
from rewardsim_tf.datasets.statistics import DatasetStatistics, EpisodeSummaries
from rewardsim_tf.settings.simulator import LeafSettings

__all__ = ["DatasetIndex", "ReservoirSampler"]

# The position of each held-out split among every ten episodes with the same outcome.
_SPLIT_POSITIONS = {RandomStream.VALIDATION: 3, RandomStream.TEST: 7}
_OTHER_WORKER = 255

log = logging.getLogger(__name__)


class DatasetIndex:
    """The contents of a dataset. Its training, validation and test splits depend on it alone.

    Args:
        samples: the sampler that receives each split's episodes.
        seed: seeds the samples.
        worker: this worker's index, and the number of workers. Training episodes are divided
            among them by shard or, if there are too few shards, by episode.
        observe_batch: is called with every batch.
    """

    def __init__(
        self,
        dataset: OfflineDataset,
        samples: Mapping[RandomStream, ReservoirSampler],
        seed: int = 0,
        worker: tuple[int, int] = (0, 1),
        observe_batch: Callable[[EpisodeBatch], None] | None = None,
    ) -> None:
        self.dataset = dataset
        self.statistics = DatasetStatistics()
        self._samples = samples
        self._fingerprint = Fingerprint(dataset.is_format_1)
        self._summaries = EpisodeSummaries()
        self._splits: SpillFile[np.ndarray] = SpillFile()
        self._split_counts = [Counter[int]() for _ in dataset.shards]
        self._scan_shards(np.random.default_rng(seed), *worker, observe_batch)
        if not self.steps:
            raise RewardSimError(f"{dataset.path} holds no steps. Check the path and the files.")
        if not self.statistics.end_is_certain:
            self._summaries.infer_time_limit(self.statistics.length_counts)

    @property
    def fingerprint(self) -> str:
        """A checksum of every field of the episodes but their features."""
        return self._fingerprint.get_digest()

    @property
    def fingerprint_with_features(self) -> str:
        """`fingerprint`, followed by a checksum of the features if any were read."""
        return self._fingerprint.get_digest(include_features=True)

    @property
    def episodes(self) -> int:
        """The number of episodes."""
        return self.statistics.length_counts.total()

    @property
    def steps(self) -> int:
        """The number of steps."""
        return sum(length * count for length, count in self.statistics.length_counts.items())

    @property
    def time_limit(self) -> int | None:
        """The length at which a termination is read as a truncation."""
        return self._summaries.time_limit

    def get_episode_summaries(self) -> Summaries:
        """Return the summaries of all episodes that have a step."""
        return self._summaries

    def take_sample(self, split: RandomStream) -> list[Episode]:
        """Remove and return the sampled episodes of `split`."""
        return [self._finalize_episode(episode) for episode in self._samples[split].take()]

    def count_episodes(self, split: RandomStream) -> int:
        """Return the number of this worker's episodes in `split`."""
        return sum(counts[split] for counts in self._split_counts)

    def iterate_episodes(self, split: RandomStream, seed: int, first: int = 0) -> Iterator[Episode]:
        """Yield the episodes of `split` indefinitely from index `first`, in shuffled shards."""
        epoch, skip_count = divmod(first, self.count_episodes(split))
        while True:
            for index in np.random.default_rng([seed, epoch]).permutation(len(self.dataset.shards)):
                if skip_count >= self._split_counts[index][split]:
                    skip_count -= self._split_counts[index][split]
                    continue
                splits = np.concatenate(list(self._splits.read(index)))
                for batch in self.dataset.shards[index].read_batches():
                    # A file that has grown since the scan still gives the same episodes.
                    indices = np.flatnonzero(batch.lengths)[: len(splits)]
                    selected, splits = (
                        indices[splits[: len(indices)] == split],
                        splits[len(indices) :],
                    )
                    for episode_index in selected[skip_count:]:
                        yield self._finalize_episode(batch.get_episode(episode_index))
                    skip_count = max(skip_count - len(selected), 0)
            epoch += 1

    def infer_leaves(
        self, declared: Spaces | None, overrides: Mapping[str, LeafSettings]
    ) -> tuple[Leaf, ...]:
        """Decide how to read each leaf, from `overrides`, `declared` and all episodes."""
        return make_leaves(self.statistics.leaves, declared, overrides, is_exhaustive=True)

    def resolve_actions(self, declared: Actions | None) -> Actions:
        """Return the `declared` actions or else the dataset's, with `untried` and `masked` set."""
        if (episode := self.statistics.non_discrete_episode) is not None:
            raise episode.error(
                f"its actions are continuous or compound ({episode.actions.dtype}, shape "
                f"{episode.actions.shape[1:]}), and only discrete ones can be planned",
                "Store each action as one integer or name",
            )
        actions = declared or self._infer_actions()
        untried = tuple(np.flatnonzero(self.count_actions(actions) == 0).tolist())
        is_masked = self.statistics.mask_shape is not None
        return actions.model_copy(update={"untried": untried, "masked": is_masked})

    def count_actions(self, actions: Actions) -> np.ndarray:
        """Return `[num_actions]`: the number of steps that take each of `actions`."""
        logged = self.statistics.action_counts
        if len(set(map(type, logged))) > 1:
            raise RewardSimError(
                f"{self.dataset.path} mixes numbered and named actions. Use one kind."
            )
        indices, counts = actions.get_indices(np.array(list(logged))), np.array([*logged.values()])
        return np.bincount(indices + 1, counts, actions.size + 1)[1:].astype(np.int64)

    def _infer_actions(self) -> Actions:
        logged = self.statistics.action_counts
        codes = sorted(action for action in logged if isinstance(action, int))
        if not codes:
            return Actions(names=tuple(sorted(map(str, logged))))
        span, (mask_width, *_) = codes[-1] - codes[0] + 1, self.statistics.mask_shape or (0,)
        if span < mask_width and 0 <= codes[0] <= codes[-1] <= mask_width:
            return make_numbered_actions(int(codes[-1] == mask_width), mask_width)
        if span == mask_width or (span <= 2 * len(codes) and len(codes) != mask_width):
            return make_numbered_actions(codes[0], span)
        return Actions(names=tuple(map(str, codes)), codes=tuple(codes))

    def _scan_shards(
        self,
        rng: np.random.Generator,
        worker_index: int,
        worker_count: int,
        observe_batch: Callable[[EpisodeBatch], None] | None,
    ) -> None:
        outcome_counts, training_count = np.zeros(4, np.int64), 0
        reserved_splits = {shard.split for shard in self.dataset.shards}
        positions = {s: p for s, p in _SPLIT_POSITIONS.items() if s not in reserved_splits}
        training_shards = np.cumsum([shard.split is None for shard in self.dataset.shards]) - 1
        is_by_shard = sum(shard.split is None for shard in self.dataset.shards) >= worker_count
        is_quiet = not log.isEnabledFor(logging.INFO)
        with tqdm(desc="reading", unit=" episodes", disable=is_quiet or None, leave=False) as bar:
            for shard_index, shard in enumerate(self.dataset.shards):
                for batch in shard.read_batches():
                    bar.update(len(batch))
                    self.statistics.update(batch)
                    if observe_batch:
                        observe_batch(batch)
                    indices, table = np.flatnonzero(batch.lengths), batch.summarize()
                    self._summaries.append(table, batch.lengths[indices])
                    if shard.split is None:
                        splits = _assign_splits(table, outcome_counts, positions)
                    else:
                        splits = np.full(len(table), shard.split, np.uint8)
                    self._fingerprint.update(batch, splits)
                    is_training = splits == RandomStream.TRAIN
                    counts = training_count + np.cumsum(is_training)
                    training_count += int(is_training.sum())
                    owners = (
                        training_shards[shard_index] if is_by_shard else counts
                    ) % worker_count
                    splits[is_training & (owners != worker_index)] = _OTHER_WORKER
                    self._splits.append(splits, shard_index)
                    priorities = rng.random(len(splits))
                    for split in (RandomStream.TRAIN, *_SPLIT_POSITIONS):
                        mask = splits == split
                        self._split_counts[shard_index][split] += int(mask.sum())
                        if split in self._samples:
                            self._samples[split].offer(batch, indices[mask], priorities[mask])

    def _finalize_episode(self, episode: Episode) -> Episode:
        """Apply what only the whole dataset shows: its time limit, and its type of actions."""
        if len(episode) == self.time_limit:
            episode = replace(episode, terminated=False)
        example = self.statistics.non_discrete_episode
        if example is None or episode.actions.ndim > 1 or episode.actions.dtype.kind != "i":
            return episode
        # In a small batch, continuous or compound actions can resemble integers or one-hot rows.
        size, dtype = example.actions[0].size, example.actions.dtype
        actions = episode.actions if size == 1 else np.eye(size)[episode.actions]
        return replace(
            episode, actions=actions.astype(dtype).reshape(-1, *example.actions.shape[1:])
        )


def _assign_splits(
    table: np.ndarray, outcome_counts: np.ndarray, positions: Mapping[RandomStream, int]
) -> np.ndarray:
    """Return the split `[N]` of each row of a summary table, and update `outcome_counts` `[4]`.

    The split is stratified by outcome, so that every split has the rare outcomes.
    """
    outcomes = 2 * table["terminated"] + (table["success"] | (table["last_reward"] > 0))
    splits = np.full(len(table), RandomStream.TRAIN, np.uint8)
    for outcome in np.unique(outcomes):
        indices = np.flatnonzero(outcomes == outcome)
        ranks = (outcome_counts[outcome] + np.arange(len(indices))) % 10
        outcome_counts[outcome] += len(indices)
        for split, position in positions.items():
            splits[indices[ranks == position]] = split
    return splits
