"""The exception type that users see, and the conversion of other exceptions to it."""

import difflib
import errno
import os
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

DISK_FULL_HINT = "The disk is full. Free some space, also in TMPDIR, then rerun the command."

_MAX_CAUSE_LENGTH = 300
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# TensorFlow and HDF5 report errno only as text. `tempfile` raises FileNotFoundError with the last
# message when its probe file can be written in no candidate directory.
_DISK_FULL_MESSAGES = (*map(os.strerror, _DISK_FULL_ERRNOS), "No usable temporary directory")
_PERMISSION_HINT = "Check the permissions of the path."
_OPEN_FILES_HINT = "Raise the limit on open files (ulimit -n)."
_MEMORY_HINT = "The process is out of memory. Free some memory, then rerun the command."
_HINT_BY_ERRNO: dict[int | None, str] = {
    errno.EACCES: _PERMISSION_HINT,
    errno.EPERM: _PERMISSION_HINT,
    errno.EROFS: "The file system is read-only. Use a writable path.",
    errno.EMFILE: _OPEN_FILES_HINT,
    errno.ENFILE: _OPEN_FILES_HINT,
    errno.ENOMEM: _MEMORY_HINT,
}
_SHORT_REPR = reprlib.Repr(maxlevel=2, maxstring=80, maxother=80)


class RewardSimError(Exception):
    """An error that the user can correct. The message names the cause and the correction."""


def format_value(value: object) -> str:
    """Return a single-line `repr` of `value`, abbreviated if it is long or deeply nested."""
    return " ".join(line.strip() for line in _SHORT_REPR.repr(value).splitlines())


def suggest_choice(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the element of `choices` closest to `name`, or lists all."""
    choices = list(choices)
    matches = difflib.get_close_matches(name.lower(), choices, n=1)
    return f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(choices)}."


def convert_error(error: Exception, context: str, hint: str = "") -> RewardSimError:
    """Return a one-line RewardSimError that describes `error`.

    Args:
        error: an exception from external code, such as an environment or a file parser.
        context: the operation that failed.
        hint: the correction. It is replaced if the cause chain of `error` shows that the operating
            system is the cause (disk space, permissions, memory), as the input is then intact.
    """
    cause: BaseException = error
    if disk_error := _find_disk_full_error(error):
        cause, hint = disk_error, DISK_FULL_HINT
    elif resource_error := _find_resource_error(error):
        cause, hint = resource_error
    summary = str(cause).strip().partition("\n")[0][:_MAX_CAUSE_LENGTH].rstrip(".")
    description = ": ".join(filter(None, (context, type(cause).__name__, summary)))
    return RewardSimError(f"{description}. {hint}".strip())


@contextmanager
def wrap_errors(context: str, hint: str = "") -> Iterator[None]:
    """Raise any exception of the block as a RewardSimError. See `convert_error`."""
    try:
        yield
    except RewardSimError:
        raise
    except Exception as error:
        raise convert_error(error, context, hint) from error


@contextmanager
def wrap_disk_errors() -> Iterator[None]:
    """Raise an exception caused by a full disk as a RewardSimError. Others propagate unchanged."""
    try:
        yield
    except Exception as error:
        if DISK_FULL_HINT in str(error) or not _find_disk_full_error(error):
            raise
        raise convert_error(error, "Can't write a file") from error


def _list_causes(error: BaseException | None) -> list[BaseException]:
    """Return the cause chain of `error`, root cause first."""
    causes: list[BaseException] = []
    while error is not None and not any(error is cause for cause in causes):
        causes.insert(0, error)
        error = error.__cause__ or error.__context__
    return causes


def _find_disk_full_error(error: BaseException) -> BaseException | None:
    for cause in _list_causes(error):
        if isinstance(cause, OSError) and cause.errno in _DISK_FULL_ERRNOS:
            return cause
        # A RewardSimError or an OSError's file name may quote arbitrary text from the user.
        message = cause.strerror if isinstance(cause, OSError) and cause.strerror else str(cause)
        if not isinstance(cause, RewardSimError) and any(
            text in message for text in _DISK_FULL_MESSAGES
        ):
            return cause
    return None


def _find_resource_error(error: BaseException) -> tuple[BaseException, str] | None:
    """Return the cause that is a denied operating system resource, and its hint."""
    for cause in _list_causes(error):
        if isinstance(cause, MemoryError):
            return cause, _MEMORY_HINT
        if isinstance(cause, OSError) and cause.errno in _HINT_BY_ERRNO:
            return cause, _HINT_BY_ERRNO[cause.errno]
    return None
