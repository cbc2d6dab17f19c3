"""The files that every kind of run stores in its directory. docs/training.md describes them."""

import json
import logging
import platform
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from rewardsim_tf.core.errors import RewardSimError, format_value, wrap_errors
from rewardsim_tf.core.files import TEMPORARY_PREFIX, parse_versioned, read_versioned, write_text
from rewardsim_tf.core.spec import Record
from rewardsim_tf.settings.base import RunSettings
from rewardsim_tf.settings.loading import flatten_settings, load_settings_as, to_yaml

MAX_FORMAT = 2
"""The newest format of run.json, among all kinds of run."""

PROGRESS_MEMBER = "progress.json"
CORRUPT_FILE_HINT = "The file is corrupt. Restore it from a copy, or train again with a new --out."

_RECORD_FILE, _SETTINGS_FILE, _LOCK_FILE = "run.json", "settings.yaml", ".lock"
_RECORDED_PACKAGES = ("rewardsim-tf", "tensorflow", "keras", "numpy", "gymnasium")
_MAX_REPORTED_DIFFERENCES = 3

log = logging.getLogger(__name__)


def _get_package_versions() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in _RECORDED_PACKAGES}
    return versions | {"python": platform.python_version()}


class Header(Record):
    """The fields of run.json that every kind of run has."""

    format: int = 1
    kind: str = "simulator"
    versions: dict[str, str] = Field(default_factory=_get_package_versions)


class _AnyHeader(Header):
    format: int = MAX_FORMAT


