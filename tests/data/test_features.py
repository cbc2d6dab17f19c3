"""Features and alternative actions, from their sources to a batch."""

from contextlib import ExitStack
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest

import rewardsim_tf as rs
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.imports import PYTHON_OBJECT_PLACEHOLDER
from rewardsim_tf.data.feature_extraction import FeatureExtractor
from rewardsim_tf.datasets.fingerprint import is_same_episodes
from rewardsim_tf.settings.loading import load_settings
from rewardsim_tf.settings.simulator import FeatureSettings
from rewardsim_tf.training.dataset_source import DatasetSource
from rewardsim_tf.training.environment_source import EnvironmentSource
from tests import formats
from tests.builders import make_batch
from tests.helpers import TINY, Corridor, collect_random_episodes, make_raw_episode


class InfoCorridor(Corridor):
    """After a step, but not after a reset, `info["position"]` is a function of the position."""

    def __init__(self, get_info=int):
        super().__init__()
        self.get_info = get_info

    def step(self, action):
        return *super().step(action)[:4], {"position": self.get_info(self.position)}


def load_environment_prefill(env, overrides):
    with ExitStack() as stack:
        source = EnvironmentSource(
            load_settings(None, TINY, {"buffer.fill": 50}, overrides), env, {}, stack
        )
        return source.load_prefill(None, np.inf)


def load_dataset_prefill(*overrides, model_spec=None):
    source = DatasetSource(load_settings(None, *overrides), None, {})
    return source.load_prefill(model_spec, np.inf)


def get_parity(position):
    return None if position == 3 else [position % 2]


def test_each_feature_source_aligns_with_frames(tmp_path):
    keras.Sequential([keras.Input(()), keras.layers.Rescaling(2)]).save(tmp_path / "double.keras")
    features = {
        "info": {"info": "position", "classes": 7},
        "parity": {"function": f"{__name__}:get_parity", "classes": 2},
        "double": {"model": str(tmp_path / "double.keras"), "classes": 13},
    }
    batch = make_batch(load_environment_prefill(InfoCorridor(), {"features": features}).episodes)
    positions = batch.observation["observation"].numpy()[0]
    info, parities, doubles = (
        batch.extras[f"feature.{name}"].numpy()[0, :, 0] for name in features
    )
    np.testing.assert_equal(doubles, 2 * positions)
    np.testing.assert_equal(parities, np.where(positions == 3, np.nan, positions % 2))
    np.testing.assert_equal(info, np.where(np.roll(batch.has_next[0], 1), positions, np.nan))


