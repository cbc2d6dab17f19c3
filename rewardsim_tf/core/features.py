"""Features: extra signals that the latent must predict in training (the thesis's chapter 4)."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.spec import Arrays, Record
from rewardsim_tf.settings.simulator import FeatureSettings

MAX_OUTPUTS = 65_536


class EpisodeFeatureSource(ABC):
    """A source of a feature that receives all of an episode's observations in one call."""

    @abstractmethod
    def __call__(self, observations: Arrays) -> np.ndarray:
        """Return `[frames, size]` for `observations`, whose leaves are `[frames, ...]`."""


class Feature(Record):
    """`size` numbers per frame. NaN marks a missing value.

    Attributes:
        classes: the number of classes of each value, or None if the values are continuous.
        relative: whether they are predictable only from their values at an earlier frame.
        mean, deviation: of continuous values, in the first episodes.
    """

    name: str
    size: int
    classes: int | None
    relative: bool
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()

    @staticmethod
    def measure(name: str, settings: FeatureSettings, episodes: Sequence[Episode]) -> Feature:
        """Return the feature `name`, with the size and the statistics that it has in `episodes`."""
        labeled_episodes = [
            episode
            for episode in episodes
            if not np.isnan(episode.features.get(name, np.nan)).all()
        ]
        if not labeled_episodes:
            raise RewardSimError(
                f"The feature {name!r} is missing from every step. Check features.{name}."
            )
        size = labeled_episodes[0].features[name].shape[1]
        if size * (settings.classes or 1) > MAX_OUTPUTS:
            raise RewardSimError(
                f"The feature {name!r} has {size:,} values, which with their classes exceeds the "
                f"limit of {MAX_OUTPUTS:,}. Reduce its size."
            )
        feature = Feature(
            name=name, size=size, classes=settings.classes, relative=settings.relative
        )
        values = np.ma.masked_invalid(
            np.concatenate([feature.get_values(episode) for episode in labeled_episodes])
        )
        if settings.classes:
            return feature
        mean, deviation = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
        scale = {"mean": mean, "deviation": np.where(deviation > 0, deviation, 1)}
        return feature.model_copy(
            update={key: tuple(array.tolist()) for key, array in scale.items()}
        )

    def get_values(self, episode: Episode) -> np.ndarray:
        """Return `episode`'s values `[T + 1, size]`, validated, and standardized if continuous."""
        rows = np.full((len(episode) + 1, self.size), np.nan)
        values = episode.features.get(self.name, rows)
        if np.isnan(values).all():
            return rows
        if values.shape[1] != self.size:
            raise episode.error(
                f"the feature {self.name!r} has {values.shape[1]} values, not {self.size}",
                "Its shape must be constant",
            )
        is_valid = np.isin(values, range(self.classes)) if self.classes else np.isfinite(values)
        if (invalid := np.argwhere(~is_valid & ~np.isnan(values))).size:
            expected = f"a class from 0 to {self.classes - 1}" if self.classes else "finite"
            raise episode.error(
                f"the feature {self.name!r} is {values[tuple(invalid[0])]:g} at step "
                f"{invalid[0][0]}, which is not {expected}",
                f"Correct it, or features.{self.name}.classes",
            )
        rows[: len(values)] = values
        return (rows - self.mean) / self.deviation if self.mean else rows


def stack_feature_rows(name: str, values: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Stack a feature's value at each frame as `[frames, size]`, with NaN for None."""
    with wrap_errors(f"The feature {name!r} is not numbers", "Use numbers, or None if missing."):
        rows = [
            None if value is None else np.ravel(np.array(value, np.float64)) for value in values
        ]
    sizes = sorted({len(row) for row in rows if row is not None}) or [1]
    if len(sizes) > 1:
        raise RewardSimError(
            f"The feature {name!r} has {sizes[0]} values at one step and {sizes[-1]} at another. "
            "Its shape must be constant."
        )
    missing = np.full(sizes[0], np.nan)
    return np.reshape([missing if row is None else row for row in rows], (len(rows), sizes[0]))
