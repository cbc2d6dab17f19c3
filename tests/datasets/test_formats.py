from dataclasses import replace

import numpy as np
import pytest
import tensorflow_datasets as tfds
from gymnasium import spaces

import rewardsim_tf as rs
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import make_numbered_actions
from rewardsim_tf.datasets import open_dataset
from rewardsim_tf.datasets.index import DatasetIndex
from rewardsim_tf.datasets.rlds_writer import write_rlds
from rewardsim_tf.settings.data import DataSettings
from tests import formats
from tests.helpers import (
    Corridor,
    collect_random_episodes,
    make_raw_episode,
    read_episodes,
    serialize_episodes,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to None|env_spec):UserWarning")


def make_random_episodes(seed):
    rng = np.random.default_rng(seed)
    return [
        make_raw_episode(
            rng.integers(-2, 3, length) / 4,
            bool(rng.integers(2)),
            observations={"observation": np.float32(rng.integers(0, 99, (length + 1, 2)) / 8)},
            actions=rng.integers(0, 3, length),
        )
        for length in rng.integers(1, 7, 1 + 40 * seed)
    ]


def write_rlds_splits(directory, splits, invalid=(), **fields):
    """Write episodes of 3 steps, with `splits` giving their number in each split."""
    rows = np.arange(4)
    steps = {"observation": rows, "action": rows % 2, "is_first": rows == 0, "is_last": rows == 3}
    steps |= {name: np.array(values) for name, values in fields.items()}
    step_features = tfds.features.Dataset({name: a.dtype.type for name, a in steps.items()})
    features = tfds.features.FeaturesDict({"steps": step_features, "invalid": np.bool_})
    identity = tfds.core.DatasetIdentity("log", tfds.core.Version("1.0.0"), str(directory), "tests")
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    writer = tfds.core.SequentialWriter(info, 100)
    writer.initialize_splits(list(splits))
    for name, count in splits.items():
        writer.add_examples(
            {name: [{"steps": steps, "invalid": i in invalid} for i in range(count)]}
        )
    writer.close_all()


@pytest.fixture(scope="module")
def rotation():
    return collect_random_episodes("RewardSim/Rotation-v0", 12, max_episode_steps=15)


@pytest.mark.parametrize("name", formats.WRITERS)
def test_image_episodes_round_trip(name, rotation, tmp_path):
    loaded = read_episodes(tmp_path, formats.WRITERS[name](rotation, tmp_path))
    assert {episode.terminated for episode in rotation} == {True, False}
    assert serialize_episodes(loaded) == serialize_episodes(rotation)
    assert loaded[0].observations["observation"].dtype == np.uint8


@pytest.mark.parametrize("name", formats.WRITERS)
@pytest.mark.parametrize("seed", [0, 1])
def test_random_episodes_round_trip_in_small_chunks(name, seed, tmp_path, small_chunks):
    episodes = make_random_episodes(seed)
    loaded = read_episodes(tmp_path, formats.WRITERS[name](episodes, tmp_path))
    assert serialize_episodes(loaded) == serialize_episodes(episodes)


def test_continuous_actions_round_trip_through_rlds_writer(tmp_path):
    episodes = [make_raw_episode([0, 1], actions=np.float32([[0.5, 1], [2, -0.25]]))]
    write_rlds(episodes, tmp_path / "log", "env", make_numbered_actions(0, 1))
    assert serialize_episodes(read_episodes(tmp_path / "log")) == serialize_episodes(episodes)


@pytest.mark.parametrize(
    ("fields", "expected_rewards", "expected_terminated"),
    [
        ({"reward": [0, 0, -1, 0], "discount": [1, 1, 0, 0]}, [0, 0, -1], True),
        ({"reward": [0, 0, -1, 0], "discount": [1, 1, 1, 0]}, [0, 0, -1], False),
        ({"reward": [1, 1, 1, 9], "is_terminal": [0, 0, 0, 0]}, [1, 1, 1], False),
        ({"reward": [0, 0, 0, 1], "is_terminal": [0, 0, 0, 1]}, [0, 0, 1], True),
        ({"reward": [0, 0, 1, 1], "is_terminal": [0, 0, 1, 1]}, [0, 0, 1], True),
        ({"reward": [0, 0, 0, 1]}, [0, 0, 1], False),
    ],
)
def test_rlds_last_row(tmp_path, fields, expected_rewards, expected_terminated):
    write_rlds_splits(tmp_path, {"train": 1}, **fields)
    (episode,) = read_episodes(tmp_path)
    assert (episode.rewards.tolist(), episode.terminated) == (expected_rewards, expected_terminated)