def test_continuous_feature_is_standardized_over_known_values():
    env = InfoCorridor(lambda position: [1000 + position, 5])
    prefill = load_environment_prefill(env, {"features.x.info": "position"})
    rows = np.concatenate([labeled.features["x"] for labeled in prefill.episodes])
    np.testing.assert_allclose(np.nanmean(rows, axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(np.nanstd(rows, axis=0), [1, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("get_info", "feature", "message"),
    [
        (int, {"info": "position", "classes": 6}, "is 6 at step .* not a class from 0 to 5"),
        (lambda n: n / 2, {"info": "position", "classes": 7}, r"\.5 at step"),
        (lambda n: [0] * n, {"info": "position"}, "values"),
        (lambda n: np.inf, {"info": "position"}, "not finite"),
        (lambda n: "left", {"info": "position"}, "not numbers"),
        (int, {"info": "velocity"}, "missing from every step"),
        (int, {"field": "position"}, "an environment has no fields"),
        (int, {"function": "math:fsum"}, "'x' failed: TypeError"),
        (int, {"model": "model.h5"}, r"Name a \.keras file"),
        (int, {"classes": 2}, "exactly one of"),
        (int, {"inf": "position"}, "Did you mean 'features.x.info'"),
    ],
)
def test_invalid_feature_is_refused_before_run_is_created(get_info, feature, message, tmp_path):
    with pytest.raises(RewardSimError, match=message):
        rs.train(env=InfoCorridor(get_info), out=tmp_path, settings=TINY | {"features.x": feature})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_feature_field_is_excluded_from_observation(suffix, tmp_path):
    columns = formats.join(map(formats.transitions, collect_random_episodes(Corridor(), 100)))
    columns["True State"] = np.where(columns["observations"] == 2, np.nan, columns["observations"])
    path = tmp_path / f"log.{suffix}"
    if suffix == "csv":
        # Without a standard name for the observation, every unassigned column would be part of it.
        renamed = {"observations": "x", "next_observations": "next_x"}
        pd.DataFrame(columns).rename(columns=renamed).to_csv(path, index=False, na_rep="N/A")
    else:
        np.savez(path, **columns)
    overrides = {"data.path": str(path), "features.x": {"field": "true_state", "classes": 7}}
    prefill = load_dataset_prefill(overrides)
    for labeled in prefill.validation_episodes:
        (leaf,) = labeled.observations.values()
        expected = np.where(leaf[:-1] == 2, np.nan, leaf[:-1])
        np.testing.assert_equal(labeled.features["x"][:, 0], np.append(expected, np.nan))
    # As `evaluate` reads it: with the model's columns, and no features.
    reloaded = load_dataset_prefill({"data.path": str(path)}, model_spec=prefill.task.spec)
    assert is_same_episodes(reloaded.fingerprint, prefill.fingerprint)
    for invalid, message in [
        ({"loss.negatives": ["actions"]}, "needs an environment"),
        ({"features.y.info": "x"}, "have no info"),
        ({"features.y.field": "color"}, "'color'"),
    ]:
        with pytest.raises(RewardSimError, match=message):
            load_dataset_prefill(overrides, invalid)


@pytest.mark.parametrize("write", [formats.rlds, formats.episode_hdf5, formats.minari_dataset])
def test_episode_format_supplies_feature_for_every_frame(write, tmp_path):
    episodes = collect_random_episodes(Corridor(), 30)
    write([replace(x, features={"half": formats.frames(x) / 2}) for x in episodes], tmp_path)
    prefill = load_dataset_prefill({"data.path": str(tmp_path), "features.x.field": "half"})
    (feature,) = prefill.task.features
    for labeled in prefill.validation_episodes:
        values = labeled.features["x"] * feature.deviation + feature.mean
        np.testing.assert_allclose(values[:, 0], labeled.observations["observation"] / 2, atol=1e-5)


def test_python_feature_receives_dict_observation_and_must_be_passed_again():
    settings = {"sum": FeatureSettings(function=PYTHON_OBJECT_PLACEHOLDER)}
    extract = FeatureExtractor(settings, {"sum": lambda frame: frame["x"] + frame["y"]})
    observations = {"observation.x": np.array([1, 2]), "observation.y": np.array([10, 20])}
    assert extract(make_raw_episode([0], observations=observations)).features["sum"].tolist() == [
        [11],
        [22],
    ]
    with pytest.raises(RewardSimError, match="Pass it again"):
        FeatureExtractor(settings, {})


def test_alternative_actions_align_with_frames_and_leave_episodes_unchanged():
    plain, batch = (
        make_batch(load_environment_prefill(Corridor(), {"loss.negatives": [source]}).episodes)
        for source in ("random", "actions")
    )
    np.testing.assert_array_equal(
        plain.observation["observation"], batch.observation["observation"]
    )
    positions, sources = batch.observation["observation"].numpy()[0], np.flatnonzero(batch.has_next)
    alternatives = batch.extras["alternative.observation"].numpy()[0, sources + 1]
    np.testing.assert_array_equal(alternatives, 2 * positions[sources] - positions[sources + 1])


def test_environment_whose_copies_lose_state_is_refused():
    class StatelessCopyCorridor(Corridor):
        def __deepcopy__(self, _):
            copy = Corridor()
            copy.position = -5
            return copy

    with pytest.raises(RewardSimError, match="does not behave like it"):
        load_environment_prefill(StatelessCopyCorridor(), {"loss.negatives": ["actions"]})
