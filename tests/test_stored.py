"""Files that earlier releases stored open, give their recorded outputs, and can be trained on."""

import json
import logging
import shutil
from contextlib import ExitStack

import keras
import numpy as np
import pytest

import rewardsim_tf as rs
from rewardsim_tf.models.loading import load_initial_model, load_model
from rewardsim_tf.rainbow.run import RainbowRun
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.settings.loading import flatten_settings, load_settings
from rewardsim_tf.training import upgrade
from rewardsim_tf.training.environment_source import EnvironmentSource
from tests.fixtures.archives import extract_archive, get_archive_path
from tests.fixtures.make import compute_outputs
from tests.fixtures.make_models import (
    RUN_SETTINGS,
    SMALL,
    record_outputs,
    sample_observations,
    train_run,
)

FORMATS = [name for name in ("format-1", "format-2") if get_archive_path(name).exists()]
FINE_TUNING = {"steps": 4, "round_steps": 4, "buffer.fill": 200, "validation.episodes": 1}
FINE_TUNING |= {"batch": {"windows": 2, "frames": 3, "unroll": 1}, "collect.policy": "random"}


@pytest.fixture(scope="module")
def stored_runs(tmp_path_factory):
    return extract_archive("format-1-models", tmp_path_factory.mktemp("format-1-models"))


@pytest.fixture
def copy_run(stored_runs, tmp_path):
    return lambda name: Run(shutil.copytree(stored_runs / name, tmp_path / name))


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def load_original_settings(name, overrides=None):
    return load_settings(None, SMALL | RUN_SETTINGS[name], overrides or {})


def edit_stored_settings(run, replacements):
    text = run.settings_file.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    run.settings_file.write_text(text)


def assert_recorded_outputs(simulator, stored_runs, name, *, all_searches=False):
    expected_rows = json.loads((stored_runs / "expected.json").read_text())[name]
    rows = record_outputs(simulator, sample_observations(name), all_searches=all_searches)
    for row, expected_row in zip(rows, expected_rows, strict=True):
        for key, value in row.items():
            expected = np.asarray(expected_row[key])
            np.testing.assert_allclose(value, expected, 1e-4, 1e-5, err_msg=key, strict=True)


@pytest.mark.parametrize("name", FORMATS)
def test_stored_runs_export_and_dataset_give_recorded_outputs(name, tmp_path):
    extract_archive(name, tmp_path)
    outputs = compute_outputs(tmp_path)
    for key, expected in json.loads((tmp_path / "answers.json").read_text()).items():
        np.testing.assert_allclose(outputs[key], expected, rtol=1e-3, atol=1e-5, err_msg=key)

    assert keras.saving.load_model(tmp_path / "run/model.keras").optimizer.iterations == 40
    agent = RainbowRun(tmp_path / "rainbow")
    rs.rainbow.train(agent.settings_file, out=agent.path, settings={"steps": 31})
    assert agent.progress().step == 31


@pytest.mark.parametrize("name", RUN_SETTINGS)
def test_run_gives_recorded_outputs_and_is_not_modified(stored_runs, name):
    files = read_files(stored_runs / name)
    simulator = rs.load(stored_runs / name)
    assert_recorded_outputs(simulator, stored_runs, name)
    assert read_files(stored_runs / name) == files


def test_format_1_export_gives_recorded_outputs(stored_runs):
    simulator = rs.load(stored_runs / "memory-export")
    assert simulator.description.format == 1
    assert_recorded_outputs(simulator, stored_runs, "memory", all_searches=True)


def test_new_export_of_format_1_run_gives_recorded_outputs(stored_runs, tmp_path):
    simulator = rs.load(rs.export(stored_runs / "structured", tmp_path / "export"))
    assert_recorded_outputs(simulator, stored_runs, "structured", all_searches=True)


def test_keras_loads_format_1_checkpoint_and_saves_it_again(stored_runs, tmp_path):
    expected_rows = json.loads((stored_runs / "expected.json").read_text())["features"]
    keras.saving.load_model(stored_runs / "features/model.keras").save(tmp_path / "copy.keras")
    model = keras.saving.load_model(tmp_path / "copy.keras")
    latents = model({"observation": np.stack(sample_observations("features"))})
    np.testing.assert_allclose(latents, [row["latent"] for row in expected_rows], atol=1e-5)


def test_record_gets_reward_scale_and_model_structure(stored_runs):
    objective = Run(stored_runs / "structured").record().task.objective
    assert objective.reward_scale == pytest.approx(0.67516242)
    grid, memory = (Run(stored_runs / name).record() for name in ("grid", "memory"))
    assert (grid.decisions["model.layout"], grid.grid_shape.leaf) == ("grid", "observation")
    assert (grid.decisions["model.outcomes"], grid.decisions["model.memory"]) == (1, 0)
    assert (memory.decisions["model.outcomes"], memory.decisions["model.memory"]) == (2, 2)


@pytest.mark.parametrize("name", sorted(RUN_SETTINGS.keys() - {"encoder"}))
def test_stored_settings_equal_those_of_original_command(stored_runs, name):
    run = Run(stored_runs / name)
    assert run.settings() == load_settings(run.settings_file) == load_original_settings(name)


