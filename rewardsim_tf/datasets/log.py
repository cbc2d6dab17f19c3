"""What every reader receives and returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import Spaces
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.fields import FieldMapping
from rewardsim_tf.datasets.locations import wrap_read_errors
from rewardsim_tf.settings.data import DataSettings


@dataclass(frozen=True)
class ReaderOptions:
    """How to read a dataset.

    Attributes:
        fields: `settings.fields`, and the fields of the features.
        column_order: a trained model's `Spec.columns`.
        is_format_1: whether to read the episodes as the training of a format-1 run did.
    """

    settings: DataSettings
    fields: FieldMapping
    column_order: Sequence[str] = ()
    is_format_1: bool = False

    def get_autoreset_mode(self, layout: str) -> str:
        """Return the autoreset mode for rows in `layout`."""
        is_applicable = layout == "transitions" and not self.is_format_1
        return self.settings.autoreset if is_applicable else "disabled"


@dataclass(frozen=True)
class Shard:
    """Episodes that are read together, in the same order each time.

    Attributes:
        origin: the file, for error messages.
        split: the split that the dataset itself reserves these episodes for, if any.
    """

    origin: Path
    read: Callable[[], Iterable[EpisodeBatch]]
    split: RandomStream | None = None

    def __call__(self) -> Iterator[Episode]:
        """Yield the episodes one at a time."""
        for batch in self.read_batches():
            yield from batch

    def read_batches(self) -> Iterator[EpisodeBatch]:
        """Yield the episodes in batches."""
        with wrap_read_errors(self.origin):
            yield from self.read()


@dataclass(frozen=True)
class OfflineDataset:
    """Logged episodes, which are read on demand.

    Attributes:
        spaces: what the files declare, if anything.
        columns: the columns of a table that form the observation.
        is_episodic: whether the format stores episodes separately, so no boundary can be missing.
        invalid_counts: by shard that has been read, the number of episodes marked as invalid.
        is_format_1: as in `ReaderOptions`.
    """

    path: str
    format: str
    shards: list[Shard]
    spaces: Spaces | None = None
    columns: Sequence[str] = ()
    is_episodic: bool = False
    invalid_counts: dict[Path, int] = field(default_factory=dict)
    is_format_1: bool = False
