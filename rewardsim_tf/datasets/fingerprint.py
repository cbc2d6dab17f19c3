"""A checksum of a dataset's episodes, by which a run recognizes its training data."""

import hashlib
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rewardsim_tf.datasets.batch import EpisodeBatch
from rewardsim_tf.datasets.rows import map_text


def is_format_1_fingerprint(fingerprint: str | None) -> bool:
    """Return whether `fingerprint` is a CRC-32 of the observations, actions and rewards alone."""
    return bool(re.fullmatch("[0-9a-f]{8}", fingerprint or ""))


def is_same_episodes(fingerprint: str, other: str) -> bool:
    """Return whether two fingerprints are of the same episodes, whatever their features."""
    return fingerprint.partition("+")[0] == other.partition("+")[0]


class Fingerprint:
    """A running checksum of every field, which does not depend on the size of the batches.

    Args:
        is_format_1: compute the checksum that a format-1 run stores instead.
    """

    def __init__(self, is_format_1: bool) -> None:
        self._format_1_checksum = 0 if is_format_1 else None
        self._checksums: defaultdict[str, int] = defaultdict(int)
        self._feature_checksums: defaultdict[str, int] = defaultdict(int)

    def update(self, batch: EpisodeBatch, splits: np.ndarray) -> None:
        """Include `batch`, and the `splits` `[N]` of its episodes that have a step."""
        if self._format_1_checksum is not None:
            for episode in filter(len, batch):
                # Format 1 pads action names to the longest of their episode.
                is_named = episode.actions.dtype.kind == "U"
                actions = np.array(episode.actions.tolist()) if is_named else episode.actions
                checksum = replace(episode, actions=actions).checksum(self._format_1_checksum)
                self._format_1_checksum = checksum
            return
        arrays = {
            "actions": batch.actions,
            "rewards": batch.rewards,
            "successes": batch.successes,
            "action_masks": batch.action_masks,
            "terminated": batch.terminated,
            "lengths": batch.lengths,
            "frame_counts": np.diff(batch.frame_offsets),
            "end_is_certain": np.full(len(batch), batch.end_is_certain),
            "has_target": np.full(len(batch), batch.has_target),
            "splits": splits,
        }
        _update_checksums(self._checksums, arrays | batch.observations)
        _update_checksums(self._feature_checksums, batch.features)

    def get_digest(self, *, include_features: bool = False) -> str:
        """Return the checksum as text, and after a `+` that of the features if requested."""
        if self._format_1_checksum is not None:
            return f"{self._format_1_checksum:08x}"
        groups = [self._checksums, self._feature_checksums if include_features else {}]
        return "+".join(
            hashlib.sha256(repr(sorted(checksums.items())).encode()).hexdigest()[:16]
            for checksums in groups
            if checksums
        )


def _update_checksums(checksums: dict[str, int], arrays: Mapping[str, np.ndarray | None]) -> None:
    for name, array in arrays.items():
        if array is None or not array.size:
            continue
        if array.dtype.kind == "U":
            array = map_text(array, lambda text: zlib.crc32(text.encode(errors="replace")))
        if array.dtype.kind in "iu" and array.itemsize > 1:
            # Whether whole numbers are integers or floats can depend on the rest of the batch.
            array = array.astype(np.float64)
        checksums[name] = zlib.crc32(np.ascontiguousarray(array).data, checksums[name])
