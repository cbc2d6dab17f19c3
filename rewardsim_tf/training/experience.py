"""The episodes that one worker trains on: its replay buffer, its refresh, and its batches."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import tensorflow as tf

from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.task import LabeledEpisode
from rewardsim_tf.data.augmentation import ImageWarp
from rewardsim_tf.data.batch import Batch
from rewardsim_tf.data.pipeline import BatchPipeline
from rewardsim_tf.data.replay_buffer import ReplayBuffer
from rewardsim_tf.data.window_sampler import WindowSampler
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.simulator import BufferSettings
from rewardsim_tf.training.hard_transitions import HardTransitionMiner
from rewardsim_tf.training.schedules import compute_schedule
from rewardsim_tf.training.sources import EpisodeSource, StopCheck


def make_replay_buffer(
    model: LatentSimulator, settings: BufferSettings, start: int = 0
) -> ReplayBuffer:
    """Return an empty buffer for the task of `model`, whose first position is `start`."""
    actions = model.task.spec.actions
    return ReplayBuffer(settings, actions.size * actions.masked, start)


def add_episodes(
    buffer: ReplayBuffer, episodes: Sequence[LabeledEpisode], state: TrainingState
) -> int:
    """Add training `episodes` to `buffer`, record them in `state`, and return their step count."""
    for episode in episodes:
        buffer.add_episode(episode)
    num_steps = sum(map(len, episodes))
    state.num_episodes += len(episodes)
    state.environment_steps += num_steps
    state.buffer_range = buffer.start, buffer.end
    state.num_buffered_episodes = buffer.num_episodes
    return num_steps


class Experience:
    """Keeps `buffer` supplied from `source`.

    Args:
        seed: seeds this worker's batches.
        batches_per_step: the number of replicas that this worker feeds.
    """

    def __init__(
        self,
        model: LatentSimulator,
        source: EpisodeSource,
        buffer: ReplayBuffer,
        seed: int,
        batches_per_step: int = 1,
    ) -> None:
        self.buffer, self._model, self._source = buffer, model, source
        self._seed, self._batches_per_step, self._warp = seed, batches_per_step, None
        self._miner = HardTransitionMiner(model) if model.settings.batch.hard_fraction else None
        if model.settings.batch.jitter == "always":
            self._warp = ImageWarp(
                model.task.spec, np.random.default_rng([seed, RandomStream.JITTER])
            )

    def refresh_buffer(self, state: TrainingState, should_stop: StopCheck) -> int:
        """Add one round's episodes, count them in `state`, and return their number of steps."""
        # Listed first, so that a checkpoint in mid-collection sees none of them.
        episodes = list(self._source.iterate_new_episodes(self._model, state, should_stop))
        first_new = self.buffer.end
        num_steps = add_episodes(self.buffer, episodes, state)
        if self._miner:
            rng = np.random.default_rng([self._seed, RandomStream.HARD_TRANSITIONS, state.step])
            state.hard_positions = self._miner.find_hard_positions(
                self.buffer, state.hard_positions, first_new, rng
            )
        refresh = self._model.settings.buffer.refresh or 0
        state.surplus_steps = max(state.surplus_steps + num_steps - refresh, 0)
        return num_steps

    def make_dataset(
        self, steps: range, last_step: int, hard_positions: Sequence[int]
    ) -> tf.data.Dataset:
        """Return the batches of `steps`, in a run that ends at `last_step`.

        Args:
            hard_positions: the buffer positions of the transitions to oversample.
        """
        model, factor = self._model, self._batches_per_step
        self._last_step = last_step
        self._sampler = WindowSampler(
            self.buffer,
            model.settings,
            model.objective,
            oversample_goals=True,
            hard_positions=hard_positions,
            warp=self._warp,
        )
        return self._pipeline.make_dataset(range(steps.start * factor, steps.stop * factor))

    @cached_property
    def _pipeline(self) -> BatchPipeline:
        return BatchPipeline(self._sample_batch)

    def _sample_batch(self, index: int) -> Batch:
        step = index // self._batches_per_step
        schedule = compute_schedule(self._model.settings, step, self._last_step)
        rng = np.random.default_rng([self._seed, RandomStream.BATCHES, index])
        return self._sampler.sample_batch(rng, schedule)
