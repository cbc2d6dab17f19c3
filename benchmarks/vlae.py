"""The VLAE on the paper's ten games, with ablations of CoordConv and of class conditioning.

Runs stay in runs/benchmarks, so that they resume and `benchmarks.atari` can use them.

Usage: python -m benchmarks.vlae [--steps N] [VARIANT]...
"""

import json
from functools import partial
from pathlib import Path

import click

from benchmarks.harness import KEPT_RUNS, Row, record_case, run_command
from rewardsim_tf.vlae.config import VlaeSettings

VARIANTS = {
    "both": [],
    "unconditional": ["--set", "conditional=false"],
    "no-coordinates": ["--set", "coordinates=false"],
}
STEPS = VlaeSettings().steps


def get_run_directory(variant: str = "both", steps: int = STEPS) -> Path:
    return KEPT_RUNS / f"vlae-{variant}-{steps}"


def measure_variant(variant: str, steps: int) -> Row:
    out = get_run_directory(variant, steps)
    is_new_run = not out.exists()
    trained = run_command(
        "vlae", "train", *VARIANTS[variant], "--set", f"steps={steps}", "--out", out
    )
    report = json.loads(run_command("vlae", "evaluate", out, "--json").output)
    scores = {
        key: round(value, 5)
        for key, value in report.items()
        if key.startswith(("error", "mov", "kl"))
    }
    cost = {"seconds": trained.seconds, "peak_megabytes": trained.peak_megabytes}
    return scores | (cost if is_new_run else {})


@click.command()
@click.option("--steps", default=STEPS)
@click.argument("variants", nargs=-1, type=click.Choice(list(VARIANTS)))
def main(steps: int, variants: tuple[str, ...]) -> None:
    for variant in variants or VARIANTS:
        record_case("vlae", f"{variant}, {steps} updates", partial(measure_variant, variant, steps))


if __name__ == "__main__":
    main()
