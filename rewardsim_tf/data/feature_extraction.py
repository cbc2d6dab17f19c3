"""Computing features from observations, with the user's functions and models."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.features import EpisodeFeatureSource, stack_feature_rows
from rewardsim_tf.core.imports import PYTHON_OBJECT_PLACEHOLDER, import_object
from rewardsim_tf.core.spec import ROOT_LEAF_NAME, Arrays
from rewardsim_tf.settings.simulator import FeatureSettings

_BATCH_SIZE = 256

type Extractor = Callable[[Arrays], np.ndarray]
"""Maps an episode's leaves `[n, ...]` to a feature's values `[n, size]`."""


class FeatureExtractor:
    """Adds to episodes the features that are computed from their observations.

    Args:
        settings: the `features` settings, by name.
        sources: by name, the functions and Keras models that the caller supplies.
    """

    def __init__(self, settings: Mapping[str, FeatureSettings], sources: Mapping[str, Any]) -> None:
        self._extractors: dict[str, Extractor] = {}
        for name, feature in settings.items():
            if name in sources:
                self._extractors[name] = _make_extractor(name, sources[name])
            elif feature.function == PYTHON_OBJECT_PLACEHOLDER:
                raise RewardSimError(
                    f"The feature {name!r} was passed in Python. Pass it again in `features`."
                )
            elif feature.function:
                self._extractors[name] = _make_extractor(name, import_object(feature.function))
            elif feature.model:
                self._extractors[name] = _make_extractor(name, _load_keras_model(feature.model))

    def __call__(self, episode: Episode) -> Episode:
        """Return `episode` with the values `[frames, size]` of each feature."""
        values = {name: extract(episode.observations) for name, extract in self._extractors.items()}
        return replace(episode, features=episode.features | values) if values else episode


def _load_keras_model(path: str) -> Any:
    import keras

    hint = "Name a .keras file without Lambda layers."
    with wrap_errors(f"Can't load the feature model {path}", hint):
        if not path.lower().endswith(".keras"):
            raise ValueError("other formats can run code")
        return keras.saving.load_model(path, compile=False, safe_mode=True)


def _make_extractor(name: str, source: Any) -> Extractor:
    """A Keras model is called on batches of frames, and any other function on single frames."""
    if isinstance(source, EpisodeFeatureSource):
        return source

    def extract_values(observations: Arrays) -> np.ndarray:
        num_frames = len(next(iter(observations.values())))
        hint = "It must accept observations as the environment or the dataset gives them."
        with wrap_errors(f"The feature {name!r} failed", hint):
            if hasattr(source, "predict_on_batch"):
                values = []
                for start in range(0, num_frames, _BATCH_SIZE):
                    batch = _get_frames(observations, slice(start, start + _BATCH_SIZE))
                    values.extend(source.predict_on_batch(batch))
            else:
                values = [source(_get_frames(observations, index)) for index in range(num_frames)]
        return stack_feature_rows(name, values)

    return extract_values


def _get_frames(observations: Arrays, index: int | slice) -> Any:
    """Return the frames at `index`: an array, or for a structured observation a dict of them."""
    if ROOT_LEAF_NAME in observations:
        return observations[ROOT_LEAF_NAME][index]
    prefix = f"{ROOT_LEAF_NAME}."
    return {name.removeprefix(prefix): leaf[index] for name, leaf in observations.items()}
