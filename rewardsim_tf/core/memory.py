"""Checking an allocation against the machine's memory before it is made."""

from pathlib import Path

import psutil

from rewardsim_tf.core.errors import RewardSimError

_CGROUP_LIMIT_FILE = Path("/sys/fs/cgroup/memory.max")
_RESERVED_BYTES = 1.5e9


def check_memory_limit(size_bytes: int, description: str, hint: str) -> None:
    """Raise a RewardSimError if an allocation exceeds the memory of the machine or container.

    Args:
        size_bytes: the size of the allocation.
        description: what is allocated, as the subject of the error message.
        hint: how to reduce the size.
    """
    cgroup_limit = _CGROUP_LIMIT_FILE.read_text().strip() if _CGROUP_LIMIT_FILE.exists() else "max"
    total_bytes = min(psutil.virtual_memory().total, float(cgroup_limit.replace("max", "inf")))
    available_bytes = max(total_bytes - _RESERVED_BYTES, total_bytes / 4)
    if size_bytes > available_bytes:
        raise RewardSimError(
            f"{description} would take {size_bytes / 1e9:,.1f} GB, and the memory limit on this "
            f"machine is {available_bytes / 1e9:,.1f} GB. {hint}"
        )
