"""Our defaults against Stable-Baselines3's DQN and PPO, one after another on the same cores.

On rotation and increment each method trains until it solves 0.99 of test episodes within 5 steps.
On the long-horizon tasks each peer's timeout is our training time. Collection is timed; imports and
evaluation are not.
The peers need a separate virtual environment: `make peers`.

Usage: python -m benchmarks.race [--seed N]... [--peer-python PYTHON] [TASK]...
"""

import json
import subprocess
import sys
from functools import partial

import click

from benchmarks.harness import Row, record_case
from benchmarks.peers.referee import LONG_HORIZON_TASKS, SHORT_TASKS, TARGET_SUCCESS

MAX_SECONDS = 300


def run_method(python: str, module: str, *arguments: object) -> Row:
    command = [python, "-m", f"benchmarks.peers.{module}", *map(str, arguments)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def measure_methods(task: str, seed: int, python: str) -> Row:
    row = {"ours": run_method(sys.executable, "ours", task, seed)}
    seconds = MAX_SECONDS if task in SHORT_TASKS else row["ours"]["seconds"]
    for name in ("DQN", "PPO"):
        row[name] = run_method(python, "baselines3", task, name, seed, seconds)
        # Only the better peer matters, so its time is the next one's timeout.
        if task in SHORT_TASKS and row[name]["success"] >= TARGET_SUCCESS:
            seconds = row[name]["seconds"]
    return row


@click.command()
@click.option("--seed", "seeds", multiple=True, default=(1, 2, 3))
@click.option("--peer-python", default=".venv-peers/bin/python")
@click.argument("tasks", nargs=-1, type=click.Choice([*SHORT_TASKS, *LONG_HORIZON_TASKS]))
def main(seeds: tuple[int, ...], peer_python: str, tasks: tuple[str, ...]) -> None:
    for task in tasks or (*SHORT_TASKS, *LONG_HORIZON_TASKS):
        for seed in seeds:
            record_case(
                "race", f"{task}, seed {seed}", partial(measure_methods, task, seed, peer_python)
            )


if __name__ == "__main__":
    main()
