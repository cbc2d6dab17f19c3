"""The run directory: reruns, budgets, failures, and never losing or overwriting work."""

import json
import logging
import shutil

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import rewardsim_tf as rs
from rewardsim_tf import arguments
from rewardsim_tf.core.calibration import Calibration
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.models.loading import load_model
from rewardsim_tf.planning.factory import make_tree_search
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.training.session import TrainingError
from tests.helpers import Corridor
from tests.training.tasks import MINIMAL, make_table, read_files, read_metrics, read_weights, train

# With Q heads and a memory, whose actions `init` must match too.
LOGGED = MINIMAL | {"model.value": 8, "model.memory": None}


class NamedCorridor(Corridor):
    action_names = ("west", "east")


class Endless(gymnasium.Env):
    """Rewards the second action, and never ends."""

    observation_space, action_space = spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(2)
    _max_episode_steps, step_count = 10**9, 0

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        self.step_count += 1
        return np.float32([action]), float(action), False, False, {}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished"), MINIMAL, Corridor)


@pytest.fixture(scope="module")
def logged_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logged")
    make_table().to_csv(path := directory / "log.csv", index=False)
    return train(directory / "run", LOGGED | {"data.path": str(path)})


@pytest.fixture
def run(finished_run, tmp_path):
    return Run(shutil.copytree(finished_run.path, tmp_path / "run"))


def test_seed_changes_weights(finished_run, tmp_path):
    other = train(tmp_path, MINIMAL | {"seed": 1}, Corridor)
    assert not np.array_equal(read_weights(other), read_weights(finished_run))


@pytest.mark.parametrize("changes", [{}, {"steps": 5}, {"minutes": 1e-6}, {"collect.steps": 10**6}])
def test_finished_run_is_unchanged_without_more_steps(run, changes, caplog):
    files = read_files(run)
    with caplog.at_level(logging.INFO, logger="rewardsim_tf"):
        train(run.path, MINIMAL | changes, Corridor)
    assert "already trained" in caplog.text
    assert read_files(run) == files


def test_rerun_changes_plan_and_keeps_stored_budgets(run):
    checkpoint, settings = run.model_file.read_bytes(), MINIMAL | {"plan.horizon": 9, "steps": 5}
    assert rs.train(env=Corridor, out=run.path, settings=settings).description.horizon == 9
    assert (run.settings().steps, run.model_file.read_bytes()) == (20, checkpoint)


def test_raised_budget_continues_and_collect_steps_bounds_collection(run):
    budget = run.progress().environment_steps + 50
    state = train(run.path, MINIMAL | {"steps": 60, "collect.steps": budget}, Corridor).progress()
    assert (state.step, state.finished, state.environment_steps) == (60, True, budget)
    assert [row["step"] for row in read_metrics(run)] == [10, 20, 30, 40, 50, 60]
    assert run.settings().steps == 60


def test_tiny_time_budget_and_step_budget_hold_in_endless_episode(tmp_path):
    env = Endless()
    budgets = {"steps": None, "minutes": 1e-4, "collect.steps": 400, "buffer.unit": "episodes"}
    settings = MINIMAL | budgets | {"model.value": 8, "goal.rule": "none"}
    state = train(tmp_path, settings, env).progress()
    assert (state.finished, state.limiting_budget) == (True, "minutes")
    assert (state.step, state.environment_steps, state.validation_steps) == (5, 400, 0)
    # The others are the validation episodes, and the probes of the environment.
    assert env.step_count < 1300


def test_output_directory_with_other_contents_is_refused(run, tmp_path):
    with pytest.raises(RewardSimError, match="different run: seed is 0 there and 1 here"):
        rs.train(env=Corridor, out=run.path, seed=1, settings=MINIMAL)
    with run.hold_lock(), pytest.raises(RewardSimError, match="Another process"):
        rs.train(env=Corridor, out=run.path, settings=MINIMAL)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/settings.yaml").write_text("text")
    with pytest.raises(RewardSimError, match="is not a run"):
        rs.train(env=Corridor, out=tmp_path / "other", settings=MINIMAL)


def test_edited_environment_is_refused_unless_it_ignores_seeds(run):
    class UnseededCorridor(Corridor):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    with pytest.raises(RewardSimError, match="other episodes"):
        train(run.path, MINIMAL, Corridor(make_observation=lambda position: 6 - position))
    train(run.path, MINIMAL, UnseededCorridor)
    with pytest.raises(RewardSimError, match=r"takes observation of shape \(\)"):
        train(
            run.path,
            MINIMAL | {"steps": 30},
            Corridor(spaces.MultiBinary(7), np.eye(7).__getitem__),
        )


@pytest.mark.parametrize("steps", [20, 40])
def test_edited_dataset_is_refused(logged_run, steps):
    path, table, files = logged_run.settings().data.path, make_table(), read_files(logged_run)
    table.assign(terminated=table.terminated & (table.episode > 0)).to_csv(path, index=False)
    try:
        with pytest.raises(RewardSimError, match="other episodes"):
            train(logged_run.path, LOGGED | {"data.path": path, "steps": steps})
    finally:
        table.to_csv(path, index=False)
    train(logged_run.path, LOGGED | {"data.path": path})
    assert read_files(logged_run) == files


