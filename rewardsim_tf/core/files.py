"""Atomic writes, and reads of JSON files that check the format version."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from rewardsim_tf.core.errors import RewardSimError, wrap_errors

TEMPORARY_PREFIX = ".partial-"


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a path at which to write a file or directory, and rename it to `target` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=target.parent))
    try:
        temporary_path = temporary_directory / target.name
        yield temporary_path
        for file in temporary_directory.rglob("*"):
            if file.is_file():
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        temporary_path.replace(target)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def write_text(target: Path, text: str) -> None:
    """Write `text` to the file `target` atomically, as UTF-8."""
    with atomic_write(target) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def parse_versioned[Stored: BaseModel](
    content: str | bytes, record_type: type[Stored], origin: object
) -> Stored:
    """Parse JSON, and refuse a format version that is newer than this release supports.

    Args:
        content: a JSON object with the key `format`.
        record_type: the result's type. Its default for `format` is the newest supported version.
        origin: the path or URL that error messages name.
    """
    with wrap_errors(f"{origin} is corrupt", "Restore it from a copy, or create it again."):
        actual_format = json.loads(content)["format"]
        max_format = record_type.model_fields["format"].default
        if actual_format > max_format:
            raise RewardSimError(
                f"{origin} has format {actual_format}, and this release reads up to {max_format}. "
                "Upgrade rewardsim-tf."
            )
        return record_type.model_validate_json(content)


def read_versioned[Stored: BaseModel](file: Path, record_type: type[Stored]) -> Stored:
    """Read the JSON in `file` as `record_type`, with the checks of `parse_versioned`."""
    return parse_versioned(file.read_bytes(), record_type, file)
