"""A run that is stopped and resumed ends with the weights of an unbroken one."""

import shutil
import signal
import subprocess
import time

import gymnasium
import numpy as np
import pytest

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.training.interrupts import Interrupted
from tests.helpers import COMMAND, make_set_arguments
from tests.training.tasks import (
    MINIMAL,
    VECTOR_CORRIDOR,
    make_table,
    make_vector_corridor,
    read_metrics,
    read_weights,
    train,
)

# The planner collects and is scored, and the buffer evicts.
ONLINE = MINIMAL | {
    "env.id": VECTOR_CORRIDOR,
    "steps": 83,
    "round_steps": 12,
    "buffer.capacity": 250,
    "collect.num_envs": 2,
    "model.value": 8,
    "validation.interval": 24,
    "checkpoint_seconds": 1000,
}


class StepCounter(gymnasium.Wrapper):
    """Counts the steps of all instances, and sends SIGTERM at the step `signal_at`."""

    count, signal_at = 0, None

    def step(self, action):
        StepCounter.count += 1
        if StepCounter.count == StepCounter.signal_at:
            signal.raise_signal(signal.SIGTERM)
        return super().step(action)


@pytest.fixture(scope="module")
def unbroken_run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), ONLINE)


def test_killed_and_terminated_run_ends_as_unbroken_run(unbroken_run, tmp_path, monkeypatch):
    run, options = Run(tmp_path), make_set_arguments(ONLINE | {"checkpoint_seconds": 0})
    command = [*COMMAND, "train", "--out", tmp_path, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not (run.metrics_file.exists() and len(read_metrics(run)) >= 3):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.kill()
    killed = run.progress()
    assert 24 <= killed.step < 60

    def make_env():
        return StepCounter(make_vector_corridor())

    # Without periodic checkpoints, only that of the signal, in mid-collection, saves the updates.
    monkeypatch.setattr(StepCounter, "signal_at", 100)
    with pytest.raises(Interrupted):
        train(tmp_path, ONLINE, make_env)
    terminated, StepCounter.count, StepCounter.signal_at = run.progress(), 0, None
    assert killed.step < terminated.step < 83

    final = train(tmp_path, ONLINE, make_env).progress()
    np.testing.assert_array_equal(read_weights(run), read_weights(unbroken_run))
    assert [row["step"] for row in read_metrics(run)] == [12, 24, 36, 48, 60, 72, 83]
    assert final.buffer_range == unbroken_run.progress().buffer_range
    assert final.buffer_range[0] > 0
    # No stored episode was collected again.
    assert StepCounter.count == (final.environment_steps - terminated.environment_steps) + (
        final.validation_steps - terminated.validation_steps
    )


def test_continued_run_ends_at_first_score_that_reaches_stop_at(unbroken_run, tmp_path):
    path = shutil.copytree(unbroken_run.path, tmp_path / "run")
    run = train(path, ONLINE | {"steps": 1000, "stop_at": 0})
    assert (run.progress().step, run.progress().limiting_budget) == (96, "stop_at")
    assert train(path, ONLINE | {"steps": 2000, "stop_at": 0}).progress().step == 96


def test_missing_episodes_are_reported_and_not_collected_again(unbroken_run, tmp_path):
    run = Run(shutil.copytree(unbroken_run.path, tmp_path / "run"))
    shutil.rmtree(run.episodes / "train")
    with pytest.raises(RewardSimError, match=r"episodes.train lacks the frame.*--init"):
        train(run.path, ONLINE | {"steps": 100})
    assert run.progress().finished


def test_run_on_dataset_larger_than_buffer_resumes_exactly(tmp_path, monkeypatch):
    make_table().to_csv(path := tmp_path / "log.csv", index=False)
    settings = MINIMAL | {"data.path": str(path), "steps": 50, "buffer.capacity": 100}
    expected = train(tmp_path / "unbroken", settings)
    add_metrics = Run.add_metrics

    def add_metrics_and_signal(run, row):
        add_metrics(run, row)
        if row["step"] == 30:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Run, "add_metrics", add_metrics_and_signal)
    with pytest.raises(Interrupted, match="at step 30"):
        train(tmp_path / "resumed", settings)
    actual = train(tmp_path / "resumed", settings)
    np.testing.assert_array_equal(read_weights(actual), read_weights(expected))
    assert actual.progress().num_episodes > 2 * actual.progress().num_buffered_episodes
    assert not actual.episodes.exists()
