"""Writing an environment's episodes as an RLDS dataset."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.files import atomic_write
from rewardsim_tf.core.spec import Actions, Arrays
from rewardsim_tf.datasets.rlds import NOTE_FILE, CollectionNote

_SHARD_EPISODES = 500
_BATCH_BYTES = 32_000_000
_MIN_COMPRESSED_BYTES = 256


def write_rlds(episodes: Iterable[Episode], directory: Path, env: str, actions: Actions) -> None:
    """Write `episodes` as a new dataset, which appears at `directory` only once it is complete.

    Args:
        env: the environment's name.
        actions: its actions, whose names the dataset keeps.
    """
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise RewardSimError(f"{directory} already exists. Choose another --out, or remove it.")
    episodes = iter(episodes)
    first = next(episodes)
    features = _nest_fields(
        {name: _make_feature(column) for name, column in _to_columns(first).items()}
    )
    with atomic_write(directory) as temporary_path:
        temporary_path.mkdir()
        info = tfds.core.DatasetInfo(
            builder=tfds.core.DatasetIdentity(
                name="episodes",
                version=tfds.core.Version("1.0.0"),
                data_dir=str(temporary_path),
                module_name="rewardsim_tf",
            ),
            description=f"A random policy in {env}.",
            features=tfds.features.FeaturesDict({"steps": tfds.features.Dataset(features)}),
        )
        writer = tfds.core.SequentialWriter(info, _SHARD_EPISODES)
        writer.initialize_splits(["train"])
        gives_success = False
        # The writer rewrites its metadata after every call, so it receives many episodes per call.
        for batch in _batch_episodes(itertools.chain([first], episodes)):
            writer.add_examples(
                {"train": [{"steps": _nest_fields(_to_columns(episode))} for episode in batch]}
            )
            gives_success |= any(episode.successes is not None for episode in batch)
        writer.close_all()
        note = CollectionNote(
            env=env, actions=actions, gives_success=gives_success, has_targets=first.has_target
        )
        (temporary_path / NOTE_FILE).write_text(note.model_dump_json(indent=2), encoding="utf-8")


def _batch_episodes(episodes: Iterator[Episode]) -> Iterator[list[Episode]]:
    batch, size = [], 0
    for episode in episodes:
        batch.append(episode)
        size += episode.nbytes
        if size > _BATCH_BYTES or len(batch) == _SHARD_EPISODES:
            yield batch
            batch, size = [], 0
    yield batch


def _to_columns(episode: Episode) -> Arrays:
    row = np.arange(len(episode) + 1)
    is_terminal = (row == len(episode)) & episode.terminated
    successes = np.zeros(len(episode), bool) if episode.successes is None else episode.successes
    columns = episode.observations | {
        "action": np.concatenate(
            [episode.actions, np.zeros((1, *episode.actions.shape[1:]), episode.actions.dtype)]
        ),
        "reward": np.append(episode.rewards, 0),
        "discount": (~np.roll(is_terminal, -1) & ~is_terminal).astype(np.float32),
        "is_first": row == 0,
        "is_last": row == len(episode),
        "is_terminal": is_terminal,
        "is_success": np.append(successes, False),
    }
    if episode.action_masks is not None:
        columns["action_mask"] = episode.action_masks
    return columns


def _make_feature(column: np.ndarray) -> Any:
    encoding = tfds.features.Encoding.NONE
    if column[0].nbytes >= _MIN_COMPRESSED_BYTES:
        encoding = tfds.features.Encoding.ZLIB
    elif column.dtype == np.float64:
        # Otherwise TFDS stores float32.
        encoding = tfds.features.Encoding.BYTES
    return tfds.features.Tensor(shape=column.shape[1:], dtype=column.dtype.type, encoding=encoding)


def _nest_fields(flat: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        *parents, last = name.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    return tree
