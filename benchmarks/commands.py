"""The wall time and peak memory of whole `train` commands with default settings, one at a time.

Run it on an otherwise idle machine. The tasks are those of `benchmarks.sweep`.

Usage: python -m benchmarks.commands [--seed N]... TASK...
"""

import json
from functools import partial

import click

from benchmarks.harness import (
    Row,
    format_options,
    read_counters,
    record_case,
    run_command,
    temporary_directory,
)
from benchmarks.tasks import TASKS, Task


def measure_command(task: Task, seed: int) -> Row:
    """Return the cost of training `task` with `seed`, from start-up to exit."""
    # The sweep's horizon is part of its measure, and not of the task.
    settings = {
        name: json.dumps(value) for name, value in task.settings.items() if name.startswith("env.")
    }
    options = [*filter(None, [task.preset]), *format_options(settings), "--seed", seed]
    with temporary_directory() as directory:
        result = run_command("train", *options, "--out", directory)
        counters = read_counters(directory)
    return {"seconds": result.seconds, "peak_megabytes": result.peak_megabytes, **counters}


@click.command(help=__doc__)
@click.option("--seed", "seeds", multiple=True, default=(1,))
@click.argument("tasks", nargs=-1, required=True, type=click.Choice(list(TASKS)))
def main(seeds: tuple[int, ...], tasks: tuple[str, ...]) -> None:
    for name in tasks:
        for seed in seeds:
            measure = partial(measure_command, TASKS[name], seed)
            record_case("commands", f"{name}, seed {seed}", measure)


if __name__ == "__main__":
    main()
