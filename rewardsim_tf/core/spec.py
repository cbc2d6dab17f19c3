"""The inputs of a simulator: the leaves of an observation, and the actions."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from rewardsim_tf.core.errors import RewardSimError, wrap_errors

ROOT_LEAF_NAME = "observation"
Arrays = dict[str, np.ndarray]
_MIN_GRID_SIDE = 4


class Record(BaseModel):
    """An immutable value that is stored as JSON."""

    model_config = ConfigDict(frozen=True)


class Leaf(Record):
    """One array of an observation.

    Attributes:
        name: `observation`, or `observation.<key>` in a Dict or Tuple.
        kind: how the encoder reads it. `codes` are categories, not quantities.
        channels_first: whether a three-dimensional array is `[C, H, W]`.
        bounds: the minimum and maximum code of each element, where no other code is valid.
        categories: for a leaf of text, the name of each code, in order.
        logged_codes: for integer categories with no declared space, the codes in the dataset.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    kind: Literal["image", "vector", "codes"]
    channels_first: bool = False
    bounds: tuple[list[int], list[int]] | None = None
    categories: tuple[str, ...] = ()
    logged_codes: tuple[int, ...] = ()

    @property
    def row_axis(self) -> int:
        """The axis of an image's rows. Channels, or a stack of frames, may come before it."""
        return int(self.channels_first or len(self.shape) == 4)

    @property
    def sides(self) -> tuple[int, ...]:
        """An image's height and width."""
        return self.shape[self.row_axis : self.row_axis + 2]

    @property
    def is_spatial(self) -> bool:
        """Whether the leaf is an image, or a grid of categories."""
        is_grid = 2 <= len(self.shape) <= 4 and min(self.sides) >= _MIN_GRID_SIDE
        return self.kind == "image" or (self.kind == "codes" and is_grid)

    def validate_and_cast(self, values: Any) -> np.ndarray:
        """Return `values` as a batch `[B, *shape]` of this leaf's dtype, if the cast is lossless.

        The names of text categories become their codes.
        """
        with wrap_errors(f"{self.name} is not an array of numbers"):
            array = np.asarray(values)
        if self.categories:
            array = self._encode_categories(array)
        if array.dtype.kind not in "biuf":
            raise RewardSimError(f"{self.name} must hold numbers, got {array.dtype}.")
        if _squeeze_shape(array.shape[1:]) != _squeeze_shape(self.shape):
            raise RewardSimError(
                f"{self.name} must have shape {self.shape}, got {array.shape[1:]}. "
                "Pass it in the environment's form."
            )
        if not np.isfinite(array).all():
            raise RewardSimError(f"{self.name} holds NaN or infinity. Pass finite numbers.")
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(self.dtype, copy=False)
        if cast.dtype.kind != "f" and cast is not array and not np.array_equal(cast, array):
            raise RewardSimError(
                f"{self.name} must be {self.dtype}, got {array.dtype} values from "
                f"{array.min():g} to {array.max():g}. Pass it in the environment's form."
            )
        return cast.reshape(len(array), *self.shape)

    def check_codes_are_logged(self, batch: np.ndarray) -> None:
        """Raise an error if `batch` `[B, *shape]` has a category that the dataset did not have."""
        if self.logged_codes and (unseen := batch[~np.isin(batch, self.logged_codes)]).size:
            raise RewardSimError(
                f"{self.name} has the value {unseen[0]}, which is not a category of the training "
                f"data ({format_choices(self.logged_codes)}). If the values are quantities, train "
                f"with --set leaves.{get_leaf_key(self.name)}.kind=vector."
            )

    def decode_categories(self, codes: np.ndarray) -> np.ndarray:
        """Return the category names of `codes` `[...]`, or `codes` if the leaf is not text."""
        return np.array(self.categories)[codes] if self.categories else codes

    @cached_property
    def _category_codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.categories)}

    def _encode_categories(self, array: np.ndarray) -> np.ndarray:
        names = [normalize_text(name) for name in array.ravel().tolist()]
        codes = [self._category_codes.get(name, -1) for name in names]
        if -1 in codes:
            raise RewardSimError(
                f"{self.name} must be one of {format_choices(self.categories)}, "
                f"got {names[codes.index(-1)]!r:.80}."
            )
        return np.array(codes, np.int64).reshape(array.shape)


