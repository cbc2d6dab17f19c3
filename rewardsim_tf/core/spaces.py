"""From declared spaces and observed values to the `Spec` that a model is built for."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError, suggest_choice
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, Actions, Leaf, get_leaf_key, join_leaf_name
from rewardsim_tf.settings.simulator import LeafSettings

MAX_ACTIONS = 1024
MAX_LEAF_SIZE = 4_000_000
MAX_CODES = 100_000

# An integer array whose range is within these holds categories, as MiniGrid's grid does.
_MAX_INFERRED_CODES = 32
_MAX_INFERRED_SCALAR_CODES = 4096
_MAX_CODE_GRID_SIZE = 64 * 64 * 4
_MIN_IMAGE_SIDE = 8
_MIN_FLOAT_MATRIX_IMAGE_SIDE = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Spaces:
    """What an environment or a dataset declares.

    Attributes:
        leaves: the numeric spaces in an observation, by dotted name.
        ignored: the names of its text spaces.
        actions: None unless they are Discrete.
    """

    leaves: dict[str, spaces.Space[Any]]
    ignored: tuple[str, ...]
    actions: Actions | None

    @staticmethod
    def from_gymnasium(
        observation: spaces.Space[Any],
        action: spaces.Space[Any],
        action_names: Sequence[str] | None = None,
    ) -> Spaces:
        """Flatten the `observation` space, and number the `action` space or name its actions."""
        leaves, ignored = {}, []
        for name, space in _flatten_space(observation, ROOT_LEAF_NAME).items():
            if space.dtype is not None and space.dtype.kind in "US":
                ignored.append(name)
            elif space.shape is None or space.dtype is None:
                raise RewardSimError(
                    f"{name} is a {type(space).__name__} space, which has no fixed shape. "
                    "Add a --wrapper that turns it into a Box or leaves it out."
                )
            else:
                leaves[name] = space
        actions = None
        if isinstance(action, spaces.Discrete):
            actions = make_numbered_actions(int(action.start), int(action.n))
            if action_names is not None and len(action_names) == action.n:
                actions = Actions(names=tuple(map(str, action_names)), start=actions.start)
        return Spaces(leaves, tuple(ignored), actions)


@dataclass
class LeafValues:
    """Running statistics of one leaf's values.

    Attributes:
        distinct: every value, while the values can be categories; otherwise None.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    low: float = np.inf
    high: float = -np.inf
    distinct: set[Any] | None = field(default_factory=set)

    def update(self, frames: np.ndarray) -> None:
        """Include `frames`, `[N, *shape]`."""
        if not frames.size:
            return
        self.dtype = np.result_type(self.dtype, frames.dtype)
        if self.dtype.kind != "U":
            self.low = min(self.low, float(frames.min()))
            self.high = max(self.high, float(frames.max()))
            size = math.prod(self.shape)
            max_range = _MAX_INFERRED_SCALAR_CODES if size == 1 else _MAX_INFERRED_CODES
            is_compact = self.high - self.low < max_range and size <= _MAX_CODE_GRID_SIZE
            if not is_compact or self.low % 1 or self.high % 1:
                self.distinct = None
        if self.distinct is not None and len(self.distinct) <= MAX_CODES:
            self.distinct.update(np.unique(frames).tolist())


def make_numbered_actions(start: int, size: int) -> Actions:
    """Return `size` actions with consecutive numbers from `start`."""
    if size > MAX_ACTIONS:
        raise RewardSimError(f"There are {size} actions, above the limit of {MAX_ACTIONS}.")
    return Actions(names=tuple(str(start + index) for index in range(size)), start=start)


def infer_leaves(
    episodes: Sequence[Episode],
    declared: Spaces | None,
    overrides: Mapping[str, LeafSettings] | None = None,
) -> tuple[Leaf, ...]:
    """Decide how to read each leaf of an environment's `episodes`. See `make_leaves`."""
    statistics = {}
    for name, frames in episodes[0].observations.items():
        statistics[name] = LeafValues(frames.shape[1:], frames.dtype)
        for episode in episodes:
            statistics[name].update(episode.observations[name])
    return make_leaves(statistics, declared, overrides or {}, is_exhaustive=False)


def make_leaves(
    statistics: Mapping[str, LeafValues],
    declared: Spaces | None,
    overrides: Mapping[str, LeafSettings],
    *,
    is_exhaustive: bool,
) -> tuple[Leaf, ...]:
    """Decide how to read each leaf: by its override, else its space, else its values.

    Args:
        statistics: by leaf name.
        declared: the spaces of the environment or dataset, if it has any.
        overrides: the setting `leaves`.
        is_exhaustive: whether `statistics` covers all training data, as for a dataset.
    """
    for name in declared.ignored if declared else ():
        log.info("%s is text, and is left out.", name)
    keys = [get_leaf_key(name) for name in statistics]
    for key in overrides:
        if key not in keys:
            raise RewardSimError(
                f"leaves.{key} is set, but the observation has no leaf {key!r}. "
                f"{suggest_choice(key, keys)}"
            )
    return tuple(
        _make_leaf(
            name,
            statistics[name],
            declared.leaves.get(name) if declared else None,
            overrides.get(get_leaf_key(name), LeafSettings()),
            is_exhaustive,
        )
        for name in sorted(statistics)
    )


