"""The numbered versions in an export directory, as TF Serving reads them."""

import re
from pathlib import Path

from rewardsim_tf.core.errors import RewardSimError

GRAPH_FILE = "saved_model.pb"
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
# At most 18 digits, because a version is an int64.
VERSION_PATTERN = re.compile(r"[0-9]{1,18}")


def list_versions(base_directory: Path) -> dict[int, Path]:
    """Return the directory of each version in `base_directory`, highest version first."""
    versions = [
        (int(entry.name), entry)
        for entry in base_directory.glob("*")
        if VERSION_PATTERN.fullmatch(entry.name) and entry.is_dir()
    ]
    return dict(sorted(versions, reverse=True))


def check_export_path(path: Path) -> None:
    """Refuse a `path` that does not match itself as a glob pattern: TensorFlow can't load it."""
    if match := re.search(r"\[[^/]+?]|\\", path.as_posix()):
        raise RewardSimError(
            f"The export path {path} contains {match[0]}, which TensorFlow reads as a glob "
            "pattern when it loads the weights. Use a path without square brackets or backslashes."
        )
