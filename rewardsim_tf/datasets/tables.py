"""Tables with one step per row. They are parsed once, into shards in a temporary file."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from tqdm import tqdm

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.images import read_image
from rewardsim_tf.core.spec import ROOT_LEAF_NAME
from rewardsim_tf.datasets.alignment import align_episodes
from rewardsim_tf.datasets.autoreset import mark_resets
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.cells import TableChunk
from rewardsim_tf.datasets.csv_reader import read_csv_chunks
from rewardsim_tf.datasets.fields import get_leaf_keys
from rewardsim_tf.datasets.grouping import group_episodes, read_partition
from rewardsim_tf.datasets.locations import wrap_read_errors
from rewardsim_tf.datasets.log import OfflineDataset, ReaderOptions, Shard
from rewardsim_tf.datasets.parquet_reader import PARQUET_SUFFIXES, read_parquet_chunks
from rewardsim_tf.datasets.rows import Columns, prepare_rows, split_episodes, take_rows
from rewardsim_tf.datasets.spill import SpillFile
from rewardsim_tf.datasets.table_converter import TableConverter

log = logging.getLogger(__name__)


def open_tables(path: Path, files: list[Path], options: ReaderOptions) -> OfflineDataset:
    """Parse the CSV or Parquet `files` at `path`, and group their rows into episodes."""
    table_chunks = _read_table_chunks(files, options)
    first_index, first_chunk = next(table_chunks, (0, None))
    if first_chunk is None:
        raise RewardSimError(f"{path} has no rows below its header.")
    files = files[first_index:]
    converter = TableConverter(files, first_chunk, options)
    source, roles = converter.source, converter.source.field_names
    is_rlds = "is_first" in roles and "is_last" in roles
    layout = options.settings.layout or ("rlds" if is_rlds else "transitions")
    # A leaf is float in every shard if it has a fraction in any chunk.
    dtypes: dict[str, np.dtype] = {}

    def convert_chunks(chunks: Iterator[tuple[int, TableChunk]]) -> Iterator[Columns]:
        for file_index, chunk in chunks:
            columns = converter.convert(chunk, file_index - first_index)
            for key in get_leaf_keys(columns, ROOT_LEAF_NAME):
                if columns[key].dtype.kind in "biuf":
                    dtypes[key] = np.result_type(dtypes.get(key, bool), columns[key])
            yield prepare_rows(columns, source, layout)

    chunks = convert_chunks(chain([(first_index, first_chunk)], table_chunks))
    chunks = mark_resets(chunks, options.get_autoreset_mode(layout), source)
    if "episode" in roles:
        spill = group_episodes(chunks, source)
    else:
        spill = SpillFile()
        for partition, columns in enumerate(split_episodes(chunks, source)):
            spill.append(columns, partition)

    def read_shard(partition: int) -> Iterator[EpisodeBatch]:
        rows = (
            read_partition(spill, partition) if "episode" in roles else next(spill.read(partition))
        )
        rows |= {key: rows[key].astype(dtype, copy=False) for key, dtype in dtypes.items()}
        if not any(column.dtype.hasobject for column in rows.values()):
            yield align_episodes(rows, layout, source)
            return
        # Decoded images are much larger than their cells, so each batch is one episode.
        for start, stop in pairwise([*np.flatnonzero(rows["is_start"]), len(rows["row"])]):
            batch = align_episodes(take_rows(rows, slice(start, stop)), layout, source)
            yield _decode_images(batch, files)

    return OfflineDataset(
        str(path),
        "Parquet" if files[0].suffix.lower() in PARQUET_SUFFIXES else "CSV",
        [Shard(path, partial(read_shard, partition)) for partition in spill.partitions],
        columns=converter.observation_columns,
    )


def _read_table_chunks(
    files: list[Path], options: ReaderOptions
) -> Iterator[tuple[int, TableChunk]]:
    is_quiet = not log.isEnabledFor(logging.INFO)
    with tqdm(desc="parsing", unit=" rows", disable=is_quiet or None, leave=False, delay=1) as bar:
        for file_index, file in enumerate(files):
            is_parquet = file.suffix.lower() in PARQUET_SUFFIXES
            with wrap_read_errors(file):
                for chunk in (
                    read_parquet_chunks(file) if is_parquet else read_csv_chunks(file, options)
                ):
                    bar.update(len(chunk.rows))
                    yield file_index, chunk


def _decode_images(batch: EpisodeBatch, files: list[Path]) -> EpisodeBatch:
    """Replace the paths or file contents in the observations of `batch` by their images."""
    observations = dict(batch.observations)
    for key, cells in batch.observations.items():
        if not cells.dtype.hasobject:
            continue
        images: list[np.ndarray] = []
        for index, cell in enumerate(cells):
            directory = files[batch.locations["file"][index]].parent
            try:
                if not cell:
                    raise RewardSimError("expected an image, got a blank.")
                is_path = isinstance(cell, str)
                images.append(read_image(directory / cell.replace("\\", "/") if is_path else cell))
                if images[-1].shape != images[0].shape:
                    raise RewardSimError(
                        f"expected an image of shape {images[0].shape}, as in earlier rows, got "
                        f"{images[-1].shape}."
                    )
            except RewardSimError as error:
                location = f"{batch.locate_frame(index)}, {batch.source.describe_field(key)}"
                raise RewardSimError(f"{location}: {error}") from None
        observations[key] = np.stack(images)
    return replace(batch, observations=observations)