class RunDirectory[S: RunSettings, R: Header, P: BaseModel]:
    """A run with settings `S`, an immutable record `R` and training progress `P`.

    Args:
        path: the directory, which need not exist.

    Attributes:
        adjustable: the prefixes of the settings that a rerun may change.
        different_run_hint: the correction to suggest if the directory holds a different run.
    """

    settings_type: type[S]
    record_type: type[R]
    progress_type: type[P]
    adjustable: tuple[str, ...] = ("checkpoint_seconds",)
    different_run_hint = "Choose another --out."

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.record_file = self.path / _RECORD_FILE
        self.settings_file = self.path / _SETTINGS_FILE
        self.model_file = self.path / "model.keras"
        self.metrics_file = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.evaluation = self.path / "evaluation"

    def exists(self) -> bool:
        """Return whether the directory holds a run of any kind."""
        return self.record_file.is_file()

    def record(self) -> R:
        """Read run.json. Raise a RewardSimError unless it describes a run of this kind."""
        if not self.exists():
            raise RewardSimError(
                f"{self.path} is not a run: it has no {_RECORD_FILE}. Pass the --out directory of "
                "`train`."
            )
        actual_kind = get_run_kind(self.path)
        expected_kind = self.record_type.model_fields["kind"].default
        if actual_kind != expected_kind:
            raise RewardSimError(
                f"{self.path} is a {actual_kind} run, and this needs a {expected_kind} run. "
                "Pass another directory."
            )
        return read_versioned(self.record_file, self.record_type)

    def settings(self) -> S:
        """Read settings.yaml, without the settings in `settings_type.REMOVED_SETTINGS`."""
        self.record()
        file = self.settings_file
        with wrap_errors(f"Can't read {file}", CORRUPT_FILE_HINT):
            if not file.read_bytes().rstrip().endswith(b"..."):
                raise RewardSimError(f"{file} has no `...` end marker. {CORRUPT_FILE_HINT}")
        return load_settings_as(self.settings_type, file, drop_removed=True)

    def progress(self) -> P:
        """Read the training progress from the checkpoint, without loading the model."""
        if not self.model_file.exists():
            raise RewardSimError(
                f"{self.path} has no {self.model_file.name}. Rerun its `train` command."
            )
        with (
            wrap_errors(f"Can't read {self.model_file}", CORRUPT_FILE_HINT),
            zipfile.ZipFile(self.model_file) as archive,
        ):
            return parse_versioned(
                archive.read(PROGRESS_MEMBER), self.progress_type, self.model_file
            )

    def warn_if_unfinished(self, step: int, finished: bool) -> None:
        """Log that training stopped at `step`, unless it is `finished`."""
        if not finished:
            log.warning(
                "%s stopped at step %s. Rerun its `train` command to finish it.", self.path, step
            )

    def check_compatible(self, settings: S) -> None:
        """Raise a RewardSimError unless the directory is empty or holds a run with `settings`."""
        if not self.exists():
            if self.path.is_file() or not all(map(self._is_incomplete_file, self.path.glob("*"))):
                raise RewardSimError(f"{self.path} exists and is not a run. Choose another --out.")
            return
        stored = dict(flatten_settings(self.settings()))
        differences = [
            f"{name} is {format_value(stored[name])} there and {format_value(value)} here"
            for name, value in flatten_settings(settings)
            if json.dumps(value, sort_keys=True) != json.dumps(stored[name], sort_keys=True)
            and not name.startswith(self.adjustable)
        ]
        if differences:
            raise self.make_mismatch_error("; ".join(differences[:_MAX_REPORTED_DIFFERENCES]))

    def make_mismatch_error(self, difference: str) -> RewardSimError:
        """Return the error for a directory whose run has `difference` from the requested one."""
        return RewardSimError(
            f"{self.path} holds a different run: {difference}. {self.different_run_hint}"
        )

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Create the directory, hold its exclusive lock, and delete stale temporary files."""
        with wrap_errors(f"Can't write to {self.path}", "Choose another --out."):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.path / _LOCK_FILE, blocking=False).acquire()
            except Timeout:
                raise RewardSimError(
                    f"Another process is training in {self.path}. Wait for it, or choose another "
                    "--out."
                ) from None
        with lock:
            for temporary_directory in self.path.glob(f"{TEMPORARY_PREFIX}*"):
                shutil.rmtree(temporary_directory)
            yield

    def create(self, settings: S, record: R) -> None:
        """Write `settings`, then `record`, whose presence makes the directory a run."""
        self.save_settings(settings)
        self.save_record(record)

    def save_record(self, record: R) -> None:
        """Replace run.json with `record`."""
        self._write_file(self.record_file, record.model_dump_json(indent=2))

    def save_settings(self, settings: S) -> None:
        """Replace settings.yaml with `settings`."""
        self._write_file(self.settings_file, to_yaml(settings))

    def add_metrics(self, row: dict[str, Any]) -> None:
        """Append `row`, which has the key `step`, to metrics.jsonl."""
        with self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def drop_metrics_after(self, step: int) -> None:
        """Remove the rows of metrics.jsonl after `step`, and an incomplete last line."""
        if self.metrics_file.exists():
            hint = "Delete that file, and rerun the command."
            with wrap_errors(f"Can't read {self.metrics_file}", hint):
                lines = self.metrics_file.read_text(encoding="utf-8").split("\n")[:-1]
                text = "".join(f"{line}\n" for line in lines if json.loads(line)["step"] <= step)
            self._write_file(self.metrics_file, text)

    def _write_file(self, file: Path, text: str) -> None:
        with wrap_errors(f"Can't write {file}"):
            write_text(file, text)

    def _is_incomplete_file(self, entry: Path) -> bool:
        """Return whether a process that was killed in `create` could have written `entry`."""
        was_locked = (self.path / _LOCK_FILE).exists()
        is_run_file = was_locked and entry.name in (_LOCK_FILE, _SETTINGS_FILE)
        return is_run_file or entry.name.startswith(TEMPORARY_PREFIX)


AnyRun = RunDirectory[Any, Any, Any]


def get_run_kind(path: str | Path) -> str | None:
    """Return `simulator`, `vlae` or `rainbow`, or None if `path` is not a run."""
    file = Path(path).expanduser() / _RECORD_FILE
    with wrap_errors(f"Can't read {file}"):
        return read_versioned(file, _AnyHeader).kind if file.is_file() else None
