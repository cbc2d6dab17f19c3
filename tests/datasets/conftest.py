import numpy as np
import pytest

from tests.helpers import read_episodes


@pytest.fixture
def read_csv(tmp_path):
    def write_and_read(text, settings=None, encoding="utf-8"):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_episodes(tmp_path / "log.csv", settings)

    return write_and_read


@pytest.fixture
def read_npz(tmp_path):
    def write_and_read(arrays, settings=None):
        arrays = {name: array for name, array in arrays.items() if array is not None}
        np.savez(tmp_path / "log.npz", **arrays)
        return read_episodes(tmp_path / "log.npz", settings)

    return write_and_read


@pytest.fixture
def small_chunks(monkeypatch):
    """Make every chunk and partition small, so that episodes span them."""
    for name, value in {
        "csv_reader._CHUNK_CELLS": 1,
        "parquet_reader._MAX_CHUNK_ROWS": 7,
        "arrays.CHUNK_BYTES": 1500,
        "grouping._PARTITION_BYTES": 3000,
    }.items():
        monkeypatch.setattr(f"rewardsim_tf.datasets.{name}", value)
