"""Parquet files as chunks of typed cells, and the directory layout of LeRobot."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import ROOT_LEAF_NAME
from rewardsim_tf.datasets.cells import TableChunk
from rewardsim_tf.datasets.fields import FieldMapping
from rewardsim_tf.datasets.rows import CHUNK_BYTES

PARQUET_SUFFIXES = (".parquet", ".pq")
_MAX_CHUNK_ROWS = 100_000


def read_parquet_chunks(file: Path) -> Iterator[TableChunk]:
    """Yield the non-empty rows of `file`, numbered from 1, with structs as dotted columns."""
    with pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as reader:
        # Dictionary and run-length encoding hide the size of a row, so one row is decoded.
        probe = next(reader.iter_batches(1), None)
        row_bytes = 1 if probe is None else max(probe.nbytes, 1)
        first_row = 1
        for batch in reader.iter_batches(min(CHUNK_BYTES // row_bytes + 1, _MAX_CHUNK_ROWS)):
            cells = [
                item
                for name, column in zip(batch.schema.names, batch.columns, strict=True)
                if not name.startswith("__index_level_")
                for item in _flatten_column(name, column)
            ]
            is_data = np.any([column.is_valid() for _, column in cells], axis=0)
            if is_data.any():
                cells = [(name, column.filter(is_data)) for name, column in cells]
                yield TableChunk(cells, first_row + np.flatnonzero(is_data))
            first_row += len(batch)


def find_lerobot_files(path: Path, files: list[Path], fields: FieldMapping) -> list[Path]:
    """Return those of `files` that hold frames if `path` is a LeRobot root, and otherwise none."""
    info_file = path / "meta" / "info.json"
    if not info_file.is_file():
        return []
    features = json.loads(info_file.read_bytes()).get("features", {})
    videos = [name for name, feature in features.items() if feature.get("dtype") == "video"]
    if videos and ROOT_LEAF_NAME not in fields:
        raise RewardSimError(
            f"{path} stores {videos[0]!r} as video, which is not decoded. To use other features "
            "only, name them: --set data.fields.observation=observation.state."
        )
    return [file for file in files if file.is_relative_to(path / "data")]


def _flatten_column(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not pa.types.is_struct(column.type):
        yield name, column
        return
    children = dict(zip(column.type.names, column.flatten(), strict=True))
    if children.keys() == {"bytes", "path"}:
        # Hugging Face's image feature: the content of a file, or else its path.
        is_embedded = children["bytes"].null_count < len(column)
        yield name, children["bytes" if is_embedded else "path"]
        return
    for key, child in children.items():
        yield from _flatten_column(f"{name}.{key}", child)
