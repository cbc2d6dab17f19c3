"""`evaluate` on a run: its test episodes, and the files that it writes."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
from PIL import Image

import rewardsim_tf as rs
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.envs.digits import load_digits
from rewardsim_tf.evaluation import prediction, rollouts
from rewardsim_tf.evaluation.dataset_split import load_test_episodes
from rewardsim_tf.runs.simulator_run import Run, RunRecord
from rewardsim_tf.settings.loading import load_settings
from rewardsim_tf.training.dataset_source import DatasetSource
from tests import formats
from tests.helpers import make_raw_episode


@pytest.fixture(scope="module")
def evaluated_run(tiny_run, tmp_path_factory):
    """A copy of `tiny_run` that was evaluated on small samples, and its report."""
    run = shutil.copytree(tiny_run, tmp_path_factory.mktemp("evaluated") / "run")
    with pytest.MonkeyPatch.context() as patch:
        for module in (rollouts, prediction):
            patch.setattr(module, "SAMPLE_SIZE", 64)
        return run, rs.evaluate(run, episodes=40)


def test_report_has_planning_and_prediction_scores(evaluated_run):
    run, report = evaluated_run
    assert json.loads((run / "evaluation/report.json").read_text()) == report
    assert report["planning"].keys() >= {
        *("mode", "episodes", "failures", "mean_return", "return_interval", "random"),
        *("success", "interval", "mean_length", "optimal_length", "by_distance"),
        *("median_length_ratio", "within_two_of_optimal"),
        *("stated_probability", "calibration_error", "sure_plans"),
    }
    assert sum(row["episodes"] for row in report["planning"]["by_distance"]) == 40
    assert [row["depth"] for row in report["by_depth"]] == [0, 1, 2, 3, 5, 10, 20]
    assert all(row["nmi_rollouts"] == 64 and 0 < row["nmi"] < 1 for row in report["by_depth"])


def test_figures_are_written(evaluated_run):
    names = {path.stem for path in (evaluated_run[0] / "evaluation").glob("*.png")}
    assert names - {"filmstrip"} == {"planning", "prediction", "latents"}


def test_projector_sprites_are_test_images_of_their_labels(evaluated_run):
    stem = evaluated_run[0] / "tensorboard/projector/depth-05"
    header, *rows = stem.with_name("depth-05-labels.tsv").read_text().splitlines()
    sheet = np.asarray(Image.open(f"{stem}-sprites.png"))[..., 0]
    sprites = sheet.reshape(8, 28, 8, 28).transpose(0, 2, 1, 3).reshape(64, 28, 28)
    assert (header, len(np.loadtxt(f"{stem}-latents.tsv"))) == ("label\tsteps left", 64)
    test_images = load_digits("sample", "test")
    for row, sprite in zip(rows, sprites, strict=True):
        assert (test_images[int(row[0])] == sprite).all((1, 2)).any()


def test_game_with_training_images_is_refused(tiny_run):
    with pytest.raises(RewardSimError, match="split='test', got split='train'"):
        rs.evaluate(tiny_run, env=gymnasium.make("RewardSim/Linear-v0"))


def write_dataset(directory, indices):
    """Write episodes whose frames hold their index, and return settings that name them."""
    directory.mkdir(exist_ok=True)
    episodes = [
        make_raw_episode([0, 1], observations={"observation": np.float32([[index, 0.5]] * 3)})
        for index in indices
    ]
    formats.write_flat_npz(episodes, directory)
    return load_settings(None, {"data.path": str(directory)})


def get_episode_indices(episodes):
    return {int(labeled.observations["observation"][0, 0]) for labeled in episodes}


def test_dataset_episodes_exclude_training_data(tmp_path):
    settings, run = write_dataset(tmp_path / "own", range(40)), Run(tmp_path / "run")
    prefill = DatasetSource(settings, None, {}).load_prefill(None, np.inf)
    with run.hold_lock():
        run.create(settings, RunRecord(task=prefill.task, fingerprint=prefill.fingerprint))
    unused = set(range(40)) - get_episode_indices(prefill.episodes + prefill.validation_episodes)
    copied, other = (write_dataset(tmp_path / str(n), range(n, n + 40)) for n in (0, 100))
    for data, expected in [(settings, unused), (copied, unused), (other, set(range(100, 140)))]:
        assert get_episode_indices(load_test_episodes(run, data.data, 0)) == expected
    write_dataset(tmp_path / "own", range(41))
    with pytest.raises(RewardSimError, match="has changed since training"):
        load_test_episodes(run, settings.data, 0)
