"""The shared training loop, with an algorithm whose only weight counts its updates."""

import json
import resource
import signal
import subprocess
import sys
import time

import keras
import numpy as np
import pytest
from pydantic import BaseModel

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.runs.checkpoint import read_checkpoint
from rewardsim_tf.runs.directory import RunDirectory
from rewardsim_tf.training import interrupts, metrics
from rewardsim_tf.training import loop as loop_module
from rewardsim_tf.training.interrupts import Interrupted
from rewardsim_tf.training.loop import Algorithm, Checkpoint, DivergenceError, TrainingLoop


class Progress(BaseModel):
    format: int = 1
    step: int = 0
    validated_at: int = 0
    seconds: float = 0.0


class CounterRun(RunDirectory):
    progress_type = Progress


class Counter(Algorithm):
    """Runs `hooks[step]` after that update, and `hooks["validate"]` in every validation."""

    def __init__(self, total_steps, hooks=None):
        self.total_steps, self.hooks, self.loss = total_steps, hooks or {}, 0.5
        self.restored_members, self.finish_count = None, 0

    def initialize(self):
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        self.model, self.progress = keras.Sequential([keras.Input((1,)), dense]), Progress()

    def train_round(self, loop):
        while self.progress.step < self.get_round_end(4) and not loop.should_stop():
            self.model.weights[0].assign_add([[1.0]])
            self.progress.step += 1
            self.hooks.get(self.progress.step, lambda: None)()
        return {"loss": self.loss}

    def validate(self, loop):
        self.hooks.get("validate", lambda _: None)(loop)
        return {"loss": 0.25, "return": 10.0 * self.progress.step}

    def get_state(self):
        return Checkpoint(self.model, self.progress, {"extra.bin": bytes([self.progress.step])})

    def set_state(self, checkpoint):
        super().set_state(checkpoint)
        self.restored_members = checkpoint.members

    def get_counters(self):
        return {"episodes": 7}

    def finish(self, loop):
        self.finish_count += 1


@pytest.fixture
def run(tmp_path):
    return CounterRun(tmp_path)


def train(run, algorithm, checkpoint_seconds=1000, minutes=None):
    with TrainingLoop(run, checkpoint_seconds=checkpoint_seconds, minutes=minutes) as loop:
        loop.train(algorithm)
    return algorithm


def read_rows(run):
    return [json.loads(line) for line in run.metrics_file.read_text().splitlines()]


def read_steps(run):
    return [row["step"] for row in read_rows(run)]


def read_weight(run):
    return read_checkpoint(run).get_weights()[0].item()


def test_rounds_write_metrics_and_raised_budget_continues(run):
    assert train(run, Counter(6)).finish_count == 1
    expected_row = {"step": 4, "train/loss": 0.5, "held_out/loss": 0.25, "held_out/return": 40}
    assert read_rows(run)[0] == expected_row | {"episodes": 7}
    assert any(run.tensorboard.iterdir())
    assert train(run, Counter(9)).restored_members == {"extra.bin": b"\x06"}
    assert (read_steps(run), read_weight(run)) == ([4, 6, 8, 9], 9)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_writes_checkpoint_and_restores_handler(run, signal_number):
    previous_handler = signal.getsignal(signal_number)
    with pytest.raises(Interrupted, match="at step 5") as caught:
        train(run, Counter(8, {5: lambda: signal.raise_signal(signal_number)}))
    assert (caught.value.signal_number, read_weight(run)) == (signal_number, 5)
    assert signal.getsignal(signal_number) == previous_handler
    train(run, Counter(8))
    assert (read_steps(run), read_weight(run)) == ([4, 8], 8)


def test_interrupted_validation_is_repeated_on_resume(run):
    def interrupt(loop):
        signal.raise_signal(signal.SIGINT)
        loop.should_stop()

    with pytest.raises(Interrupted, match="at step 4"):
        train(run, Counter(8, {"validate": interrupt}))
    train(run, Counter(8))
    assert read_steps(run) == [4, 8]


def test_rows_after_last_checkpoint_are_not_duplicated(run):
    with pytest.raises(ZeroDivisionError):
        train(run, Counter(8, {6: lambda: 1 / 0}))
    assert (read_steps(run), run.progress().step) == ([4], 0)
    train(run, Counter(8))
    assert read_steps(run) == [4, 8]


def test_signal_during_setup_raises_immediately(run):
    with (
        pytest.raises(Interrupted, match="before training"),
        TrainingLoop(run, checkpoint_seconds=0),
    ):
        signal.raise_signal(signal.SIGTERM)


def test_blocked_round_is_interrupted_and_keeps_last_checkpoint(run, monkeypatch):
    monkeypatch.setattr(interrupts, "STOP_TIMEOUT_SECONDS", 0.05)

    def block():
        signal.raise_signal(signal.SIGTERM)
        time.sleep(60)

    with pytest.raises(Interrupted, match="at step 2"):
        train(run, Counter(8, {3: block}), checkpoint_seconds=0)
    assert read_weight(run) == 2