class Actions(Record):
    """Discrete actions.

    Attributes:
        names: one per action, in index order.
        start: the environment's number for the action of index 0.
        masked: whether the episodes have action masks.
        untried: the indices that no logged episode has. Plans exclude them.
        codes: the dataset's number for each action, if those numbers are not consecutive.
    """

    names: tuple[str, ...]
    start: int = 0
    masked: bool = False
    untried: tuple[int, ...] = ()
    codes: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        """The number of actions."""
        return len(self.names)

    @property
    def values(self) -> tuple[int, ...]:
        """The user's number for each action index, in ascending order."""
        return self.codes or tuple(range(self.start, self.start + self.size))

    def get_indices(self, actions: np.ndarray) -> np.ndarray:
        """Return the index of each of `actions` `[T]`, the user's numbers or names, or else -1."""
        if actions.dtype.kind == "U":
            keys = (normalize_text(name).casefold() for name in self.names)
            indices = {key: index for index, key in enumerate(keys)}
            keys = (normalize_text(name).casefold() for name in actions)
            return np.array([indices.get(key, -1) for key in keys], np.int32)
        values = np.array(self.values)
        nearest = np.searchsorted(values, actions).clip(max=self.size - 1)
        return np.where(values[nearest] == actions, nearest, -1).astype(np.int32)


class Spec(Record):
    """A model's inputs. `columns` names, in order, the table columns of its observation."""

    leaves: tuple[Leaf, ...]
    actions: Actions
    columns: tuple[str, ...] = ()

    def validate_and_cast(self, batch: Mapping[str, Any]) -> Arrays:
        """Return this spec's leaves of `batch`, each validated and cast to `[B, *shape]`."""
        missing = [leaf.name for leaf in self.leaves if leaf.name not in batch]
        if missing:
            raise RewardSimError(
                f"The observation lacks {', '.join(missing)}; it has {', '.join(batch)}. "
                "Pass it in the environment's form."
            )
        return {leaf.name: leaf.validate_and_cast(batch[leaf.name]) for leaf in self.leaves}

    def add_batch_dimension(self, observation: Any, *, allow_unseen: bool = False) -> Arrays:
        """Return an observation, in the environment's form, as leaves of shape `[1, ...]`.

        Args:
            allow_unseen: accept integer categories that the training data did not have.
        """
        is_nested = self.leaves[0].name != ROOT_LEAF_NAME
        leaves = flatten_observation(observation) if is_nested else {ROOT_LEAF_NAME: observation}
        batch = self.validate_and_cast({name: [value] for name, value in leaves.items()})
        for leaf in () if allow_unseen else self.leaves:
            leaf.check_codes_are_logged(batch[leaf.name])
        return batch

    def add_target_batch_dimension(self, target: Any) -> Arrays:
        """Return the observation `target` as `target` leaves of shape `[1, ...]`."""
        try:
            return {
                get_target_name(name): leaf
                for name, leaf in self.add_batch_dimension(target).items()
            }
        except RewardSimError as error:
            raise RewardSimError(f"The target must be an observation. {error}") from None


def concatenate(parts: Sequence[Arrays]) -> Arrays:
    """Concatenate the arrays of each name in `parts` along axis 0."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def normalize_text(value: object) -> str:
    """Return a category or action name in Unicode NFC, without surrounding whitespace."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text).strip()


def format_choices(choices: Sequence[object]) -> str:
    """Return `choices` as a list for a message, escaped and abbreviated."""
    items = [f"{choice!r:.60}" for choice in choices]
    return ", ".join(items if len(items) <= 12 else [*items[:10], "...", items[-1]])


def get_leaf_key(name: str) -> str:
    """Return the key of the leaf `name` in the setting `leaves`."""
    return name.removeprefix(f"{ROOT_LEAF_NAME}.").replace(".", "_")


def get_target_name(name: str) -> str:
    """Return the name that a leaf has in a target: `target`, or `target.<key>`."""
    return "target" + name.removeprefix(ROOT_LEAF_NAME)


def join_leaf_name(*path: object) -> str:
    """Join keys with dots, in the characters that a SavedModel's input may have in its name."""
    name = re.sub(r"[^\x00-\x7f]", lambda match: f"u{ord(match[0]):x}", ".".join(map(str, path)))
    return re.sub(r"[^\w.-]", "_", name)


def flatten_observation(observation: Any, name: str = ROOT_LEAF_NAME) -> dict[str, Any]:
    """Name each leaf of nested mappings and tuples by its dotted path."""
    if not isinstance(observation, Mapping | tuple):
        return {name: observation}
    items = observation.items() if isinstance(observation, Mapping) else enumerate(observation)
    leaves: dict[str, Any] = {}
    for key, value in items:
        leaves |= flatten_observation(value, join_leaf_name(name, key))
    return leaves


def _squeeze_shape(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
