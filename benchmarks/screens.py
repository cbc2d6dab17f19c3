"""Ms. Pac-Man and ViZDoom Basic, from collecting to an export. Needs the extras atari and doom.

Usage: python -m benchmarks.screens [--steps N] [GAME]...
"""

import json
from functools import partial
from pathlib import Path

import click

import rewardsim_tf as rs
from benchmarks.harness import Row, record_case, run_command, train_and_evaluate
from rewardsim_tf.runs.simulator_run import Run

EPISODES = {"doom": 50, "pacman": 5}


def measure_run(directory: Path) -> Row:
    """Collect from and export the evaluated run in `directory`, and return additional scores."""
    report = json.loads((directory / "evaluation" / "report.json").read_text())
    env = Run(directory).settings().env
    wrappers = (part for wrapper in env.wrappers for part in ("--wrapper", wrapper))
    run_command(
        "collect", "--env", env.id, *wrappers, "--episodes", 2, "--out", directory / "episodes"
    )
    description = rs.load(rs.export(directory, directory / "export")).description
    return {
        "random_return": report["planning"]["random"]["mean_return"],
        "return_interval": report["planning"]["return_interval"],
        "reward": report["reward"],
        "chance": description.chance,
        "memory": bool(description.memory_size),
    }


@click.command()
@click.option("--steps", default=1500, help="Updates to train for.")
@click.argument("games", nargs=-1, type=click.Choice(list(EPISODES)))
def main(steps: int, games: tuple[str, ...]) -> None:
    for game in games or EPISODES:
        options = [game, "--set", f"steps={steps}"], ["--episodes", EPISODES[game]]
        record_case(
            "screens",
            f"{game}, {steps} updates",
            partial(train_and_evaluate, *options, measure_run),
        )


if __name__ == "__main__":
    main()
