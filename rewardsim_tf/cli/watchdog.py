"""Termination on SIGTERM, even if the main thread ignores it or hangs while it holds the GIL.

The interpreter's C signal handler writes the signal number to a pipe. This file runs as a script
in a child process that reads the pipe, so it imports only the standard library.
"""

import os
import select
import signal
import sys
import time

KILL_TIMEOUT_SECONDS = 8.0


def install_sigterm_handler(kill_timeout: float = KILL_TIMEOUT_SECONDS) -> None:
    """Raise SystemExit on SIGTERM, and kill the process if it runs `kill_timeout` seconds more."""
    # An exception lets temporary files be deleted, and PID 1 ignores a signal with no handler.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    if os.name != "posix":
        return
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    os.posix_spawn(
        sys.executable,
        [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(kill_timeout)],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, read_descriptor, 0)],
        # A signal to the command's process group must not reach the watchdog.
        setpgroup=0,
    )
    os.close(read_descriptor)
    signal.set_wakeup_fd(write_descriptor, warn_on_full_buffer=False)
    # A signal to a forked worker must not count as a signal to the command.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


def _watch_parent(parent_pid: int, kill_timeout: float) -> None:
    """Read signal numbers from stdin, which reaches end of file when the parent exits."""
    while signal.SIGTERM not in (signal_numbers := os.read(0, 64)):
        if not signal_numbers:
            return
    deadline = time.monotonic() + kill_timeout
    while select.select([0], [], [], max(deadline - time.monotonic(), 0))[0]:
        if not os.read(0, 64):
            return
    if os.getppid() == parent_pid:
        os.kill(parent_pid, signal.SIGKILL)
        print(f"Killed: still running {kill_timeout:g} s after SIGTERM.", file=sys.stderr)


if __name__ == "__main__":
    _watch_parent(int(sys.argv[1]), float(sys.argv[2]))
