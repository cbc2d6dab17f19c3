"""Statistical signs of errors in a dataset: outliers, missing boundaries and shifted actions."""

import math
import zlib
from collections.abc import Iterator

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.rows import map_text

SAMPLE_STEPS = 6000
_MAX_TRACKED_ELEMENTS = 1024
_POOLED_SIZE = 96
_MIN_STEP_COUNT = 200
_MIN_CHANGE_COUNT = 20
_OUTLIER_RATIO = 50
_MAX_WARNINGS = 3


class ExtremeTracker:
    """Tracks the largest value, smallest value and largest step change of each leaf element."""

    def __init__(self) -> None:
        # By leaf name and statistic: the maxima `[size]` and their locations `[size]`.
        self._maxima: dict[tuple[str, str], tuple[np.ndarray, np.ndarray]] = {}

    def update(self, batch: EpisodeBatch) -> None:
        """Include the observations of `batch`."""
        for name, frames in batch.observations.items():
            size = math.prod(frames.shape[1:])
            is_tracked = frames.dtype.kind in "iuf" and frames.itemsize > 1
            if not is_tracked or size > _MAX_TRACKED_ELEMENTS or not batch.lengths.any():
                continue
            values = frames.reshape(len(frames), size).astype(np.float64)
            changes = np.abs(np.diff(values, axis=0, prepend=0))
            changes[batch.frame_offsets[:-1]] = 0
            for statistic, array in (("high", values), ("low", -values), ("change", changes)):
                empty = (np.full(size, -np.inf), np.empty(size, object))
                maxima, locations = self._maxima.setdefault((name, statistic), empty)
                rows = array.argmax(axis=0)
                for element in np.flatnonzero(array[rows, np.arange(size)] > maxima):
                    maxima[element] = array[rows[element], element]
                    field = batch.source.describe_field(name, int(element))
                    locations[element] = f"{batch.locate_frame(rows[element])}, {field}"

    def describe_outliers(self, episodes: list[Episode], boundary_hint: str) -> list[str]:
        """Return warnings of extremes that are far outside the distribution of `episodes`."""
        names = dict.fromkeys(name for name, _ in self._maxima)
        warnings = [
            warning
            for name in names
            for warning in self._describe_leaf(name, episodes, boundary_hint)
        ]
        return warnings[:_MAX_WARNINGS]

    def _describe_leaf(self, name: str, episodes: list[Episode], hint: str) -> Iterator[str]:
        leaves = [episode.observations[name][:SAMPLE_STEPS] for episode in episodes]
        leaves = [leaf.reshape(len(leaf), -1).astype(np.float64) for leaf in leaves]
        values = np.concatenate(leaves)
        changes = np.abs(np.concatenate([np.diff(leaf, axis=0) for leaf in leaves]))
        for element in np.flatnonzero((changes > 0).sum(axis=0) >= _MIN_CHANGE_COUNT):
            usual_change = np.quantile(changes[changes[:, element] > 0, element], 0.9)
            low, high = np.quantile(values[:, element], [0.02, 0.98])
            margin = _OUTLIER_RATIO * max(high - low, usual_change)
            locations = []
            for statistic, sign, bound in (("high", 1, high), ("low", -1, -low)):
                extreme, location = (array[element] for array in self._maxima[name, statistic])
                if extreme > bound + margin:
                    locations.append(location)
                    yield (
                        f"{location}: the value {sign * extreme:g} is an outlier; most values are "
                        f"from {low:g} to {high:g}."
                    )
            change, location = (array[element] for array in self._maxima[name, "change"])
            if change > _OUTLIER_RATIO * usual_change and location not in locations:
                yield (
                    f"{location}: the value jumps by {change:g} in one step; most steps change it "
                    f"by at most {usual_change:g}. {hint}"
                ).strip()


def count_large_changes(episodes: list[Episode]) -> int:
    """Return the number of steps in `episodes` that change the observation unusually much."""
    changes = [np.abs(np.diff(_pool_leaves(episode), axis=0)).sum(axis=1) for episode in episodes]
    sizes = np.concatenate(changes)
    sizes = sizes[sizes > 0]
    if len(sizes) < _MIN_STEP_COUNT:
        return 0
    return int((sizes > 2.5 * np.quantile(sizes, 0.9)).sum())


def describe_action_shift(episodes: list[Episode]) -> list[str]:
    """Return a warning if observation changes best predict the action of an adjacent row."""
    changes, labels = [], []
    for episode in episodes:
        steps = np.arange(1, min(len(episode), SAMPLE_STEPS) - 1)
        features = _pool_leaves(episode, include_text=True)
        changes.append(np.hstack([features[steps], features[steps + 1] - features[steps]]))
        labels.append(episode.actions[np.add.outer(steps, np.array([0, -1, 1]))].astype(str))
    inputs, targets = np.concatenate(changes), np.char.lower(np.concatenate(labels))
    if len(inputs) < _MIN_STEP_COUNT:
        return []
    # Imported here, because it takes a second.
    from sklearn.ensemble import ExtraTreesClassifier

    inputs, half = inputs.clip(-1e30, 1e30), len(inputs) // 2
    forest = ExtraTreesClassifier(30, min_samples_leaf=3, random_state=0)
    same_accuracy, previous_accuracy, next_accuracy = (
        forest.fit(inputs[:half], column[:half]).score(inputs[half:], column[half:])
        for column in targets.T
    )
    shifted_accuracy = max(previous_accuracy, next_accuracy)
    if shifted_accuracy < same_accuracy + 0.05 + 2 / np.sqrt(half):
        return []
    row, hint = (
        ("next", "If each row holds the action that led to it, set data.layout=dreamer-v2.")
        if next_accuracy > previous_accuracy
        else ("previous", "Log each action with the observation that it was taken in.")
    )
    return [
        f"The actions look shifted by a step: a change of observation predicts the {row} row's "
        f"action {shifted_accuracy:.0%} of the time, and its own {same_accuracy:.0%}. {hint}"
    ]


def _pool_leaves(episode: Episode, *, include_text: bool = False) -> np.ndarray:
    """Return `[frames, n]`: every leaf, summed to at most `_POOLED_SIZE` elements."""
    parts = [np.zeros((episode.frames, 0))]
    for leaf in episode.observations.values():
        flat = leaf.reshape(len(leaf), -1)
        if flat.dtype.kind == "U":
            if not include_text:
                continue
            flat = map_text(flat, lambda text: zlib.crc32(text.encode(errors="replace")) % 2**20)
        edges = np.unique(np.linspace(0, flat.shape[1], _POOLED_SIZE, endpoint=False, dtype=int))
        parts.append(np.add.reduceat(flat, edges, axis=1, dtype=np.float64))
    return np.concatenate(parts, axis=1)
