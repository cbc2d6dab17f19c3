"""The layouts that other libraries save, and logs of Gymnasium's vector environments."""

import json
from io import BytesIO

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

from rewardsim_tf.core.errors import RewardSimError
from tests import formats
from tests.helpers import Corridor, collect_random_episodes, read_episodes, serialize_episodes

EPISODES = collect_random_episodes(Corridor(), 12, max_episode_steps=6)
FLAT = formats.join(map(formats.transitions, EPISODES))
LENGTHS = [len(episode) for episode in EPISODES]
TIANSHOU = {
    "obs": FLAT["observations"],
    "obs_next": FLAT["next_observations"],
    "act": FLAT["actions"],
    "rew": FLAT["rewards"],
    "terminated": FLAT["terminals"],
    "truncated": FLAT["timeouts"],
    "done": FLAT["terminals"] | FLAT["timeouts"],
}


def pad_rows(array, count):
    return np.concatenate([array, np.zeros((count, *array.shape[1:]), array.dtype)])


@pytest.mark.parametrize("env_count", [1, 3])
def test_stable_baselines3_buffer(read_npz, small_chunks, env_count):
    arrays = FLAT | {"dones": TIANSHOU["done"] * 1.0, "actions": FLAT["actions"][:, None]}
    del arrays["terminals"]
    buffer = {name: np.stack([pad_rows(a, 60)] * env_count, 1) for name, a in arrays.items()}
    assert sorted(serialize_episodes(read_npz(buffer)), key=str) == sorted(
        serialize_episodes(EPISODES * env_count), key=str
    )


def test_arrays_with_time_on_second_axis_are_refused(read_npz):
    observations = np.random.default_rng(0).normal(size=(20, 1)) + np.arange(10) / 100
    with pytest.raises(RewardSimError, match="time appears to be axis 1"):
        read_npz({"obs": observations, "action": np.ones((20, 10)), "reward": np.ones((20, 10))})


@pytest.mark.parametrize("is_vector_buffer", [False, True])
def test_tianshou_ring_buffer(tmp_path, is_vector_buffer):
    row_count, shift = sum(LENGTHS), 5
    with h5py.File(tmp_path / "buffer.h5", "w") as file:
        for name, array in TIANSHOU.items():
            wrapped = np.roll(array, shift)
            file[f"_meta/{name}"] = (
                np.append(wrapped, pad_rows(array, 9)) if is_vector_buffer else wrapped
            )
        file["_meta/info/is_success"] = np.zeros(3, np.byte)
        file["_meta/info/is_success"].attrs["__data_type__"] = "pickled_ndarray"
        file.attrs["_size"] = 0 if is_vector_buffer else row_count
        file["last_index"] = [shift - 1, 2 * row_count - 1][: 1 + is_vector_buffer]
        if is_vector_buffer:
            file["_offset"], file["_lengths"] = [0, row_count], [row_count, row_count]
    assert serialize_episodes(read_episodes(tmp_path)) == serialize_episodes(
        EPISODES * (1 + is_vector_buffer)
    )


def test_d3rlpy_1(read_npz):
    arrays = FLAT | {"timeouts": None, "next_observations": None, "discrete_action": True}
    episodes = read_npz(arrays | {"episode_terminals": TIANSHOU["done"]})
    assert [(len(episode), episode.terminated) for episode in episodes] == [
        (len(episode), episode.terminated) for episode in EPISODES
    ]


