"""Writing episodes in each format with that format's own library, for tests and benchmarks."""

import os
from unittest import mock

import h5py
import minari
import numpy as np
import pandas as pd
import tensorflow_datasets as tfds
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from PIL import Image


def frames(episode):
    return episode.observations["observation"]


def get_last_step_flags(episode, flag):
    return (np.arange(len(episode)) == len(episode) - 1) & flag


def transitions(episode):
    return {
        "observations": frames(episode)[:-1],
        "next_observations": frames(episode)[1:],
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminals": get_last_step_flags(episode, episode.terminated),
        "timeouts": get_last_step_flags(episode, not episode.terminated),
    }


def whole(episode):
    columns = transitions(episode) | {"observations": frames(episode)}
    return {name: column for name, column in columns.items() if name != "next_observations"}


def to_frame_rows(episode, *, has_previous_action, has_previous_reward):
    def pad_values(values, at_start):
        return np.append(0, values) if at_start else np.append(values, 0)

    row = np.arange(len(episode) + 1)
    return {
        "observation": frames(episode),
        "action": pad_values(episode.actions, has_previous_action),
        "reward": pad_values(episode.rewards, has_previous_reward).astype(np.float32),
        "is_first": row == 0,
        "is_last": row == len(episode),
        "is_terminal": (row == len(episode)) & episode.terminated,
    }


def join(parts):
    parts = list(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def write_flat_npz(episodes, directory):
    np.savez_compressed(directory / "all.npz", **join(map(transitions, episodes)))


def write_episode_npz(episodes, directory):
    for episode_index, episode in enumerate(episodes):
        np.savez(directory / f"episode_{episode_index}.npz", **whole(episode))


def write_flat_hdf5(episodes, directory):
    with h5py.File(directory / "all.hdf5", "w") as file:
        file.update(join(map(transitions, episodes)))


def episode_hdf5(episodes, directory):
    with h5py.File(directory / "all.h5", "w") as file:
        for episode_index, episode in enumerate(episodes):
            file.create_group(f"data/demo_{episode_index}").update(
                whole(episode) | episode.features
            )


def write_dreamer_v2(episodes, directory):
    count = max(episode.actions.max() for episode in episodes) + 2
    for episode_index, episode in enumerate(episodes):
        columns = to_frame_rows(episode, has_previous_action=True, has_previous_reward=True)
        columns["action"] = np.eye(count, dtype=np.float32)[columns["action"]]
        columns["action"][0] = 0
        columns["image"] = columns.pop("observation")
        np.savez_compressed(directory / f"{episode_index}.npz", **columns)
    return {"data.layout": "dreamer-v2"}


def write_dreamer_v3(episodes, directory):
    columns = join(
        to_frame_rows(episode, has_previous_action=False, has_previous_reward=True)
        for episode in episodes
    )
    size = len(columns["action"]) // 4 + 1
    for index, start in enumerate(range(0, len(columns["action"]), size)):
        # Times that run backwards, so that only the successor's id gives the order.
        name = f"T{9 - index}-id{index}-id{index + 1}-{size}.npz"
        np.savez_compressed(
            directory / name,
            **{key: column[start : start + size] for key, column in columns.items()},
        )
    return {"data.layout": "dreamer-v3"}


def rlds(episodes, directory, has_previous_reward=False):
    shape, dtype = frames(episodes[0]).shape[1:], frames(episodes[0]).dtype.type
    steps = {
        "observation": tfds.features.Image(shape=shape)
        if len(shape) == 3
        else tfds.features.Tensor(shape=shape, dtype=dtype),
        "action": np.int64,
        "reward": np.float32,
        **dict.fromkeys(("is_first", "is_last", "is_terminal"), np.bool_),
        **dict.fromkeys(episodes[0].features, np.float64),
    }
    rows = [
        to_frame_rows(episode, has_previous_action=False, has_previous_reward=has_previous_reward)
        | episode.features
        for episode in episodes
    ]
    identity = tfds.core.DatasetIdentity("log", tfds.core.Version("1.0.0"), str(directory), "tests")
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(steps)})
    writer = tfds.core.SequentialWriter(
        tfds.core.DatasetInfo(builder=identity, features=features), len(rows) // 2 + 1
    )
    writer.initialize_splits(["train"])
    writer.add_examples({"train": [{"steps": steps} for steps in rows]})
    writer.close_all()


def minari_dataset(episodes, directory, jpeg=False):
    shape, dtype = frames(episodes[0]).shape[1:], frames(episodes[0]).dtype.type
    buffers = [
        EpisodeBuffer(
            observations=frames(episode),
            actions=episode.actions,
            rewards=episode.rewards,
            terminations=get_last_step_flags(episode, episode.terminated),
            truncations=get_last_step_flags(episode, not episode.terminated),
            infos=episode.features,
        )
        for episode in episodes
    ]
    with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(directory)):
        minari.create_dataset_from_buffers(
            "log-v0",
            buffers,
            observation_space=spaces.Box(0, 255, shape, dtype),
            action_space=spaces.Discrete(max(episode.actions.max() for episode in episodes) + 1),
            jpeg_encoding=jpeg,
        )


def to_table(episodes, directory):
    """One row for each observation. The last row of an episode has no action."""
    rows = []
    for episode_index, episode in enumerate(episodes):
        for step, frame in enumerate(frames(episode)):
            row = {"episode": episode_index, "step": step}
            if frame.ndim == 3:
                row["image"] = f"{episode_index}_{step}.png"
                Image.fromarray(frame.squeeze()).save(directory / row["image"])
            elif frame.ndim == 0:
                row["obs"] = frame
            else:
                row |= {f"obs_{index}": value for index, value in enumerate(frame)}
            if step < len(episode):
                is_terminal = episode.terminated and step == len(episode) - 1
                row |= {
                    "action": episode.actions[step],
                    "reward": episode.rewards[step],
                    "terminated": is_terminal,
                }
            rows.append(row)
    return pd.DataFrame(rows)


def write_csv(episodes, directory):
    to_table(episodes, directory).to_csv(directory / "steps.csv")


def write_parquet(episodes, directory):
    to_table(episodes, directory).to_parquet(directory / "steps.parquet")


WRITERS = {
    "rlds": rlds,
    "minari": minari_dataset,
    "flat-npz": write_flat_npz,
    "episode-npz": write_episode_npz,
    "flat-hdf5": write_flat_hdf5,
    "episode-hdf5": episode_hdf5,
    "dreamer-v2": write_dreamer_v2,
    "dreamer-v3": write_dreamer_v3,
    "csv": write_csv,
    "parquet": write_parquet,
}
"""A writer takes episodes and a directory, and returns any settings that reading needs."""
