"""Rainbow and VLAE runs of format 1 keep their values, and continue training."""

import json
import shutil

import numpy as np
import pytest

import rewardsim_tf as rs
from rewardsim_tf.rainbow.run import RainbowRun
from rewardsim_tf.runs.checkpoint import read_checkpoint
from rewardsim_tf.vlae.run import VlaeRun
from tests.fixtures.make_models import record_rainbow_values


def read_metric_steps(run):
    return [json.loads(line)["step"] for line in run.metrics_file.read_text().splitlines()]


@pytest.mark.parametrize("name", ["rainbow-vlae", "rainbow-simulator"])
def test_rainbow_run_exports_recorded_values_and_resumes(stored_runs, tmp_path, name):
    expected = json.loads((stored_runs / "expected.json").read_text())[name]
    run = RainbowRun(shutil.copytree(stored_runs / name, tmp_path / "run"))
    np.testing.assert_allclose(record_rainbow_values(run.path), expected, rtol=1e-5)
    stored_support = read_checkpoint(run).target_network.support.numpy()
    assert (np.diff(stored_support) > 0).all()

    rs.rainbow.train(run.path / "settings.yaml", out=run.path, settings={"steps": 70})
    agent = read_checkpoint(run, compiled=True)
    assert (read_metric_steps(run), run.settings().steps) == ([60, 70], 70)
    # One update at every second step from 20 to 70.
    assert agent.optimizer.iterations == 26
    np.testing.assert_array_equal(agent.target_network.support, stored_support)


def test_vlae_run_resumes_with_extended_schedule(stored_runs, tmp_path):
    run = VlaeRun(shutil.copytree(stored_runs / "vlae", tmp_path / "run"))
    frames = np.full((1, 28, 28, 1), 100, np.uint8)
    stored_latents = rs.vlae.load(run.path).encode(frames)
    vlae = rs.vlae.train(run.path / "settings.yaml", out=run.path, settings={"steps": 4})
    assert (read_metric_steps(run), run.settings().steps) == ([2, 4], 4)
    # The stored schedule is zero from step 2, and would leave the weights unchanged.
    assert np.abs(vlae.encode(frames) - stored_latents).max() > 1e-4
    assert read_checkpoint(run, compiled=True).optimizer.iterations == 4
