"""Train every task with default settings, and compare its test score with its floor.

Each task and seed runs in a one-thread subprocess. Rows are stored in results/sweep.json, or with
`--set` in results/ablations.json. No times are stored, because cases run concurrently. Seeds from
100 are reserved for tuning. The exit status is 1 if any case crashes or misses its floor.

Usage: python -m benchmarks.sweep [--tier quick|full] [--seed N]... [--set key=value]... [TASK]...
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from benchmarks.harness import Row, read_results, store_result, temporary_directory
from benchmarks.tasks import QUICK_TASKS, TASKS
from rewardsim_tf.cli.options import parse_pairs

DEFAULT_SEEDS = (1, 2)
_WORKER_ENVIRONMENT = {
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would return each large tensor's memory to the system, and fault it in again.
    "MALLOC_MMAP_THRESHOLD_": "1000000000",
    "MALLOC_TRIM_THRESHOLD_": "1000000000",
}
_MNIST_TASK = "eight-puzzle"
_MAX_ERROR_LINES = 20


@dataclass(frozen=True)
class Case:
    """One training run.

    Attributes:
        overrides: the settings of an ablation, by dotted name.
        mnist: the source of full MNIST, or None for the sample digits.
    """

    task: str
    seed: int
    overrides: dict[str, Any]
    mnist: str | None

    @property
    def benchmark(self) -> str:
        """The name of the results file."""
        return "ablations" if self.overrides else "sweep"

    @property
    def variant(self) -> str:
        """The task, with everything but the seed that distinguishes its runs."""
        pairs = [f"{name}={json.dumps(value)}" for name, value in sorted(self.overrides.items())]
        return ", ".join([self.task, *["full MNIST"] * bool(self.mnist), *pairs])

    @property
    def key(self) -> str:
        """The key in the results file."""
        return f"{self.variant}, seed {self.seed}"


def measure_case(case: Case, parent_directory: Path, again: bool) -> Row:
    """Train and score `case` in a subprocess, and return its row.

    Args:
        parent_directory: holds the run. An existing run is resumed, or with `again` replaced.

    Raises:
        subprocess.CalledProcessError: if the subprocess fails.
    """
    directory = parent_directory / re.sub(r"[^\w.=-]+", "_", case.key)
    if again and directory.exists():
        shutil.rmtree(directory)
    settings = json.dumps(({"env.digits": case.mnist} if case.mnist else {}) | case.overrides)
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks.tasks", case.task, str(case.seed), directory, settings],
        env=os.environ | _WORKER_ENVIRONMENT,
        capture_output=True,
        text=True,
        check=True,
    )
    row = {"task": case.task, "variant": case.variant, "seed": case.seed}
    if case.task == _MNIST_TASK:
        row["digits"] = "mnist" if case.mnist else "sample"
    return row | json.loads(process.stdout.splitlines()[-1])


def run_case(case: Case, parent_directory: Path, again: bool) -> bool:
    """Measure `case` unless it is stored, print its result, and return whether it passed.

    Args:
        parent_directory, again: as for `measure_case`. `again` also ignores a stored row.
    """
    row = None if again else read_results(case.benchmark).get(case.key)
    suffix = " (stored)" if row else ""
    if row is None:
        try:
            row = measure_case(case, parent_directory, again)
        except subprocess.CalledProcessError as error:
            details = "\n".join(error.stderr.splitlines()[-_MAX_ERROR_LINES:])
            click.echo(f"CRASH {case.key}: exit status {error.returncode}\n{details}")
            return False
        store_result(case.benchmark, case.key, row)
    task = TASKS[case.task]
    has_passed = task.meets_floor(row["value"])
    details = " ".join(
        f"{name}={value}"
        for name, value in row.items()
        if name not in ("task", "variant", "seed", "value")
    )
    click.echo(
        f"{'pass' if has_passed else 'FAIL'} {case.key}: {task.measure.name} {row['value']:g}, "
        f"floor {task.format_floor()}; {details}{suffix}"
    )
    return has_passed


def format_table(rows: list[Row]) -> str:
    """Return `rows` as a Markdown table, with a line for each variant. Misses are in bold."""
    seeds = sorted({row["seed"] for row in rows})
    by_variant: dict[str, dict[int, Row]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: (row["variant"].casefold(), row["seed"])):
        by_variant[row["variant"]][row["seed"]] = row
    header = ["Task", "Measure", "Floor", *(f"Seed {seed}" for seed in seeds)]
    header += ["Updates", "Environment steps"]
    lines = [header, ["---"] * len(header)]
    for variant, by_seed in by_variant.items():
        task = TASKS[next(iter(by_seed.values()))["task"]]
        values = {
            seed: ("{:g}" if task.meets_floor(row["value"]) else "**{:g}**").format(row["value"])
            for seed, row in by_seed.items()
        }
        counters = [
            "; ".join(f"{row[name]:,}" for row in by_seed.values())
            for name in ("updates", "environment_steps")
        ]
        cells = [values.get(seed, "") for seed in seeds]
        lines.append([variant, task.measure.name, task.format_floor(), *cells, *counters])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


@click.command(help=__doc__)
@click.option(
    "--tier",
    type=click.Choice(["quick", "full"]),
    default="full",
    help="quick: eight tasks, on the first default seed.",
)
@click.option("--seed", "seeds", type=int, multiple=True, help="By default 1 and 2.")
@click.option("--set", "pairs", metavar="KEY=VALUE", multiple=True, help="An ablation's setting.")
@click.option("--jobs", type=click.IntRange(1), default=2, help="Concurrent cases.")
@click.option("--mnist", help="Full MNIST for eight-puzzle: a directory of IDX files.")
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the runs in this directory.")
@click.option("--again", is_flag=True, help="Replace stored rows and kept runs.")
@click.option("--table", is_flag=True, help="Only print the stored rows as Markdown.")
@click.argument("tasks", nargs=-1, type=click.Choice(list(TASKS)))
def main(
    tier: str,
    seeds: tuple[int, ...],
    pairs: tuple[str, ...],
    jobs: int,
    mnist: str | None,
    keep: Path | None,
    again: bool,
    table: bool,
    tasks: tuple[str, ...],
) -> None:
    if table:
        for benchmark in ("sweep", "ablations"):
            results = read_results(benchmark).values()
            if rows := [row for row in results if row.get("task") in (tasks or TASKS)]:
                click.echo(f"{format_table(rows)}\n")
        return
    is_quick, overrides = tier == "quick", parse_pairs(pairs)
    cases = [
        Case(name, seed, overrides, mnist if name == _MNIST_TASK else None)
        for name in TASKS
        if name in (tasks or (QUICK_TASKS if is_quick else TASKS))
        for seed in dict.fromkeys(seeds or DEFAULT_SEEDS[: 1 if is_quick else None])
    ]
    with temporary_directory() as directory, ThreadPoolExecutor(jobs) as pool:
        run = partial(run_case, parent_directory=keep or directory, again=again)
        pass_count = sum(pool.map(run, cases))
    click.echo(f"{pass_count} of {len(cases)} cases passed.")
    sys.exit(pass_count < len(cases))


if __name__ == "__main__":
    main()
