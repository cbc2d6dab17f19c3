"""Arrow streams with one episode per row, which `imitation.data.serialize.save` writes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.cells import convert_typed_cells
from rewardsim_tf.datasets.fields import assign_roles
from rewardsim_tf.datasets.log import OfflineDataset, ReaderOptions, Shard
from rewardsim_tf.datasets.stored_episodes import read_stored_episodes


def open_arrow(path: Path, files: list[Path], options: ReaderOptions) -> OfflineDataset:
    """Open the Arrow `files` at `path`."""
    shards = [Shard(file, partial(_read_file, file, options)) for file in files]
    return OfflineDataset(str(path), "Arrow", shards, is_episodic=True)


def _read_file(file: Path, options: ReaderOptions) -> Iterator[EpisodeBatch]:
    with file.open("rb") as stream, pa.ipc.open_stream(stream) as reader:
        roles = assign_roles(reader.schema.names, options.fields, str(file))
        names = {name for role_names in roles.values() for name in role_names}
        if not pa.types.is_nested(reader.schema.field(roles["action"][0]).type):
            raise ValueError("expected one episode per row, with a list of actions")

        def read_episodes() -> Iterator[Arrays]:
            for batch in reader:
                for index in range(len(batch)):
                    cells = {name: batch[name][index : index + 1] for name in names}
                    yield {name: np.asarray(convert_typed_cells(cells[name])[0]) for name in names}

        yield from read_stored_episodes(enumerate(read_episodes()), roles, options, file)