@pytest.mark.parametrize("name", ["run.json", "settings.yaml", "model.keras"])
@pytest.mark.parametrize("remaining_fraction", [None, 0, 0.5])
def test_missing_or_truncated_file_is_named(run, name, remaining_fraction):
    file = run.path / name
    content = file.read_bytes()
    file.unlink()
    if remaining_fraction is not None:
        file.write_bytes(content[: int(len(content) * remaining_fraction)])
    with pytest.raises(RewardSimError, match=name):
        rs.load(run.path)


def test_flipped_bit_in_checkpoint_is_detected(run):
    content = bytearray(run.model_file.read_bytes())
    content[len(content) // 2] ^= 1
    run.model_file.write_bytes(content)
    with pytest.raises(RewardSimError, match="checksum"):
        rs.load(run.path)


def test_newer_format_is_refused(run):
    record = json.loads(run.record_file.read_text())
    run.record_file.write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(RewardSimError, match=r"format 99.*Upgrade"):
        rs.load(run.path)


@pytest.mark.parametrize(
    ("changes", "env", "message"),
    [
        ({"lr": 1e38}, Corridor, "diverged"),
        (
            {"steps": 100, "round_steps": 100},
            lambda: Corridor(make_observation=lambda _: 3),
            "collapsed",
        ),
    ],
)
def test_failed_run_cannot_be_loaded_or_exported(tmp_path, changes, env, message):
    with pytest.raises(TrainingError, match=message):
        train(tmp_path, MINIMAL | changes, env)
    with pytest.raises(RewardSimError, match=message):
        rs.load(tmp_path)
    with pytest.raises(RewardSimError, match=message):
        rs.export(tmp_path, tmp_path / "export", allow_unfinished=True)
    if message == "collapsed":
        with pytest.raises(TrainingError, match=message):
            train(tmp_path, MINIMAL | changes, env)


@pytest.mark.parametrize(("horizon", "outcomes"), [(19, None), (16, 2)])
def test_oversized_search_is_refused_before_training(tmp_path, horizon, outcomes):
    search = {"plan.search": "exhaustive", "plan.horizon": horizon, "model.outcomes": outcomes}
    with pytest.raises(RewardSimError, match=r"plan\.horizon"):
        train(tmp_path / "run", MINIMAL | search, Corridor)
    assert not (tmp_path / "run").exists()


def test_exhaustive_search_that_fits_one_particle_is_accepted(run):
    search = {"plan.search": "exhaustive", "plan.horizon": 17}
    with pytest.raises(RewardSimError, match=r"plan\.horizon"):
        train(run.path, MINIMAL | search | {"plan.horizon": 19}, Corridor)
    assert run.settings().plan.horizon == 2
    plan = train(run.path, MINIMAL | search, Corridor).settings().plan
    stochastic = make_tree_search(run.record().task, plan, Calibration(is_stochastic=True))
    assert stochastic.num_particles == 500_000 // 2**17 == 3


def test_init_takes_weights_and_action_order_of_declared_environment(logged_run, tmp_path):
    # The same episodes, with the numbers of the environment in place of names.
    table = make_table()
    table.assign(action=(table.action == "east").astype(int)).to_csv(
        tmp_path / "log.csv", index=False
    )
    settings = {name: value for name, value in MINIMAL.items() if not name.startswith("model.")}
    settings |= {"init": str(logged_run.path), "data.path": str(tmp_path / "log.csv"), "lr": 1e-9}
    before = load_model(logged_run)
    after = load_model(train(tmp_path / "run", settings, NamedCorridor))
    assert before.task.spec.actions.names == ("east", "west")
    assert after.task.spec.actions.names == ("west", "east")
    observation, actions = {"observation": np.array([3, 3])}, tf.constant([0, 1])
    latent = before.encode(observation)
    np.testing.assert_allclose(after.encode(observation), latent, atol=1e-5)
    expected = before.predict_outcomes(latent, 1 - actions)
    assert not np.allclose(expected.state[0], expected.state[1], atol=1e-3)
    for actual_field, expected_field in zip(
        after.predict_outcomes(latent, actions), expected, strict=True
    ):
        np.testing.assert_allclose(actual_field, expected_field, atol=1e-5)
    np.testing.assert_allclose(after.critic(latent), before.critic(latent)[..., ::-1], atol=1e-6)


def test_init_refuses_actions_that_cannot_be_matched(logged_run, tmp_path):
    settings = {"init": str(logged_run.path), "buffer.fill": 100}
    with pytest.raises(RewardSimError, match="action_names"):
        train(tmp_path / "a", settings, Corridor)
    with pytest.raises(RewardSimError, match=r"has 2 actions .* have 4"):
        train(tmp_path / "b", settings | {"env.id": "FrozenLake-v1"})


def test_init_compares_model_settings_with_resolved_values(logged_run):
    def load_model_settings(**values):
        layer = {"init": str(logged_run.path), "model": values}
        return arguments.load_training_settings(None, layer, has_env=False).model

    memory = logged_run.record().decisions["model.memory"]
    assert load_model_settings(memory=memory, layout="flat").latent == 8
    with pytest.raises(RewardSimError, match=rf"model\.memory is 7, .* where it is {memory}\."):
        load_model_settings(memory=7)
