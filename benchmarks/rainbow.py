"""Rainbow's return on CartPole, and the environment steps that each method needs on rotation.

A rotation episode succeeds if it reaches the goal within 5 steps, which a random policy does with
probability 0.07. Training stops at the first validation with a success rate of 0.98, and the
reported rate is from test episodes with test digits.

Usage: python -m benchmarks.rainbow [--seed N]... [CASE]...
"""

import json
from functools import partial
from pathlib import Path

import click

from benchmarks.harness import (
    Row,
    format_options,
    record_case,
    run_command,
    temporary_directory,
    train_and_evaluate,
)

ROTATION = ["--env", "RewardSim/Rotation-v0"]
CARTPOLE = {"stop_at": 500, "round_steps": 2000, "validation_episodes": 20}
ROTATION_SETTINGS = {
    "stop_at": 0.98,
    "round_steps": 1000,
    "validation_episodes": 200,
    "validation_steps": 5,
    "discount": 0.9,
    # Tuned on seed 100. Longer n-step returns include exploratory actions, which bias them.
    "multi_step": 1,
    "target_every": 200,
}
PRETRAINING_STEPS = 4000
SIMULATOR = {"buffer.fill": PRETRAINING_STEPS, "buffer.refresh": 0}
VLAE = {"frames": PRETRAINING_STEPS, "steps": 2000}


def measure_rainbow(out: Path, train_options: list[object], evaluate_options: list[object]) -> Row:
    trained = run_command("rainbow", "train", *train_options, "--out", out)
    report = json.loads(run_command("rainbow", "evaluate", out, "--json", *evaluate_options).output)
    return {
        "mean_return": report["mean_return"],
        "environment_steps": report["curve"][-1][0],
        "seconds": trained.seconds,
    }


def measure_cartpole(seed: int) -> Row:
    with temporary_directory() as directory:
        options = ["--env", "CartPole-v1", *format_options(CARTPOLE), "--seed", seed]
        return measure_rainbow(directory, options, ["--seed", seed])


def measure_rotation(seed: int, pretrain: list[str] | None) -> Row:
    with temporary_directory() as directory:
        options = [*ROTATION, *format_options(ROTATION_SETTINGS), "--seed", seed]
        if pretrain:
            run_command(*pretrain, *ROTATION, "--seed", seed, "--out", directory / "embedding")
            options += ["--embedding", directory / "embedding"]
        evaluate_options = ["--episodes", 1000, "--max-steps", 5, "--seed", seed]
        row = measure_rainbow(directory / "agent", options, evaluate_options)
    return row | {"pretraining_steps": PRETRAINING_STEPS if pretrain else 0}


def measure_planning(seed: int) -> Row:
    row = train_and_evaluate(
        [*ROTATION, *format_options(SIMULATOR), "--seed", seed], ["--seed", seed]
    )
    return {key: row[key] for key in ("success", "environment_steps", "seconds")}


CASES = {
    "CartPole": measure_cartpole,
    "alone": partial(measure_rotation, pretrain=None),
    "vlae": partial(measure_rotation, pretrain=["vlae", "train", *format_options(VLAE)]),
    "encoder": partial(measure_rotation, pretrain=["train", *format_options(SIMULATOR)]),
    "planning": measure_planning,
}


@click.command()
@click.option("--seed", "seeds", multiple=True, default=(1, 2, 3))
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
def main(seeds: tuple[int, ...], cases: tuple[str, ...]) -> None:
    for case in cases or CASES:
        for seed in seeds:
            record_case("rainbow", f"{case}, seed {seed}", partial(CASES[case], seed))


if __name__ == "__main__":
    main()
