"""Subsampling frames from many episodes, to measure statistics in bounded memory."""

from collections.abc import Sequence

import numpy as np

_MAX_VALUES = 4_000_000


def subsample_frames(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Return evenly spaced frames `[n, ...]`, given one leaf's frames `[T, ...]` by episode."""
    stride = max(sum(frames.size for frames in episodes) // _MAX_VALUES, 1)
    stride = min(stride, sum(map(len, episodes)))
    starts = np.cumsum([0, *map(len, episodes[:-1])])
    return np.concatenate(
        [frames[-start % stride :: stride] for frames, start in zip(episodes, starts, strict=True)]
    )


def subsample_transitions(episodes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced frames `[n, ...]`, and the frame that follows each."""
    sources, targets = [frames[:-1] for frames in episodes], [frames[1:] for frames in episodes]
    return subsample_frames(sources), subsample_frames(targets)