def test_slow_checkpoint_is_not_interrupted(run, monkeypatch):
    monkeypatch.setattr(interrupts, "STOP_TIMEOUT_SECONDS", 0.2)

    class SlowCounter(Counter):
        def get_state(self):
            time.sleep(0.5 * self.progress.step)
            return super().get_state()

    with pytest.raises(Interrupted, match="at step 1"):
        train(run, SlowCounter(8, {1: lambda: signal.raise_signal(signal.SIGTERM)}))


def test_process_exits_when_blocked_in_native_code():
    # Locking a default pthread mutex twice blocks in C, where no Python handler can run.
    script = """
import ctypes, os, signal, threading
from rewardsim_tf.training import interrupts
interrupts.STOP_TIMEOUT_SECONDS = interrupts.EXIT_TIMEOUT_SECONDS = 0.1
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(128)
libc.pthread_mutex_init(mutex, None)
libc.pthread_mutex_lock(mutex)
with interrupts.SignalGuard() as guard:
    guard.checkpoint_step = 0
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
    libc.pthread_mutex_lock(mutex)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert result.returncode == 128 + signal.SIGTERM
    assert b"The last checkpoint is kept" in result.stderr


def test_non_finite_weights_never_replace_checkpoint(run):
    algorithm = Counter(8, {3: lambda: algorithm.model.weights[0].assign([[np.nan]])})
    with pytest.raises(DivergenceError, match="kernel is not finite at step 3"):
        train(run, algorithm, checkpoint_seconds=0)
    assert read_weight(run) == 2


def test_failed_checkpoint_write_keeps_last_checkpoint(run):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class LargeCounter(Counter):
        def get_state(self):
            size = 10**7 * (self.progress.step == 3)
            return super().get_state()._replace(members={"extra.bin": bytes(size)})

    resource.setrlimit(resource.RLIMIT_FSIZE, (5 * 10**6, limits[1]))
    try:
        with pytest.raises(RewardSimError, match="Free some space"):
            train(run, LargeCounter(8), checkpoint_seconds=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_weight(run) == 2


def test_suspended_state_is_never_saved(run):
    def swap_weights_and_signal(loop):
        with loop.suspend_checkpoints():
            algorithm.model.weights[0].assign([[-1.0]])
            signal.raise_signal(signal.SIGINT)
            loop.should_stop()

    algorithm = Counter(8, {"validate": swap_weights_and_signal})
    with pytest.raises(Interrupted, match="at step 4"):
        train(run, algorithm)
    assert read_weight(run) == 4


def test_only_non_finite_loss_is_divergence(run):
    algorithm = Counter(8, {5: lambda: setattr(algorithm, "loss", np.inf)})
    algorithm.loss = 1e30
    with pytest.raises(DivergenceError, match="the loss is inf at step 8"):
        train(run, algorithm)
    assert read_steps(run) == [4]


def test_time_budget_is_summed_over_invocations_and_bounds_validation(run, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(loop_module, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))

    def advance_clock(seconds=25):
        clock[0] += seconds

    def validate_until_stopped(loop):
        while not loop.should_stop():
            advance_clock(1)

    hooks = dict.fromkeys(range(100), advance_clock)
    train(run, Counter(None, hooks), minutes=1)
    assert (read_steps(run), run.progress().seconds) == ([3], 75)
    train(run, Counter(None, hooks), minutes=1)
    assert read_steps(run) == [3]
    train(run, Counter(None, hooks | {"validate": validate_until_stopped}), minutes=2)
    assert (read_steps(run), run.progress().seconds) == ([3, 4], 132)


def test_status_is_logged_while_round_is_blocked(run, monkeypatch):
    monkeypatch.setattr(metrics, "LOG_REFRESH_SECONDS", 0.01)
    messages = []
    monkeypatch.setattr(metrics.log, "isEnabledFor", lambda _: True)
    for logger in (metrics.log, loop_module.log):
        monkeypatch.setattr(logger, "info", lambda text, value: messages.append(text % (value,)))
    train(run, Counter(8, {5: lambda: time.sleep(0.2)}))
    assert any(message.startswith(("Training on CPU", "Training on GPU")) for message in messages)
    expected_start = "training, step 5 of 8, return 40, "
    assert any(line.startswith(expected_start) and line.endswith(" left") for line in messages)


def test_terminal_gets_progress_bar(run, monkeypatch, capsys):
    monkeypatch.setattr(metrics.log, "isEnabledFor", lambda _: True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    train(run, Counter(4))
    assert "finished, step 4 of 4, return 40, 00:00 left" in capsys.readouterr().err