def test_d3rlpy_2_with_tuple_observations_and_continuous_actions(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        file["num_episodes"] = 11
        for index in range(11):
            file[f"observations_{index}_0"], file[f"observations_{index}_1"] = (
                np.eye(2),
                [index] * 2,
            )
            file[f"actions_{index}"], file[f"rewards_{index}"] = [[0.5], [1.0]], [[0], [2]]
            file[f"terminated_{index}"] = index == 10
    *others, last = read_episodes(tmp_path)
    assert (len(others), others[0].terminated, last.terminated) == (10, False, True)
    assert last.observations["observation.1"].tolist() == [10, 10]
    assert (last.actions.tolist(), last.rewards.tolist()) == ([[0.5], [1]], [0, 2])


@pytest.mark.parametrize("suffix", ["npz", "arrow"])
def test_imitation(tmp_path, suffix):
    columns = {
        "obs": [formats.frames(episode) for episode in EPISODES],
        "acts": [episode.actions for episode in EPISODES],
        "rews": [episode.rewards for episode in EPISODES],
    }
    terminal = [episode.terminated for episode in EPISODES]
    if suffix == "npz":
        arrays = {name: np.concatenate(parts) for name, parts in columns.items()}
        arrays |= {"indices": np.cumsum(LENGTHS[:-1]), "infos": np.array([{}] * sum(LENGTHS))}
        np.savez(tmp_path / "log.npz", terminal=terminal, **arrays)
    else:
        table = pa.table(columns | {"terminal": terminal})
        (tmp_path / "dataset_info.json").write_text("{}")
        with pa.ipc.new_stream(tmp_path / "data-00000-of-00001.arrow", table.schema) as writer:
            writer.write(table)
    assert serialize_episodes(read_episodes(tmp_path)) == serialize_episodes(EPISODES)


def test_rllib_fragments_in_several_files(tmp_path):
    names = {"observations": "obs", "next_observations": "new_obs", "terminals": "terminateds"}
    table = pd.DataFrame(FLAT).rename(columns=names | {"timeouts": "truncateds"})
    table = table.assign(eps_id=np.repeat([f"id{i:x}" for i in range(12)], LENGTHS), agent_id=None)
    is_first_fragment = table.groupby("eps_id").cumcount() < 2
    table[is_first_fragment].to_parquet(tmp_path / "run-1.parquet")
    table[~is_first_fragment].to_parquet(tmp_path / "run-2.parquet")
    assert serialize_episodes(read_episodes(tmp_path)) == serialize_episodes(EPISODES)
    table.assign(obs="BCJNGGhAnQAAAA==").to_parquet(tmp_path / "run-1.parquet")
    with pytest.raises(RewardSimError, match=r'row 1, column "obs".*output_compress_columns'):
        read_episodes(tmp_path)


def test_lerobot_root(tmp_path):
    (tmp_path / "data/chunk-000").mkdir(parents=True)
    (tmp_path / "meta").mkdir()
    image = BytesIO()
    Image.new("RGB", (3, 2), (7, 8, 9)).save(image, "png")
    columns = {"observation.state": [[1.0, 2.0]] * 2, "action": [[0.5, 1.0]] * 2}
    columns["observation.images.top"] = [{"bytes": image.getvalue(), "path": "frame.png"}] * 2
    columns |= {"next.reward": [0, 3], "next.done": [False, True], "next.success": [False, True]}
    columns |= {"episode_index": 0, "frame_index": [0, 1], "timestamp": [0, 0.1], "index": [0, 1]}
    pd.DataFrame(columns).to_parquet(tmp_path / "data/chunk-000/file-000.parquet")
    pd.DataFrame({"task_index": [0]}).to_parquet(tmp_path / "meta/tasks.parquet")
    (tmp_path / "meta/info.json").write_text("{}")
    (episode,) = read_episodes(tmp_path)
    assert episode.observations["observation.images.top"][1, 1, 2].tolist() == [7, 8, 9]
    assert (episode.actions.tolist(), episode.rewards.tolist()) == ([[0.5, 1]] * 2, [0, 3])
    assert (episode.terminated, episode.successes.tolist()) == (True, [False, True])
    features = {"observation.images.side": {"dtype": "video"}}
    (tmp_path / "meta/info.json").write_text(json.dumps({"features": features}))
    with pytest.raises(RewardSimError, match="as video"):
        read_episodes(tmp_path)
    (episode,) = read_episodes(tmp_path, {"data.fields.observation": "observation.state"})
    assert list(episode.observations) == ["observation.state"]


class TransitionRecorder(gymnasium.Wrapper):
    """Appends each real transition to `transitions`."""

    def __init__(self, env, transitions):
        super().__init__(env)
        self.transitions = transitions

    def reset(self, **options):
        self.observation, info = super().reset(**options)
        return self.observation, info

    def step(self, action):
        result = super().step(action)
        self.transitions.append(format_transition(self.observation, action, *result[:3]))
        self.observation = result[0]
        return result


def format_transition(observation, action, next_observation, reward, terminated):
    frames = [np.float32(frame).tolist() for frame in (observation, next_observation)]
    return str(frames[0]), int(action), float(reward), bool(terminated), str(frames[1])


def record_vector_log(env_id, mode):
    """Return arrays `[T, num_envs, ...]` as a training loop sees them, and the real transitions."""
    transitions, rows = [], []
    envs = gymnasium.vector.SyncVectorEnv(
        [lambda: TransitionRecorder(gymnasium.make(env_id, max_episode_steps=20), transitions)] * 3,
        autoreset_mode=mode,
    )
    envs.action_space.seed(0)
    observations, _ = envs.reset(seed=0)
    for _ in range(200):
        actions = envs.action_space.sample()
        next_observations, rewards, terminated, truncated, _ = envs.step(actions)
        rows.append((observations, actions, rewards, terminated, truncated, next_observations))
        observations = next_observations
        if mode == "Disabled" and (terminated | truncated).any():
            observations, _ = envs.reset(options={"reset_mask": terminated | truncated})
    names = ("obs", "action", "reward", "terminated", "truncated", "next_obs")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)), transitions


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CartPole-v1"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_vector_log_gives_exactly_real_transitions(read_npz, read_csv, small_chunks, env_id, mode):
    arrays, expected = record_vector_log(env_id, mode)
    table = pd.DataFrame(
        {name: a.reshape(600, *a.shape[2:]).tolist() for name, a in arrays.items()}
    )
    table["env_id"] = table.index % 3
    is_end = table.terminated | table.truncated
    numbered = table.assign(episode=is_end.groupby(table.env_id).cumsum() - is_end)
    for episodes in (
        read_npz(arrays),
        read_npz(arrays | {"next_obs": None}),
        read_csv(table.drop(columns="next_obs").to_csv()),
        read_csv(numbered.to_csv()),
    ):
        actual = []
        for episode in episodes:
            frames = formats.frames(episode)
            for step, action in enumerate(episode.actions):
                is_terminal = episode.terminated and step == len(episode) - 1
                next_frame = frames[min(step + 1, len(frames) - 1)]
                values = (frames[step], action, next_frame, episode.rewards[step], is_terminal)
                actual.append(format_transition(*values))
                assert step + 1 == len(frames) or actual[-1] in expected
        assert sorted(row[:4] for row in actual) == sorted(row[:4] for row in expected)


def test_ambiguous_autoreset_mode_needs_setting(read_csv):
    observations = np.random.default_rng(0).random(60)
    rows = [f"0,{value},0,0,{index % 5 == 4}" for index, value in enumerate(observations)]
    text = "\n".join(["env_id,obs,action,reward,done", *rows])
    with pytest.raises(RewardSimError, match=r"line 7.*data.autoreset"):
        read_csv(text)
    assert sum(map(len, read_csv(text, {"data.autoreset": "next-step"}))) == 49
    assert sum(map(len, read_csv(text, {"data.autoreset": "disabled"}))) == 60
    with pytest.raises(RewardSimError, match=r"line 7.*reward of 0"):
        read_csv(text.replace(",0,0,", ",0,1,"), {"data.autoreset": "next-step"})
