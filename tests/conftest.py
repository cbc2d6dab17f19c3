import shlex
import shutil

import gymnasium
import numpy as np
import pytest
from click.testing import CliRunner
from filelock import FileLock
from hypothesis import settings

import rewardsim_tf as rs
from rewardsim_tf.cli import main
from rewardsim_tf.core.imports import import_tensorflow
from tests.helpers import TINY

import_tensorflow()
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def rotation_run(tmp_path_factory, worker_id):
    """A run that has learned the rotation game."""
    base = tmp_path_factory.getbasetemp()
    # Trained once for all test processes, each of which gets a copy.
    shared = (base if worker_id == "master" else base.parent) / "trained"
    with FileLock(shared.with_suffix(".lock")):
        if not shared.exists():
            rs.train("rotation", out=shared, settings={"steps": 1000})
    return shutil.copytree(shared, tmp_path_factory.mktemp("rotation") / "run")


@pytest.fixture(scope="session")
def rotation_export(rotation_run):
    return rs.export(rotation_run, rotation_run.parent / "export").parent


@pytest.fixture(scope="session")
def rotation_games():
    """Initial observations of the test split, and their states."""
    env = gymnasium.make("RewardSim/Rotation-v0", split="test").unwrapped
    frames, states = zip(*[(env.reset(seed=seed)[0], env.state) for seed in range(50)], strict=True)
    return np.stack(frames), states


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of the linear game with the settings `TINY`. Copy it before changing it."""
    out = tmp_path_factory.mktemp("tiny") / "run"
    rs.train("linear", out=out, settings=TINY)
    return out


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command line in an empty directory. An uncaught exception fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
