"""Timed commands, and the results files in which the benchmarks store their cases."""

import fcntl
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardsim_tf.core.files import write_text
from rewardsim_tf.runs.simulator_run import Run

COMMAND = [sys.executable, "-m", "rewardsim_tf.cli"]
RESULTS = Path(__file__).parent / "results"
KEPT_RUNS = Path("runs/benchmarks")
SCORE_NAMES = (
    *("success", "mode", "failures", "mean_return"),
    *("mean_length", "median_length_ratio", "within_two_of_optimal"),
)
Row = dict[str, Any]


@dataclass(frozen=True)
class CommandResult:
    """The standard output, wall time and peak resident memory of a command."""

    output: str
    seconds: float
    peak_megabytes: int


@contextmanager
def temporary_directory() -> Iterator[Path]:
    """Yield an empty directory, and delete it on exit."""
    with tempfile.TemporaryDirectory(prefix="rewardsim-benchmark-") as directory:
        yield Path(directory)


def run_command(*arguments: object) -> CommandResult:
    """Run `rewardsim-tf` with `arguments` in a subprocess, and exit if it fails."""
    with temporary_directory() as directory:
        peak_file = directory / "peak"
        # A child inherits its parent's peak resident size, so a small process launches it.
        launcher = (
            "import pathlib, resource, subprocess, sys; status = subprocess.call(sys.argv[2:]);"
            "kilobytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss;"
            "pathlib.Path(sys.argv[1]).write_text(str(kilobytes)); sys.exit(status)"
        )
        command = [sys.executable, "-c", launcher, peak_file, *COMMAND, *map(str, arguments)]
        start = time.perf_counter()
        process = subprocess.run(command, capture_output=True, text=True)
        seconds = round(time.perf_counter() - start, 1)
        if process.returncode:
            sys.exit(process.stderr)
        return CommandResult(process.stdout, seconds, int(peak_file.read_text()) * 1024 // 10**6)


def format_options(settings: Mapping[str, object]) -> list[str]:
    """Return `settings`, by dotted name, as `--set` options."""
    return [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]


def read_counters(run_directory: Path) -> Row:
    """Return the updates and the environment steps of the simulator run in `run_directory`."""
    state = Run(run_directory).progress()
    return {
        "updates": state.step,
        "environment_steps": state.environment_steps,
        "validation_steps": state.validation_steps,
    }


def train_and_evaluate(
    train_options: list[object],
    evaluate_options: list[object],
    measure_run: Callable[[Path], Row] = lambda _: {},
) -> Row:
    """Run `train` and `evaluate` with their options, and return the scores and the cost.

    Args:
        measure_run: maps the directory of the evaluated run to additional fields.
    """
    with temporary_directory() as directory:
        trained = run_command("train", *train_options, "--out", directory)
        report = json.loads(run_command("evaluate", directory, "--json", *evaluate_options).output)
        run_fields = measure_run(directory) | read_counters(directory)
    planning = report["planning"]
    return {
        **{name: planning[name] for name in SCORE_NAMES if name in planning},
        "random": planning["random"].get("success", planning["random"]["mean_return"]),
        **({"open_loop": report["open_loop"]["success"]} if "open_loop" in report else {}),
        "nmi": {row["depth"]: round(row["nmi"], 3) for row in report["by_depth"] if "nmi" in row},
        **run_fields,
        "seconds": trained.seconds,
        "peak_megabytes": trained.peak_megabytes,
    }


def read_results(benchmark: str) -> dict[str, Row]:
    """Return the rows of results/<benchmark>.json by case, after the row `hardware`."""
    file = RESULTS / f"{benchmark}.json"
    if file.exists():
        return json.loads(file.read_text())
    return {"hardware": {"cores": os.cpu_count(), "machine": platform.machine()}}


def store_result(benchmark: str, case: str, row: Row) -> None:
    """Write `row` as `case` in results/<benchmark>.json. Concurrent writers take turns."""
    RESULTS.mkdir(exist_ok=True)
    # The directory is locked, because the write replaces the file.
    descriptor = os.open(RESULTS, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        results = read_results(benchmark) | {case: row}
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in results.items())
        write_text(RESULTS / f"{benchmark}.json", "{\n" + ",\n".join(lines) + "\n}\n")
    finally:
        os.close(descriptor)


def record_case(benchmark: str, case: str, measure: Callable[[], Row]) -> None:
    """Store `measure()` as `case` unless results/<benchmark>.json has that case, and print it.

    With UNTIMED=1 in the environment `seconds` is not stored, so that cases may run concurrently.
    """
    if case not in read_results(benchmark):
        row = measure()
        if os.environ.get("UNTIMED"):
            row.pop("seconds", None)
        store_result(benchmark, case, row)
    print(case, json.dumps(read_results(benchmark)[case]), flush=True)
