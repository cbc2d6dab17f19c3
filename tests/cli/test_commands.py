import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image

import rewardsim_tf as rs
from rewardsim_tf.cli.options import parse_pairs
from rewardsim_tf.runs.simulator_run import Run
from tests.helpers import COMMAND, TINY, make_set_arguments


@pytest.fixture(scope="module")
def frames():
    env = gymnasium.make("RewardSim/Linear-v0", split="test")
    return [env.reset(seed=seed)[0] for seed in range(2)]


@pytest.fixture(scope="module")
def simulator(stored_directory):
    return rs.load(stored_directory / "export")


def test_help_does_not_import_tensorflow():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "rotation" in result.stdout
    assert "click" in result.stderr
    assert "tensorflow" not in result.stderr


def test_train_prints_result_and_next_command_without_library_logs(tmp_path):
    command = [*COMMAND, "train", "linear", "--out", "my run", *make_set_arguments(TINY)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    status, summary, next_command, _ = result.stdout.splitlines()
    assert status.startswith("Trained my run: 40 updates")
    assert "200 test episodes" in summary
    assert next_command == "Next: rewardsim-tf evaluate 'my run'"
    assert not any(word in result.stderr.lower() for word in ("warning", "absl", ".cc:"))


def test_plan_reads_images_and_arrays(cli, simulator, frames, monkeypatch):
    # Loading the export for every file would dominate the test's duration.
    monkeypatch.setattr(rs.api, "load", lambda *_, **__: simulator)
    pixels = frames[0][..., 0]
    Image.fromarray(pixels).save("gray.png")
    Image.fromarray(pixels).convert("RGBA").save("color.PNG")
    Image.fromarray(pixels.astype(np.uint16) * 257).save("16-bit.png")
    np.save("frame.npy", pixels)
    np.savez("frame.npz", frames[0])
    expected = simulator.plan(frames[0])
    assert expected.probability != simulator.plan(frames[1]).probability
    for name in ("gray.png", "color.PNG", "16-bit.png", "frame.npy", "frame.npz"):
        plan = json.loads(cli(f"plan {simulator.location} {name} --json").stdout)
        assert (plan["actions"], plan["probability"]) == (expected.actions, expected.probability)


def test_plan_accepts_target(cli, simulator, frames):
    np.save("start.npy", frames[0])
    Image.fromarray(frames[1][..., 0]).save("target.png")
    plan = json.loads(cli(f"plan {simulator.location} start.npy --target target.png --json").stdout)
    expected = simulator.plan_to(*frames)
    assert expected != simulator.plan(frames[0])
    assert (plan["actions"], plan["probability"]) == (expected.actions, expected.probability)


def test_run_stores_environment_options(cli):
    env = "--env FrozenLake-v1 --env-arg is_slippery=false --max-episode-steps 12"
    env += " --wrapper gymnasium.wrappers:FlattenObservation"
    assert cli(f"collect {env} --episodes 200 --out log").stdout.startswith("Wrote 200 episodes")
    inspection = cli("inspect log").stdout
    assert "lengths: 2 to 12" in inspection
    assert "(16,)" in inspection
    assert cli(f"train {env} --data log --set steps=20 --set plan.horizon=2").exit_code == 0
    assert Run("runs/log").settings().env.args == {"is_slippery": False}
    report = json.loads(cli("evaluate runs/log --episodes 2 --json").stdout)
    assert (report["environment"], report["planning"]["episodes"]) == ("FrozenLake-v1", 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train", "nothing to train on"),
        ("train linear --set lrr=1", "Did you mean 'lr'"),
        ("train linear --set lr=[", "--set lr, line 1, column 2: not valid YAML"),
        ("train linear --seed -1", "'seed'"),
        ("train linear --max-episode-steps 0", "max_episode_steps"),
        ("train --env MountainCar-v0 --set buffer.capacity=400", "reward never varies"),
        ("train --data nowhere", "does not exist"),
        ("train --data log.pkl", "pickle"),
        ("train linear --init nowhere", "is not a run"),
        ("collect --out log", "No environment"),
        ("evaluate .", "is not a run"),
        ("evaluate {run} --set lr=1", "Only env.* and data.*"),
        ("evaluate {run} --env RewardSim/Rotation-v0", "not among"),
        ("serve .", "no numbered version"),
        ("plan . small.png", "neither a run"),
        ("plan {export} small.png --timeout nan", "timeout must be"),
        ("plan {export} small.png", "shape (28, 28, 1), got (5, 9, 1)"),
        ("plan {export} pickled.npy", "pickles are never loaded"),
        ("plan {export} log.pkl", ".png"),
        ("export {run} --out small.png", "small.png"),
        ("--import nowhere plan {run} small.png", "Can't import 'nowhere'"),
    ],
)
def test_invalid_input_gives_one_line_error_and_writes_nothing(
    cli, stored_directory, tmp_path, line, message
):
    Image.new("L", (9, 5)).save("small.png")
    np.save("pickled.npy", np.array([{}]))
    (tmp_path / "log.pkl").touch()
    result = cli(line.format(run=stored_directory / "run", export=stored_directory / "export"))
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert message in result.stderr
    assert len(list(tmp_path.iterdir())) == 3


def test_hash_in_option_value_is_not_a_comment():
    actual = parse_pairs(["color=#ff0000", "note=run #2", "quoted='a #b'", "sizes=[1, 2]"])
    assert actual == {"color": "#ff0000", "note": "run #2", "quoted": "a #b", "sizes": [1, 2]}


def test_import_option_imports_from_working_directory(cli):
    Path("registering_module.py").write_text("open('imported', 'w').close()")
    assert cli("--import registering_module plan --help").exit_code == 0
    assert Path("imported").exists()
