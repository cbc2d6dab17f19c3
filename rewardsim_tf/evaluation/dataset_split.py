"""Selecting the episodes of a dataset that a run was not trained on."""

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.task import LabeledEpisode
from rewardsim_tf.datasets import open_dataset
from rewardsim_tf.datasets.fingerprint import is_same_episodes
from rewardsim_tf.datasets.index import DatasetIndex, ReservoirSampler
from rewardsim_tf.evaluation.rollouts import MAX_MEGABYTES, MAX_STEPS
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.settings.data import DataSettings

# The fraction of the memory limits that each split may fill.
_SPLIT_FRACTIONS = {RandomStream.TEST: 1.0, RandomStream.TRAIN: 0.8, RandomStream.VALIDATION: 0.1}


def load_test_episodes(run: Run, data: DataSettings, seed: int) -> list[LabeledEpisode]:
    """Return a sample of the test split of the run's own dataset, or of all of another dataset.

    Args:
        run: supplies the task and the fingerprint of the training data.
        data: names the dataset.
        seed: selects the sample.
    """
    record, training_path = run.record(), run.settings().data.path
    if data.path is None:
        raise RewardSimError(
            f"{run.path} was trained on an environment given in Python. "
            "Pass that environment again, or --env or --data."
        )

    def index_dataset(fingerprint: str | None) -> DatasetIndex:
        samplers = {
            split: ReservoirSampler(MAX_MEGABYTES * fraction, int(MAX_STEPS * fraction))
            for split, fraction in _SPLIT_FRACTIONS.items()
        }
        dataset = open_dataset(data, record.task.spec.columns, fingerprint=fingerprint)
        return DatasetIndex(dataset, samplers, seed)

    index = index_dataset(record.fingerprint if training_path else None)
    is_training_data = is_same_episodes(index.fingerprint, record.fingerprint)
    if index.dataset.is_format_1 and not is_training_data:
        # Only a format-1 run's own dataset is read as its training read it.
        index = index_dataset(None)
    # This refuses actions that the model cannot take.
    index.resolve_actions(record.task.spec.actions)
    if not is_training_data and data.path == training_path:
        raise RewardSimError(
            f"{data.path} has changed since training, so its test split is unknown. "
            "Pass --data with episodes that the run was not trained on."
        )
    splits = [RandomStream.TEST] if is_training_data else list(_SPLIT_FRACTIONS)
    episodes = [episode for split in splits for episode in index.take_sample(split)]
    if not episodes:
        raise RewardSimError(
            f"{data.path} has too few episodes for a test split. Pass --data with other episodes."
        )
    return [record.task.label_episode(episode) for episode in episodes]
