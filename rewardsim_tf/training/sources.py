"""The interface of a source of episodes: an environment, or a logged dataset."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import Spec
from rewardsim_tf.core.task import LabeledEpisode, Task
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.simulator import BufferSettings, Settings

type StopCheck = Callable[[], bool]
"""Returns whether the time is spent. It may write a checkpoint, or raise at a signal."""

VALIDATION_BUFFER = BufferSettings(capacity=20_000, megabytes=128)


class Prefill(NamedTuple):
    """The episodes that training starts with, and the task that they imply.

    Attributes:
        fingerprint: a checksum of the dataset, or of the environment's first time steps.
    """

    task: Task
    episodes: list[LabeledEpisode]
    validation_episodes: list[LabeledEpisode]
    fingerprint: str = ""


class EpisodeSource(Protocol):
    """Supplies the episodes of one worker."""

    def load_prefill(
        self, model_spec: Spec | None, timeout: float, task: Task | None = None
    ) -> Prefill:
        """Return the first episodes.

        Args:
            model_spec: the spec of an existing model, which the episodes must fit.
            timeout: the seconds for which an environment collects training episodes. A dataset is
                always read whole.
            task: the task of an existing run, which is then not inferred again.
        """

    def has_fingerprint(self, fingerprint: str, spec: Spec) -> bool:
        """Return whether this is the source of a run with `fingerprint` and `spec`."""

    def iterate_new_episodes(
        self, model: LatentSimulator, state: TrainingState, should_stop: StopCheck
    ) -> Iterator[LabeledEpisode]:
        """Yield the episodes of one round, from the index `state.num_episodes` on."""


def make_timeout_check(timeout: float) -> StopCheck:
    """Return a check of whether `timeout` seconds have passed since this call."""
    deadline = time.monotonic() + timeout
    return lambda: time.monotonic() >= deadline


def refuse_feature_source(settings: Settings, source: str, reason: str) -> None:
    """Raise if a feature comes from `source`, a key of `features.<name>`, for `reason`."""
    for name, feature in settings.features.items():
        if getattr(feature, source):
            raise RewardSimError(f"features.{name}.{source} is set, but {reason} or a function.")
