"""Importing TensorFlow with its process-wide configuration, and users' objects by name."""

import importlib
import logging
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from glob import glob
from typing import Any

from rewardsim_tf.core.errors import wrap_errors

PYTHON_OBJECT_PLACEHOLDER = "<given in Python>"
"""The value that settings store instead of `module:Name` for an object passed to the API."""

# The device files of the Linux driver, and the driver library that WSL mounts.
_NVIDIA_DRIVER_PATTERNS = ("/dev/nvidia[0-9]*", "/usr/lib/wsl/lib/libcuda.so*")

log = logging.getLogger(__name__)


def import_tensorflow() -> None:
    """Import TensorFlow with GPU memory growth, and warn if it cannot use an installed GPU.

    Its logs are suppressed unless `TF_CPP_MIN_LOG_LEVEL=0`. `TF_FORCE_GPU_ALLOW_GROWTH=false`
    restores its default of reserving all GPU memory.
    """
    # Unlike `set_memory_growth`, the variable also applies to the Sessions that load exports.
    # TensorFlow turns oneDNN on only for some CPUs. Its convolutions are also faster on the others.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "tensorflow" not in sys.modules:
        with wrap_errors("Can't import TensorFlow", "Reinstall rewardsim-tf."):
            if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
                importlib.import_module("tensorflow")
            else:
                with _suppress_stderr():
                    importlib.import_module("tensorflow").get_logger().setLevel("ERROR")
                importlib.import_module("absl.logging").set_verbosity("error")
    _warn_if_gpu_unusable()


def import_object(name: str) -> Any:
    """Import and return the object that `name` refers to, as `module:Name` or `module`."""
    with wrap_errors(f"Can't import {name!r}", "Write module:Name, and install the module."):
        return pkgutil.resolve_name(name)


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """Redirect file descriptor 2, to which TensorFlow writes before it reads the log level."""
    original_stderr = os.dup(2)
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original_stderr, 2)
        os.close(original_stderr)


@cache
def _warn_if_gpu_unusable() -> None:
    is_disabled = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_disabled or not any(map(glob, _NVIDIA_DRIVER_PATTERNS)):
        return
    if not sys.modules["tensorflow"].config.list_physical_devices("GPU"):
        log.warning(
            "This machine has an NVIDIA GPU, but TensorFlow can't use it and runs on the CPU. "
            "Install the CUDA libraries with pip install 'rewardsim-tf[gpu]', set "
            "TF_CPP_MIN_LOG_LEVEL=0 to see the cause, or set CUDA_VISIBLE_DEVICES=-1 to select "
            "the CPU."
        )
