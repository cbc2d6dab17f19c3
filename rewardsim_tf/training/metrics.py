"""Training output: rows of metrics.jsonl, TensorBoard scalars and the progress bar."""

import logging
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple, Self

import tensorflow as tf
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from rewardsim_tf.core.errors import wrap_errors
from rewardsim_tf.runs.directory import AnyRun

Metrics = Mapping[str, float]

TERMINAL_REFRESH_SECONDS = 0.25
LOG_REFRESH_SECONDS = 5.0

log = logging.getLogger(__name__)


class Status(NamedTuple):
    """What the progress bar shows.

    Attributes:
        phase: the current activity, such as `training` or `validating`.
        step: the current step, or None before the model is built or loaded.
        total_steps: the step at which training ends, if there is one.
        seconds_left: the estimated time to the end, if it is known.
        score: the latest validation metric with its name, or an empty string.
    """

    phase: str
    step: int | None = None
    total_steps: int | None = None
    seconds_left: float | None = None
    score: str = ""

    def __str__(self) -> str:
        parts = [self.phase]
        if self.step is not None:
            total = f" of {self.total_steps:,}" if self.total_steps else ""
            parts.append(f"step {self.step:,}{total}")
        if self.score:
            parts.append(self.score)
        if self.seconds_left is not None:
            parts.append(f"{tqdm.format_interval(self.seconds_left)} left")
        return ", ".join(parts)


class ProgressDisplay:
    """A context that shows the status from its own thread, so that a long step is not silent.

    A terminal gets a bar. Any other stderr gets a log line every `LOG_REFRESH_SECONDS`. Nothing
    is shown unless the package logs at level INFO.

    Args:
        get_status: returns the current status. It is called from the display thread.
    """

    def __init__(self, get_status: Callable[[], Status]) -> None:
        self._get_status = get_status
        self._closed = threading.Event()
        self._exit_stack = ExitStack()
        self._bar: tqdm | None = None

    def __enter__(self) -> Self:
        if not log.isEnabledFor(logging.INFO):
            return self
        stack = self._exit_stack
        if sys.stderr.isatty():
            self._bar = stack.enter_context(tqdm(bar_format="{desc}", dynamic_ncols=True))
            stack.callback(self._show_status)
            if (package_logger := logging.getLogger("rewardsim_tf")).handlers:
                stack.enter_context(logging_redirect_tqdm([package_logger]))
        thread = threading.Thread(target=self._refresh_until_closed, daemon=True)
        thread.start()
        stack.callback(thread.join)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._exit_stack.close()

    def _refresh_until_closed(self) -> None:
        interval = LOG_REFRESH_SECONDS if self._bar is None else TERMINAL_REFRESH_SECONDS
        while not self._closed.wait(interval):
            self._show_status()

    def _show_status(self) -> None:
        status = self._get_status()
        if self._bar is None:
            log.info("%s", status)
            return
        self._bar.n, self._bar.total = status.step or 0, status.total_steps
        self._bar.bar_format = "{desc} [{elapsed}]" + (" |{bar}|" if status.total_steps else "")
        self._bar.set_description_str(str(status))


class MetricsLog:
    """Appends rows to the metrics.jsonl and the TensorBoard directory of `run`."""

    def __init__(self, run: AnyRun) -> None:
        self._run = run

    def add(self, step: int, train: Metrics, validation: Metrics, counters: Metrics) -> None:
        """Write one row.

        Args:
            step: the row's step.
            train: written as `train/<name>`.
            validation: written as `held_out/<name>`.
            counters: written without a prefix.
        """
        values = {f"train/{name}": value for name, value in train.items()}
        values |= {f"held_out/{name}": value for name, value in validation.items()} | dict(counters)
        hint = "Free some space, then rerun the command."
        with wrap_errors(f"Can't write to {self._run.path}", hint):
            self._run.add_metrics({"step": step, **values})
            with self._summary_writer.as_default(step):
                for name, value in values.items():
                    tf.summary.scalar(name, value)
            self._summary_writer.flush()

    @cached_property
    def _summary_writer(self) -> tf.summary.SummaryWriter:
        return tf.summary.create_file_writer(str(self._run.tensorboard))
