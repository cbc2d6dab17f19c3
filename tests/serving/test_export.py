import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

import rewardsim_tf as rs
from rewardsim_tf.saved_model.versions import WARMUP_FILE
from rewardsim_tf.saved_model.writer import write_export
from tests.serving.servables import VALUES

SIGNATURES = {
    *("encode", "transition", "goal", "rollout", "plan", "serving_default"),
    *("plan_from", "plan_to", "plan_from_to", "act", "observe", "outcomes", "describe"),
}
FRAMES = np.random.default_rng(0).integers(0, 256, (5, 28, 28, 1), np.uint8)


@pytest.fixture(scope="module")
def version_directory(stored_directory, tmp_path_factory):
    return rs.export(stored_directory / "run", tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="module")
def simulator(version_directory):
    return rs.load(version_directory)


def test_every_signature_runs_in_the_session_loader_without_this_package(version_directory):
    script = Path(__file__).parents[2] / "export/check_session_loader.py"
    output = subprocess.check_output([sys.executable, script, version_directory], text=True)
    assert {line.split(":")[0] for line in output.splitlines()} == SIGNATURES


def test_every_signature_has_a_warmup_request(version_directory):
    records = tf.data.TFRecordDataset(str(version_directory / WARMUP_FILE)).as_numpy_iterator()
    logs = map(prediction_log_pb2.PredictionLog.FromString, records)
    names = {log.predict_log.request.model_spec.signature_name for log in logs}
    assert names == SIGNATURES - {"serving_default"}


def test_rollout_equals_encode_then_transition_then_goal(simulator):
    actions = [0, 1, 1]
    latents, probabilities = simulator.rollout(FRAMES[0], actions)
    latent = simulator.encode(FRAMES[0])
    for step, action in enumerate(actions):
        latent = simulator.transition(latent, action)
        np.testing.assert_allclose(latents[step], latent, atol=1e-4)
        assert probabilities[step] == pytest.approx(simulator.goal(latent), rel=1e-3)


def test_export_plans_equal_run_plans_at_any_batch_size(simulator, stored_directory):
    expected = rs.load(stored_directory / "run").plan_many(FRAMES) * 52
    actual = simulator.plan_many([*FRAMES] * 52)
    assert [plan.names for plan in actual] == [plan.names for plan in expected]
    np.testing.assert_allclose(
        [plan.probability for plan in actual], [plan.probability for plan in expected], rtol=1e-3
    )


def test_target_is_validated(simulator):
    assert simulator.plan_to(FRAMES[0], FRAMES[0]).actions == []
    with pytest.raises(rs.RewardSimError, match=r"target.*shape"):
        simulator.plan(FRAMES[0], target=FRAMES[0, 1:])


@pytest.mark.parametrize(
    ("action", "message"), [(2, "from 0 to 1"), (-1, "from 0 to 1"), (0.5, r"0\.5")]
)
def test_invalid_action_is_refused(simulator, action, message):
    with pytest.raises(rs.RewardSimError, match=message):
        simulator.transition(np.ones(simulator.description.latent_size), action)


def test_export_increments_the_version_and_removes_incomplete_ones(servable, tmp_path):
    other_names = {"7", "notes", ".partial-episodes"}
    for name in (*other_names, ".partial-a/8/variables", ".partial-b", ".partial-episodes/log"):
        (tmp_path / name).mkdir(parents=True)
    assert write_export(servable, tmp_path) == tmp_path / "8"
    assert {entry.name for entry in tmp_path.iterdir()} - {".lock"} == other_names | {"8"}
    with pytest.raises(rs.RewardSimError, match="Pass its parent"):
        write_export(servable, tmp_path / "8")


@pytest.mark.parametrize("name", ["exports [1]", "[a]/exports", "a\\b"])
def test_glob_pattern_in_path_is_refused(servable, scaling_export, tmp_path, name):
    with pytest.raises(rs.RewardSimError, match="glob pattern"):
        write_export(servable, tmp_path / name)
    assert not any(tmp_path.iterdir())
    with pytest.raises(rs.RewardSimError, match="glob pattern"):
        rs.load(shutil.copytree(scaling_export, tmp_path / name))


def test_other_special_characters_in_path_are_loadable(servable, tmp_path):
    base_directory = tmp_path / "a*b? {1} 100% #\N{SNOWMAN} ]["
    write_export(servable, base_directory)
    assert rs.load(base_directory).call("scale", {"values": VALUES})["scaled"].tolist() == [[2, 4]]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_in_tensorflow_is_reported(servable, tmp_path, monkeypatch):
    monkeypatch.setattr(tf.saved_model, "save", lambda *_, **__: tf.io.write_file("/dev/full", "a"))
    with pytest.raises(rs.RewardSimError, match=r"Can't export to .*disk is full") as error:
        write_export(servable, tmp_path)
    assert "writable" not in str(error.value)
    assert {entry.name for entry in tmp_path.iterdir()} <= {".lock"}


def test_unusable_temporary_directory_is_not_blamed_on_the_run(stored_directory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", list)
    with pytest.raises(rs.RewardSimError, match=r"temporary directory.*disk is full") as error:
        rs.load(stored_directory / "run")
    assert "train again" not in str(error.value)
