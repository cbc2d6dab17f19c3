"""Deferral of SIGINT and SIGTERM until a checkpoint can be written, with a timeout."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

STOP_TIMEOUT_SECONDS = 4.0
"""Time from a first signal to an `Interrupted` exception in the main thread."""
EXIT_TIMEOUT_SECONDS = 3.0
"""Time from that exception to process exit, if the main thread is blocked in native code."""

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

log = logging.getLogger(__name__)


class Interrupted(KeyboardInterrupt):
    """Training stopped at a signal.

    Args:
        signal_number: the signal that was received.
        step: the step of the last checkpoint, or None if this process has loaded or written none.
    """

    def __init__(self, signal_number: int, step: int | None) -> None:
        position = "before training began" if step is None else f"at step {step}"
        super().__init__(f"Stopped {position}. Rerun the command to resume.")
        self.signal_number = signal_number


class SignalGuard:
    """A context in which a first signal is only recorded, and a second raises `Interrupted`.

    A watchdog thread sends the second signal after `STOP_TIMEOUT_SECONDS`, and exits the process
    after `EXIT_TIMEOUT_SECONDS` more. Native code that blocks while it holds the GIL also blocks
    the watchdog. Outside the main thread the context has no effect.

    Attributes:
        signal_number: the first signal received, or None.
        checkpoint_step: the step of the last checkpoint. While it is None there is no state to
            save, so a first signal raises.
    """

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self.checkpoint_step: int | None = None
        self._is_timeout_suspended = False
        self._closed = threading.Event()
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self
        stack = self._exit_stack
        # Python handlers run only between bytecodes. The wakeup descriptor is written at once.
        reader, writer = map(stack.enter_context, socket.socketpair())
        writer.setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        for number in _SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, self._handle_signal))
        watchdog = threading.Thread(target=self._run_watchdog, args=(reader,), daemon=True)
        watchdog.start()
        stack.callback(watchdog.join)
        stack.callback(writer.shutdown, socket.SHUT_WR)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._exit_stack.close()

    def raise_if_signalled(self) -> None:
        """Raise `Interrupted` if a signal has been received."""
        if self.signal_number is not None:
            raise Interrupted(self.signal_number, self.checkpoint_step)

    @contextmanager
    def suspend_timeout(self) -> Iterator[None]:
        """Keep the watchdog from interrupting the block, such as a slow checkpoint write."""
        self._is_timeout_suspended = True
        try:
            yield
        finally:
            self._is_timeout_suspended = False

    def _handle_signal(self, signal_number: int, _: object) -> None:
        is_deferred = self.signal_number is None and self.checkpoint_step is not None
        self.signal_number = self.signal_number or signal_number
        if not (is_deferred or self._closed.is_set()):
            self.raise_if_signalled()

    def _run_watchdog(self, reader: socket.socket) -> None:
        while (received := reader.recv(1)) and received[0] not in _SIGNALS:
            pass
        if not received or self._wait_until_closed(STOP_TIMEOUT_SECONDS):
            return
        log.warning(
            "Training did not respond within %g s of the signal. The last checkpoint is kept.",
            STOP_TIMEOUT_SECONDS,
        )
        signal.pthread_kill(threading.main_thread().ident or 0, received[0])
        # In a REPL or a notebook, Ctrl-C must not end the interpreter.
        is_interactive = received[0] == signal.SIGINT and hasattr(sys, "ps1")
        if not (is_interactive or self._wait_until_closed(EXIT_TIMEOUT_SECONDS)):
            os._exit(128 + received[0])

    def _wait_until_closed(self, timeout: float) -> bool:
        while not self._closed.wait(timeout):
            if not self._is_timeout_suspended:
                return False
        return True
