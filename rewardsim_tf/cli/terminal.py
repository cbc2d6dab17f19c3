"""Escaping the control characters of users' files and arguments before they reach a terminal."""

import logging
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO, cast

import click

# C0 and C1 controls, line separators, bidirectional overrides, and the lone surrogates that
# represent undecodable bytes in a path.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_line(text: str) -> str:
    """Return `text` with every control character, newlines included, as a Python escape."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_text(text: str) -> str:
    """Return `text` with every control character except the newline as a Python escape."""
    return "\n".join(map(escape_line, text.split("\n")))


def print_traceback(_: object, error: BaseException, __: object) -> None:
    """Print the escaped traceback of `error`. The signature is that of `sys.excepthook`."""
    sys.stderr.write(escape_text("".join(traceback.format_exception(error))))


@contextmanager
def configure_output() -> Iterator[None]:
    """Log the package's records to stderr, and escape them, Python's warnings and all of stdout.

    Stderr as a whole is not escaped, because progress bars move the cursor.
    """
    logger, handler = logging.getLogger("rewardsim_tf"), logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter())
    previous_state = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(), redirect_stdout(cast(TextIO, _EscapingStream(sys.stdout))):
            warnings.showwarning = _show_warning
            yield
    finally:
        logger.handlers, logger.propagate, level = previous_state
        logger.setLevel(level)


def _show_warning(
    message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: Any = None
) -> None:
    # Gymnasium colors its warnings.
    text = click.unstyle(warnings.formatwarning(message, category, filename, lineno, line))
    sys.stderr.write(escape_text(text))


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_text(super().format(record))


class _EscapingStream:
    """A proxy of a text stream whose `write` escapes control characters."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: Any) -> int:
        # click probes for a binary stream by writing bytes, which the text stream rejects.
        return self._stream.write(escape_text(text) if isinstance(text, str) else text)

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":
            # click would write to the buffer of an ASCII stream directly.
            raise AttributeError(name)
        return getattr(self._stream, name)
