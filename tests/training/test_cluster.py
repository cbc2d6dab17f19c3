"""Distributed training, on two logical devices and on two processes over loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.settings.simulator import HardwareSettings
from rewardsim_tf.training.cluster import find_cluster
from tests.training.tasks import MINIMAL, VECTOR_CORRIDOR, read_metrics

COMPARE_UPDATES = [sys.executable, "-m", "tests.training.distributed_update"]
TRAIN_SCRIPT = """
import json, sys
import rewardsim_tf as rs
rs.train(out=sys.argv[1], settings=json.loads(sys.argv[2]))
print("returned")
"""
TIMEOUT_SECONDS = 240


@contextmanager
def start_workers(*commands):
    """Start one process for each command, as a cluster on loopback."""
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in commands]
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]
    processes = []
    for index, command in enumerate(commands):
        config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
        env = os.environ | {"TF_CONFIG": json.dumps(config)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, env=env, text=True, **pipes))
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def read_output(process):
    output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, errors
    return output


def test_two_devices_make_update_of_one():
    command = [*COMPARE_UPDATES, "2"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.stdout == "equal\n", result.stderr


def test_two_workers_make_update_of_one():
    with start_workers([*COMPARE_UPDATES, "1"], [*COMPARE_UPDATES, "1"]) as processes:
        assert list(map(read_output, processes)) == ["equal\n", "equal\n"]


def test_only_chief_writes_and_run_resumes_after_worker_is_killed(tmp_path):
    settings = MINIMAL | {"env.id": VECTOR_CORRIDOR, "steps": 100, "round_steps": 20}

    def make_commands(**changes):
        command, text = [sys.executable, "-c", TRAIN_SCRIPT], json.dumps(settings | changes)
        return [[*command, tmp_path / name, text] for name in ("chief", "worker")]

    run = Run(tmp_path / "chief")
    with start_workers(*make_commands(checkpoint_seconds=0)) as (chief, worker):
        while not (run.model_file.exists() and run.progress().step):
            for process in (chief, worker):
                assert process.poll() is None, process.communicate()[1]
            time.sleep(0.05)
        worker.kill()
        errors = chief.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert chief.returncode == 1
    assert "RewardSimError: Another worker has stopped." in errors
    stopped = run.progress()
    assert 0 < stopped.step < 100
    assert stopped.environment_steps >= 2 * 200

    with start_workers(*make_commands()) as processes:
        assert list(map(read_output, processes)) == ["returned\n", ""]
    rows = read_metrics(run)
    assert [row["step"] for row in rows] == [20, 40, 60, 80, 100]
    assert rows[-1]["held_out/loss"] < rows[0]["held_out/loss"]
    # Three prefills, as the worker's is collected again, and four refreshes of both buffers.
    assert run.progress().environment_steps >= 3 * 200 + 2 * 4 * 40
    assert [path.name for path in tmp_path.iterdir()] == ["chief"]


@pytest.mark.parametrize(
    ("tf_config", "message"),
    [
        ("{worker: 0}", "Invalid JSON"),
        ('{"cluster": {"worker": ["a"]}, "task": {"type": "worker", "index": 0}}', "worker.0"),
        ('{"cluster": {"ps": ["a:1"]}, "task": {"type": "ps", "index": 0}}', "cluster.ps"),
        ('{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}', "no worker 1"),
    ],
)
def test_invalid_tf_config_is_refused_before_connecting(monkeypatch, tf_config, message):
    monkeypatch.setenv("TF_CONFIG", tf_config)
    with pytest.raises(RewardSimError, match=message):
        find_cluster(HardwareSettings())
