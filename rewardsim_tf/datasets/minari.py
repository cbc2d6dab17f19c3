"""Minari datasets, read through the minari library, which decodes their JPEG images."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spaces import Spaces
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, Arrays, flatten_observation
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.fields import FEATURE, Roles, assign_roles, get_leaf_keys
from rewardsim_tf.datasets.log import OfflineDataset, ReaderOptions, Shard
from rewardsim_tf.datasets.stored_episodes import read_stored_episodes

_SHARD_EPISODES = 500


def open_minari(directory: Path, options: ReaderOptions) -> OfflineDataset:
    """Open the Minari dataset whose metadata.json is in `directory`."""
    try:
        import minari
    except ImportError:
        raise RewardSimError(
            f"{directory} is a Minari dataset. Install its reader: pip install 'minari[hdf5]'."
        ) from None
    dataset = minari.MinariDataset(directory)
    spaces = Spaces.from_gymnasium(dataset.observation_space, dataset.action_space)
    is_continuous = not isinstance(dataset.action_space, Discrete)
    if "action" in options.fields:
        spaces, is_continuous = replace(spaces, actions=None), False

    @cache
    def get_roles(names: tuple[str, ...]) -> Roles:
        roles = assign_roles(names, options.fields, str(directory))
        if options.is_format_1 and roles.get("success") != ["infos.is_success"]:
            roles.pop("success", None)
        return roles

    def read_shard(first_index: int) -> Iterator[EpisodeBatch]:
        indices = range(first_index, min(first_index + _SHARD_EPISODES, len(dataset)))
        episodes = zip(indices, map(_list_fields, dataset.iterate_episodes(indices)), strict=True)
        for names, group in groupby(episodes, lambda item: tuple(item[1])):
            roles = get_roles(names)
            yield from read_stored_episodes(
                ((index, _align_infos(fields, roles)) for index, fields in group),
                roles,
                options,
                directory,
                is_continuous=is_continuous,
            )

    first_indices = range(0, len(dataset), _SHARD_EPISODES)
    shards = [Shard(directory, partial(read_shard, index)) for index in first_indices]
    if ROOT_LEAF_NAME in options.fields:
        spaces = replace(spaces, leaves={}, ignored=())
    return OfflineDataset(str(directory), "Minari", shards, spaces, is_episodic=True)


def _list_fields(episode: Any) -> dict[str, Any]:
    """Return the fields of `episode` by dotted path."""
    fields = {
        **flatten_observation(episode.observations, "observations"),
        **flatten_observation(episode.actions, "actions"),
        **{name: getattr(episode, name) for name in ("rewards", "terminations", "truncations")},
        **flatten_observation(episode.infos or {}, "infos"),
    }
    # A mask that lacks the value from `reset` is one step ahead of the observations.
    if len(fields.get("infos.action_mask", ())) <= len(episode.rewards):
        fields.pop("infos.action_mask", None)
    return fields


def _align_infos(fields: Mapping[str, Any], roles: Roles) -> Arrays:
    """Return the fields that have `roles`. An info may start with its value from `reset`."""
    step_count, arrays = len(fields["rewards"]), {}
    per_frame_keys = [*get_leaf_keys(roles, ROOT_LEAF_NAME), "action_mask"]
    for key, names in roles.items():
        for name in names:
            values = np.asarray(fields[name])
            if name.startswith("infos.") and key.startswith(FEATURE):
                reset_value = np.full((1, *values.shape[1:]), np.nan)
                values = np.concatenate([reset_value, values])[-step_count - 1 :]
            elif name.startswith("infos.") and key not in per_frame_keys:
                values = values[len(values) - step_count :]
            elif name.startswith("infos.") and len(values) == step_count:
                raise ValueError(f"{name!r} lacks its value from reset, which the {key} needs")
            arrays[name] = values
    return arrays
