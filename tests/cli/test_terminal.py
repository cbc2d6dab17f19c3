import logging
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from rewardsim_tf.cli import main, options, terminal, watchdog
from rewardsim_tf.core.errors import RewardSimError
from tests.helpers import COMMAND

TEXT = "é\x1b]0;title\x07\r\x9b\u202e\udcff"
ESCAPED_TEXT = r"é\x1b]0;title\x07\r\x9b\u202e\udcff"


def raise_error(error):
    raise error


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize(
    "write_text",
    [
        click.echo,
        print,
        logging.getLogger("rewardsim_tf.example").info,
        lambda text: warnings.warn(text, stacklevel=1),
        lambda text: options.show({}, False, lambda _: [text]),
        lambda text: raise_error(RewardSimError(text)),
        lambda text: raise_error(OSError(text)),
        lambda text: raise_error(click.UsageError(text)),
        lambda text: terminal.print_traceback(None, ValueError(text), None),
    ],
)
def test_control_characters_are_escaped(write_text, monkeypatch):
    monkeypatch.setitem(main.commands, "write", click.command()(lambda: write_text(TEXT)))
    assert ESCAPED_TEXT in CliRunner().invoke(main, ["write"], color=True).output


def test_newline_in_name_cannot_start_line(capsys):
    options.show({}, False, lambda _: ["name\nwarning: none", "next"])
    assert capsys.readouterr().out == "name\\nwarning: none\nnext\n"


def test_full_disk_is_named_for_any_exception(monkeypatch, cli):
    error = RuntimeError("events.out; No space left on device")
    monkeypatch.setitem(main.commands, "write", click.command()(lambda: raise_error(error)))
    result = cli("write")
    assert (result.exit_code, "The disk is full" in result.stderr) == (1, True)


def send_sigterm_when_ready(command, **options):
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            assert process.stderr.readline() == "ready\n"
            process.terminate()
            return process.wait(30)
        finally:
            process.kill()


def make_watched_command(code):
    """Return a command that runs `code` under a watchdog, without importing the package."""
    setup = f"import runpy; runpy.run_path({watchdog.__file__!r})['install_sigterm_handler'](0.2)"
    return [sys.executable, "-c", f"{setup}\nimport os, signal, time\n{code}"]


def test_sigterm_ends_command_whose_environment_hangs(tmp_path):
    Path(tmp_path, "hanging.py").write_text("import time; print('ready'); time.sleep(600)")
    command = [*COMMAND, "collect", "--env", "hanging:Env-v0", "--out", "log"]
    assert send_sigterm_when_ready(command, cwd=tmp_path) == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    "code",
    [
        "signal.signal(signal.SIGTERM, lambda *_: None); os.write(2, b'ready\\n'); time.sleep(600)",
        # PyDLL keeps the GIL, and `system` restarts its wait after a signal.
        "import ctypes; ctypes.PyDLL(None).system(b'echo ready >&2; sleep 3')",
    ],
    ids=["ignored", "holds-gil"],
)
def test_watchdog_kills_unresponsive_process(code):
    assert send_sigterm_when_ready(make_watched_command(code)) == -signal.SIGKILL


def test_watchdog_ignores_sigterm_to_forked_worker():
    code = "if os.fork() == 0: signal.raise_signal(signal.SIGTERM)\ntime.sleep(1)"
    assert subprocess.run(make_watched_command(code), timeout=30).returncode == 0
