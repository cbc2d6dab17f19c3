"""Indexing, splitting, streaming and fingerprinting a dataset."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spec import Spec
from rewardsim_tf.datasets import open_dataset
from rewardsim_tf.datasets.fingerprint import is_same_episodes
from rewardsim_tf.datasets.index import DatasetIndex, ReservoirSampler
from rewardsim_tf.settings.data import DataSettings
from rewardsim_tf.settings.simulator import LeafSettings
from tests import formats
from tests.helpers import make_raw_episode

TRAIN, VALIDATION, TEST = SPLITS = RandomStream.TRAIN, RandomStream.VALIDATION, RandomStream.TEST


def make_numbered_episodes(count):
    """Return episodes of 10 steps whose observations are their index. Every fifth has a goal."""
    return [
        make_raw_episode(
            [0] * 9 + [index % 5 == 0],
            index % 5 == 0,
            observations={"observation": np.full(11, index + 0.5)},
        )
        for index in range(count)
    ]


def get_indices(episodes):
    return [int(formats.frames(episode)[0]) for episode in episodes]


def make_index(path, capacity=10_000, seed=0, worker=(0, 1), **options):
    samples = {split: ReservoirSampler(100, capacity) for split in SPLITS}
    return DatasetIndex(
        open_dataset(DataSettings(path=str(path)), **options), samples, seed, worker
    )


def make_table(**columns):
    """Return 40 episodes of 3 steps, in interleaved rows."""
    rows = np.arange(120)
    table = {"episode": rows * 7 % 40, "obs": rows % 6, "action": rows % 2}
    table |= {"reward": 1.0 * (rows >= 100), "terminated": rows >= 90}
    return pd.DataFrame(table | {name: np.resize(values, 120) for name, values in columns.items()})


@pytest.fixture
def index_table(tmp_path):
    def write_and_index(table, **options):
        table.to_csv(tmp_path / "log.csv", index=False)
        return make_index(tmp_path, **options)

    return write_and_index


def test_splits_are_stratified_and_independent_of_seed(tmp_path, small_chunks):
    formats.write_flat_npz(make_numbered_episodes(100), tmp_path)
    index = make_index(tmp_path)
    train, validation, test = (get_indices(index.take_sample(split)) for split in SPLITS)
    assert (len(train), len(validation), len({*train, *validation, *test})) == (80, 10, 100)
    assert sum(episode_index % 5 == 0 for episode_index in validation) == 2
    assert set(get_indices(make_index(tmp_path, seed=1).take_sample(VALIDATION))) == set(validation)


@pytest.mark.parametrize("name", ["flat-npz", "episode-npz", "csv"])
def test_stream_covers_split_and_resumes_at_any_index(tmp_path, small_chunks, name):
    formats.WRITERS[name](make_numbered_episodes(30), tmp_path)
    index = make_index(tmp_path, capacity=60)
    sequence = get_indices(itertools.islice(index.iterate_episodes(TRAIN, 0), 60))
    assert len(index.take_sample(TRAIN)) == 6
    expected = get_indices(make_index(tmp_path).take_sample(TRAIN))
    assert sorted(sequence[: len(expected)]) == sorted(expected)
    for first in (3, 20, 45):
        resumed = itertools.islice(index.iterate_episodes(TRAIN, 0, first), 15)
        assert get_indices(resumed) == sequence[first : first + 15]


@pytest.mark.parametrize("write", [formats.write_flat_npz, formats.write_episode_npz])
def test_workers_partition_training_episodes(write, tmp_path):
    write(make_numbered_episodes(50), tmp_path)
    whole, *workers = (make_index(tmp_path, worker=s) for s in [(0, 1), (0, 3), (1, 3), (2, 3)])
    parts = [get_indices(worker.take_sample(TRAIN)) for worker in workers]
    assert sorted(itertools.chain(*parts)) == sorted(get_indices(whole.take_sample(TRAIN)))
    assert min(map(len, parts)) >= 10
    validation = get_indices(whole.take_sample(VALIDATION))
    assert all(get_indices(worker.take_sample(VALIDATION)) == validation for worker in workers)


def test_time_limit_marked_as_termination_is_truncation(tmp_path):
    episodes = [make_raw_episode([0] * 10)] * 20 + [
        make_raw_episode([0, 0]),
        make_raw_episode([0, 1]),
    ] * 10
    columns = formats.join(map(formats.transitions, episodes))
    np.savez(tmp_path / "log.npz", **columns)
    assert make_index(tmp_path).time_limit is None
    del columns["timeouts"]
    np.savez(tmp_path / "log.npz", **columns)
    sample = make_index(tmp_path).take_sample(TRAIN)
    assert {(len(episode), episode.terminated) for episode in sample} == {(10, False), (2, True)}


@pytest.mark.parametrize(
    ("columns", "expected_values", "expected_untried"),
    [
        ({"action": [2, 4]}, (2, 3, 4), (1,)),
        ({"action": [2000, 0, 500, 1000]}, (0, 500, 1000, 2000), ()),
        ({"action": [0, 1], "action_mask": ["[1, 1, 1]"]}, (0, 1, 2), (2,)),
        ({"action": [1, 2, 3], "action_mask": ["[1, 1, 1]"]}, (1, 2, 3), ()),
    ],
)
def test_actions_keep_their_codes(index_table, columns, expected_values, expected_untried):
    actions = index_table(make_table(**columns)).resolve_actions(None)
    assert (actions.values, actions.untried) == (expected_values, expected_untried)
    assert actions.names == tuple(map(str, expected_values))


@pytest.mark.parametrize("rows", [[[1.0], [0.0]], [[1.0, 0], [0, 1]]])
def test_continuous_actions_that_resemble_discrete_ones_are_kept(tmp_path, rows):
    episodes = [make_raw_episode([0, 1], actions=np.array(rows) * scale) for scale in (1, 0.5)]
    formats.write_episode_npz(episodes, tmp_path)
    index = make_index(tmp_path)
    assert rows in [episode.actions.tolist() for episode in index.take_sample(TRAIN)]
    with pytest.raises(RewardSimError, match=r"episode_1.npz.*its actions are continuous"):
        index.resolve_actions(None)


def test_files_with_different_observations_are_refused(tmp_path):
    episodes = [
        make_raw_episode([1]),
        make_raw_episode([1], observations={"observation": np.eye(2)}),
    ]
    formats.write_episode_npz(episodes, tmp_path)
    with pytest.raises(RewardSimError, match=r"episode_1.npz.*\(2,\), but .*episode_0.npz"):
        make_index(tmp_path)


@pytest.mark.parametrize(
    ("values", "override", "valid", "expected", "invalid"),
    [
        (["s23", "s4", "x"], "auto", "s4", 1, "s5"),
        (["p", "P"], "codes", "p", 1, 1),
        ([0, 10, 15], "auto", 15, 15, 5),
        ([0.0, 3.0], "auto", 3.5, 3.5, "3"),
        ([0, 3], "vector", 3.5, 3.5, "3"),
        ([0.0, 3.0], "codes", 3, 3, 999),
    ],
)
def test_leaf_accepts_only_its_values(index_table, values, override, valid, expected, invalid):
    index = index_table(make_table(obs=values), capacity=1)
    leaves = index.infer_leaves(None, {"observation": LeafSettings(kind=override)})
    stored = Spec(leaves=leaves, actions=index.resolve_actions(None)).model_dump_json()
    spec = Spec.model_validate_json(stored)
    assert spec.add_batch_dimension(valid)["observation"].tolist() == [expected]
    with pytest.raises(RewardSimError, match="observation"):
        spec.add_batch_dimension(invalid)


def test_categories_that_differ_in_case_are_refused(index_table):
    with pytest.raises(RewardSimError, match=r"'Hall' and 'hall'.*kind=codes"):
        index_table(make_table(obs=["hall", "Hall"])).infer_leaves(None, {})


@pytest.mark.parametrize(
    "name", ["obs", "action", "reward", "terminated", "success", "action_mask"]
)
def test_fingerprint_covers_every_field(index_table, name):
    table = make_table(success=[0], action_mask=["[1, 1]"]).astype({"terminated": int})
    fingerprint = index_table(table).fingerprint
    table.loc[85, name] = "[0, 1]" if name == "action_mask" else 1 - table.loc[85, name]
    assert index_table(table).fingerprint != fingerprint


def test_fingerprint_is_independent_of_chunks_and_separates_features(index_table, request):
    options = {"features": {"x": "x"}}
    first = index_table(make_table(x=[1], action=["a", "long"]), **options)
    request.getfixturevalue("small_chunks")
    second = index_table(make_table(x=[2], action=["a", "long"]), **options)
    assert first.fingerprint_with_features != second.fingerprint_with_features
    assert is_same_episodes(first.fingerprint_with_features, second.fingerprint)


# The fingerprints and the test episodes are those that release 0.1.0 computed for these tables.
@pytest.mark.parametrize(
    ("columns", "fingerprint"),
    [
        ({}, "aa184afe"),
        (
            {"obs": [1.0, 2.0, 5.0], "action": ["up", "down", "up", "up", "up", "up", "up"]},
            "b5f17168",
        ),
        ({"obs": np.arange(120) / 7, "obs_b": [1, 2]}, "4b6a00c7"),
        ({"obs": ["[[1.0, 2], [3, 4]]", "[[0, 2], [3, 1]]"]}, "6b9bbd29"),
    ],
)
def test_format_1_fingerprint_and_split(index_table, small_chunks, columns, fingerprint):
    table = make_table(**columns)
    index = index_table(table, fingerprint=fingerprint)
    assert index.fingerprint == fingerprint
    lines = [int(episode.origin.split()[-1]) for episode in index.take_sample(TEST)]
    assert sorted(table.episode[np.array(lines) - 2]) == [9, 19, 29, 39]


def test_memory_does_not_grow_with_interleaved_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr("rewardsim_tf.datasets.csv_reader._CHUNK_CELLS", 20_000)
    monkeypatch.setattr("rewardsim_tf.datasets.grouping._PARTITION_BYTES", 200_000)
    monkeypatch.setattr("rewardsim_tf.datasets.spill._MAX_MEMORY_BYTES", 1)
    peaks = []
    for count in (15_000, 60_000):
        values = np.random.default_rng(0).random(2 * count)
        table = {"ep": np.tile(np.arange(count), 2), "obs": values, "action": 0, "reward": values}
        pd.DataFrame(table).to_csv(tmp_path / "log.csv", index=False, float_format="%.6f")
        tracemalloc.start()
        assert make_index(tmp_path, capacity=10).episodes == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
