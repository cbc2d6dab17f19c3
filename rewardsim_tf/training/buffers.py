"""The chief's training and validation buffers: filling them, saving them and restoring them."""

from collections.abc import Callable

from rewardsim_tf.data.episode_store import EpisodeStore
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.training.dataset_source import DatasetSource
from rewardsim_tf.training.experience import add_episodes, make_replay_buffer
from rewardsim_tf.training.sources import VALIDATION_BUFFER, EpisodeSource, Prefill
from rewardsim_tf.training.validation import score_episodes


class RunBuffers:
    """The buffers as `state` describes them, or filled with the prefill if it describes none.

    An environment's episodes are stored in `run`. A dataset's are read again from `source`.

    Args:
        load_prefill: is called unless the episodes are stored.

    Attributes:
        train, validation: the replay buffer, and the fixed validation episodes.
    """

    def __init__(
        self,
        run: Run,
        model: LatentSimulator,
        source: EpisodeSource,
        state: TrainingState,
        load_prefill: Callable[[], Prefill],
    ) -> None:
        self._state, self._is_stored = state, not isinstance(source, DatasetSource)
        self._train_store = EpisodeStore(run.episodes / "train")
        self._validation_store = EpisodeStore(run.episodes / "validation")
        self.train = make_replay_buffer(model, model.settings.buffer, state.buffer_range[0])
        self.validation = make_replay_buffer(model, VALIDATION_BUFFER, state.validation_range[0])
        if self._is_stored:
            self._train_store.restore(self.train, state.buffer_range[1])
            self._validation_store.restore(self.validation, state.validation_range[1])
        if self.train.num_frames:
            return
        prefill = load_prefill()
        for episode in prefill.validation_episodes:
            self.validation.add_episode(episode)
        if isinstance(source, DatasetSource) and state.num_episodes:
            indices = range(state.num_episodes - state.num_buffered_episodes, state.num_episodes)
            for episode in source.iterate_episodes_at(prefill, indices):
                self.train.add_episode(episode)
        else:
            add_episodes(self.train, prefill.episodes, state)
            state.baseline_score = float(score_episodes(prefill.episodes, model.objective).mean())

    def save_episodes(self) -> None:
        """Write the frames that are not on disk yet, for a checkpoint of the state."""
        if self._is_stored:
            self._train_store.save(self.train)
            self._validation_store.save(self.validation)
            self._state.validation_range = self.validation.start, self.validation.end

    def remove_evicted_chunks(self) -> None:
        """Delete the files that only earlier checkpoints needed."""
        self._train_store.remove_chunks_outside(*self._state.buffer_range)