def test_user_set_values_survive_and_old_defaults_match_either_way(copy_run):
    run = copy_run("categorical")
    edit_stored_settings(run, {"boost: 0.1": "boost: 0.7"})
    assert run.settings().loss.boost == 0.7
    assert run.settings().batch.windows == load_settings().batch.windows
    for overrides in ({}, {"batch.windows": 8, "lr": 0.002, "loss.value": 0.005}):
        run.check_compatible(load_original_settings("categorical", {"loss.boost": 0.7} | overrides))
    for overrides in ({}, {"loss.boost": 0.7, "batch.windows": 5}):
        with pytest.raises(rs.RewardSimError, match="holds a different run"):
            run.check_compatible(load_original_settings("categorical", overrides))


def test_thesis_run_keeps_values_that_override_its_recipe(copy_run):
    run = copy_run("categorical")
    edit_stored_settings(run, {"recipe: default": "recipe: thesis"})
    settings = dict(flatten_settings(run.settings()))
    assert (settings["lr"], settings["batch.windows"], settings["loss.boost"]) == (0.002, 8, 0.1)
    assert (settings["loss.spread"], settings["loss.noise"], settings["loss.readout"]) == (0, 0, 0)


def test_removed_setting_names_its_replacements():
    with pytest.raises(rs.RewardSimError, match=r"'loss.keep' was removed. loss.spread"):
        load_settings(None, {"loss.keep": "everything"})


def test_rerun_reports_finished_run_as_already_trained(copy_run, caplog):
    run = copy_run("encoder")
    checkpoint = run.model_file.read_bytes()
    with caplog.at_level(logging.INFO, "rewardsim_tf"):
        train_run("encoder", run.path)
    assert "already trained" in caplog.text
    assert run.model_file.read_bytes() == checkpoint


def test_rerun_continues_unfinished_run_as_format_2(copy_run):
    run = copy_run("unfinished")
    simulator = train_run("unfinished", run.path)
    state = run.progress()
    assert (state.step, state.finished, state.calibration.is_migrated) == (300, True, False)
    assert json.loads(run.record_file.read_text())["format"] == 2
    assert "keep:" not in run.settings_file.read_text()
    rows = map(json.loads, run.metrics_file.read_text().splitlines())
    assert [row["step"] for row in rows] == [100, 200, 300]
    # The stored checkpoint is at step 190.
    assert load_model(run, for_training=True).optimizer.iterations == 110
    # Down from the cell above the goal.
    assert simulator.plan(5).actions == [1]


def test_upgrade_keeps_weights_if_interrupted_at_each_write(stored_runs, copy_run, monkeypatch):
    run = copy_run("features")
    settings = load_original_settings("features", {"steps": 400})
    with ExitStack() as stack:
        source = EnvironmentSource(load_original_settings("features", FINE_TUNING), None, {}, stack)
        prefill = source.load_prefill(run.record().task.spec, 60.0, run.record().task)
    stored_model = load_model(Run(stored_runs / "features"))
    frames = np.stack(sample_observations("features"))
    inputs = {"observation": frames, "action": np.ones(len(frames), np.int32)}
    expected = stored_model(inputs)

    def interrupt(*_):
        raise KeyboardInterrupt

    for owner, name in ((upgrade, "save_checkpoint"), (Run, "save_settings")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, interrupt)
            with pytest.raises(KeyboardInterrupt):
                upgrade.upgrade_run(run, settings, prefill)
        run.check_compatible(settings)
        state, model = run.progress(), load_model(run)
        assert (state.step, state.budgets["steps"]) == (300, 300)
        assert state.calibration.is_migrated == (name == "save_checkpoint")
        outputs = model(inputs)
        for key in ("latent", "transition", "critic"):
            keras.tree.map_structure(np.testing.assert_array_equal, outputs[key], expected[key])
        for head_name in ("feature_0", "inverse_dynamics"):
            weights = (m.auxiliary[head_name].get_weights() for m in (model, stored_model))
            keras.tree.map_structure(np.testing.assert_array_equal, *weights)


def test_model_for_training_drops_untrained_failure_output(stored_runs):
    run = Run(stored_runs / "vector")
    sample = [{"observation": np.stack(sample_observations("vector"))}]
    model = load_initial_model(run, run.record().task, run.settings(), sample)
    assert not model.predicts_goal
    assert "failure" in model.transition.output


def test_fine_tuned_run_saves_reloads_and_exports(stored_runs, tmp_path):
    initial, run = stored_runs / "memory", Run(tmp_path / "run")
    files, observation = read_files(initial), sample_observations("memory")[0]
    simulator = rs.train(init=initial, out=run.path, settings=FINE_TUNING)
    assert read_files(initial) == files
    model = load_model(run, for_training=True)
    assert (model.optimizer.iterations, model.num_outcomes, model.memory_size) == (4, 2, 8)

    stored_latent = json.loads((stored_runs / "expected.json").read_text())["memory"][0]["latent"]
    latent = simulator.encode(observation)
    assert 1e-4 < np.abs(latent - stored_latent).max() < 1
    online, target = (critic(latent[None])[0, 0] for critic in (model.critic, model.target_critic))
    assert np.ptp(online) > 0
    assert 0 < np.abs(online - target).max() < 0.5

    exported = rs.load(rs.export(run.path, tmp_path / "export"))
    actual, expected = (s.outcomes(latent, 1) for s in (exported, simulator))
    for key, value in expected.items():
        np.testing.assert_allclose(actual[key], value, rtol=1e-4, atol=1e-5, err_msg=key)
