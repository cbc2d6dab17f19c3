"""RLDS datasets, read through TFDS one shard at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.files import read_versioned
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import Spaces
from rewardsim_tf.core.spec import Actions, Arrays, Record, flatten_observation
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.fields import assign_roles
from rewardsim_tf.datasets.log import OfflineDataset, ReaderOptions, Shard
from rewardsim_tf.datasets.stored_episodes import read_stored_episodes

NOTE_FILE = "rewardsim.json"
NOTE_FORMAT = 1
_RESERVED_SPLITS = {
    "test": RandomStream.TEST,
    **dict.fromkeys(("validation", "valid", "val"), RandomStream.VALIDATION),
}


class CollectionNote(Record):
    """The properties of the environment that `collect` records, and RLDS has no field for."""

    format: int = NOTE_FORMAT
    env: str
    actions: Actions
    gives_success: bool
    has_targets: bool = False


def open_rlds(directory: Path, options: ReaderOptions) -> OfflineDataset:
    """Open the TFDS dataset in `directory`."""
    info = tfds.builder_from_directory(directory).info
    if "steps" not in info.features or info.file_format != tfds.core.FileFormat.TFRECORD:
        raise RewardSimError(
            f"{directory} is not RLDS. It needs TFRecord files with a `steps` field."
        )
    features = _flatten_features(info.features["steps"].feature)
    roles = assign_roles(list(features), options.fields, str(directory))
    spaces, has_targets = None, False
    if (directory / NOTE_FILE).exists():
        note = read_versioned(directory / NOTE_FILE, CollectionNote)
        spaces, has_targets = Spaces({}, (), note.actions), note.has_targets
        if not note.gives_success:
            roles.pop("success", None)
    names = {name for role_names in roles.values() for name in role_names}
    invalid_counts: dict[Path, int] = {}

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    def parse_record(record: Any) -> tuple[dict[str, Any], Any]:
        # Decodes whole columns, and only those with a role. TFDS would decode step by step.
        example = info.features.deserialize_example(
            record, decoders={"steps": tfds.decode.SkipDecoding()}
        )
        steps = _flatten_features(example["steps"])
        columns = {name: features[name].decode_batch_example(steps[name]) for name in names}
        return columns, example.get("invalid", False)

    def read_episodes(file: Path, expected_count: int) -> Iterator[tuple[int, Arrays]]:
        record_count = invalid_count = 0
        for record in tf.data.TFRecordDataset(str(file)):
            columns, is_invalid = parse_record(record)
            if is_invalid and not options.is_format_1:
                invalid_count += 1
            else:
                yield record_count, {name: column.numpy() for name, column in columns.items()}
            record_count += 1
        if record_count != expected_count:
            raise EOFError(f"the shard ends after {record_count} of its {expected_count} episodes")
        invalid_counts[file] = invalid_count

    def read_shard(file: Path, expected_count: int) -> Iterator[EpisodeBatch]:
        episodes = read_episodes(file, expected_count)
        for batch in read_stored_episodes(episodes, roles, options, file, default_layout="rlds"):
            yield replace(batch, has_target=has_targets)

    has_training_split = any(name not in _RESERVED_SPLITS for name in info.splits)
    reserved_splits = _RESERVED_SPLITS if has_training_split and not options.is_format_1 else {}
    shards = [
        Shard(
            Path(instruction.filename),
            partial(read_shard, Path(instruction.filename), instruction.examples_in_shard),
            reserved_splits.get(name),
        )
        for name, split in sorted(info.splits.items())
        for instruction in split.file_instructions
    ]
    return OfflineDataset(
        str(directory), "RLDS", shards, spaces, is_episodic=True, invalid_counts=invalid_counts
    )


def _flatten_features(tree: Any) -> dict[str, Any]:
    def to_dict(node: Any) -> Any:
        is_nested = isinstance(node, dict | tfds.features.FeaturesDict)
        return {key: to_dict(value) for key, value in node.items()} if is_nested else node

    return {name[1:]: leaf for name, leaf in flatten_observation(to_dict(tree), "").items()}