def test_rlds_test_split_is_reserved_and_invalid_episodes_are_dropped(tmp_path):
    write_rlds_splits(tmp_path, {"train": 22, "test": 5}, (20, 21), reward=[0, 0, 1, 0])
    index = DatasetIndex(open_dataset(DataSettings(path=str(tmp_path))), {})
    splits = (RandomStream.TRAIN, RandomStream.VALIDATION, RandomStream.TEST)
    assert [index.count_episodes(split) for split in splits] == [18, 2, 5]
    assert "2 episodes are marked as invalid" in rs.inspect(tmp_path)["warnings"][0]


def test_minari_jpeg_images_are_decoded(tmp_path):
    frames = np.full((3, 40, 40, 3), 200, np.uint8)
    episodes = [make_raw_episode([0, 1], observations={"observation": frames})]
    formats.minari_dataset(episodes, tmp_path, jpeg=True)
    np.testing.assert_allclose(formats.frames(read_episodes(tmp_path)[0]), frames, atol=2)


def test_minari_infos_have_roles(tmp_path):
    infos = {"success": np.array([False, True]), "solved": np.array([False, False])}
    episodes = [replace(make_raw_episode([1]), features=infos)] * 5 + [make_raw_episode([0, 1])]
    episodes[-1].features.update(success=np.zeros(3, bool), solved=np.arange(3) == 2)
    formats.minari_dataset(episodes, tmp_path)
    report = rs.inspect(tmp_path)
    assert (report["goals"], report["warnings"]) == (5, [])
    assert rs.inspect(tmp_path, settings={"data.fields.success": "solved"})["goals"] == 1


def test_collected_episodes_round_trip(tmp_path):
    space = spaces.Dict(
        far=spaces.Box(0, 2e9, (), np.float64),
        parts=spaces.Tuple([spaces.Discrete(7), spaces.Box(0, 255, (20, 20), np.uint8)]),
    )
    env = Corridor(
        space,
        lambda n: {"far": np.array(1e9 + n / 8), "parts": (n, np.full((20, 20), n, np.uint8))},
        first_action=-1,
    )
    episodes = collect_random_episodes(env, 6)
    assert rs.collect(env, tmp_path / "log", episodes=6) == (6, sum(map(len, episodes)))
    loaded = read_episodes(tmp_path / "log")
    assert serialize_episodes(loaded) == serialize_episodes(episodes)
    assert loaded[0].successes is None
    with pytest.raises(RewardSimError, match="already exists"):
        rs.collect(env, tmp_path / "log")


def test_collected_episodes_with_targets_are_goal_conditioned(tmp_path):
    rs.collect("RewardSim/Multigoal-v0", tmp_path / "log", episodes=20)
    assert "target_observation" in rs.inspect(tmp_path / "log")["goal_rule"]


@pytest.mark.parametrize("fraction", [0, 0.6])
def test_truncated_rlds_shard_is_refused(rotation, tmp_path, fraction):
    formats.rlds(rotation, tmp_path)
    shard = sorted(tmp_path.glob("*.tfrecord*"))[1]
    shard.write_bytes(shard.read_bytes()[: int(shard.stat().st_size * fraction)])
    with pytest.raises(RewardSimError, match=f"{shard.name} can't be read"):
        read_episodes(tmp_path)


@pytest.mark.parametrize("name", ["flat-npz", "flat-hdf5", "parquet"])
def test_truncated_file_is_refused(name, tmp_path):
    formats.WRITERS[name](make_random_episodes(0), tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(RewardSimError, match=f"{file.name} can't be read"):
        read_episodes(file)