def get_value_range(arrays: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the minimum and the maximum over all elements of `arrays`."""
    return float(min(array.min() for array in arrays)), float(max(array.max() for array in arrays))


def _flatten_space(space: spaces.Space[Any], name: str) -> dict[str, spaces.Space[Any]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name: space}
    items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return {
        path: leaf
        for key, part in items
        for path, leaf in _flatten_space(part, join_leaf_name(name, key)).items()
    }


def _make_leaf(
    name: str,
    values: LeafValues,
    space: spaces.Space[Any] | None,
    override: LeafSettings,
    is_exhaustive: bool,
) -> Leaf:
    shape, size, setting = values.shape, math.prod(values.shape), f"leaves.{get_leaf_key(name)}"
    if not 0 < size <= MAX_LEAF_SIZE:
        raise RewardSimError(
            f"{name} has {size:,} values, and the limit is 1 to {MAX_LEAF_SIZE:,}. Resize it."
        )
    if override.channels != "auto" and len(shape) != 3:
        raise RewardSimError(
            f"{setting}.channels={override.channels} needs 3 axes, but {name} has shape {shape}."
        )
    channels_first = override.channels == "first" or (
        override.channels == "auto" and len(shape) == 3 and shape[0] < min(shape[1:])
    )
    leaf = Leaf(
        name=name,
        shape=shape,
        dtype=values.dtype.name,
        kind="vector",
        channels_first=channels_first,
        bounds=_get_code_bounds(space),
    )
    if values.dtype.kind == "U":
        leaf = _add_categories(leaf, values, override)
    kind = _infer_kind(leaf, values) if override.kind == "auto" else override.kind
    update: dict[str, Any] = {"kind": kind}
    is_undeclared = is_exhaustive and space is None and not leaf.categories
    if kind == "image" and not 2 <= len(shape) <= 4:
        raise RewardSimError(f"{setting}.kind=image needs 2 to 4 axes, but {name} has {shape}.")
    if kind == "codes":
        bounds = leaf.bounds or ([int(values.low)], [int(values.high)])
        if size * (max(bounds[1]) - min(bounds[0]) + 1) > MAX_CODES and (
            leaf.bounds or values.distinct is None
        ):
            raise RewardSimError(
                f"{name} has over {MAX_CODES:,} categories. Split it into several leaves or, "
                f"if its values are quantities, set {setting}.kind=vector."
            )
        if values.dtype.kind == "f":
            update["dtype"] = "int64"
        if is_undeclared and values.distinct:
            update["logged_codes"] = tuple(sorted(map(int, values.distinct)))
    elif kind == "vector" and is_undeclared and values.dtype == np.int64:
        # A quantity may be fractional even if every logged value is an integer.
        update["dtype"] = "float64"
    return leaf.model_copy(update=update)


def _add_categories(leaf: Leaf, values: LeafValues, override: LeafSettings) -> Leaf:
    categories, setting = sorted(values.distinct or ()), f"leaves.{get_leaf_key(leaf.name)}.kind"
    if override.kind not in ("auto", "codes"):
        raise RewardSimError(f"{setting}={override.kind} needs numbers, but {leaf.name} is text.")
    spellings: dict[str, str] = {}
    for category in categories if override.kind == "auto" else ():
        if (other := spellings.setdefault(category.casefold(), category)) != category:
            raise RewardSimError(
                f"{leaf.name} has the categories {other!r} and {category!r}, which differ only in "
                f"letter case. Use one spelling or, if they are distinct, set {setting}=codes."
            )
    bounds = ([0], [len(categories) - 1])
    return leaf.model_copy(
        update={"dtype": "int64", "categories": tuple(categories), "bounds": bounds}
    )


def _infer_kind(leaf: Leaf, values: LeafValues) -> str:
    if leaf.bounds or (values.dtype.kind in "biu" and len(values.distinct or ()) > 1):
        return "codes"
    if not 2 <= len(leaf.shape) <= 4 or min(leaf.sides) < _MIN_IMAGE_SIDE:
        return "vector"
    if values.dtype.kind == "f" and len(leaf.shape) == 2 and leaf.shape[0] != leaf.shape[1]:
        # A stack of vectors, unless it has the size and the value range of a grayscale image.
        is_intensity = 0 <= values.low <= values.high <= 255 or -1 <= values.low <= values.high <= 1
        is_large = min(leaf.shape) >= _MIN_FLOAT_MATRIX_IMAGE_SIDE
        return "image" if is_intensity and is_large else "vector"
    return "image"


def _get_code_bounds(space: spaces.Space[Any] | None) -> tuple[list[int], list[int]] | None:
    if isinstance(space, spaces.Discrete):
        return [int(space.start)], [int(space.start + space.n - 1)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.ravel().tolist(), (space.start + space.nvec - 1).ravel().tolist()
    return ([0], [1]) if isinstance(space, spaces.MultiBinary) else None
