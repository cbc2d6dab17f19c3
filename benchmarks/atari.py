"""Data-efficient Rainbow on the VLAE paper's five games, with and without the embedding.

It takes hours. Runs stay in runs/benchmarks, and an interrupted run resumes with its replay buffer.

Usage: python -m benchmarks.atari [GAME]...
"""

import json
from functools import partial

import click
import numpy as np
from matplotlib.figure import Figure

from benchmarks import vlae
from benchmarks.harness import KEPT_RUNS, RESULTS, Row, record_case, run_command

GAMES = ("SpaceInvaders", "ChopperCommand", "Atlantis", "NameThisGame", "Seaquest")
VARIANTS = ("alone", "with the VLAE")


def measure_game(game: str, variant: str) -> Row:
    options = ["--env", f"ALE/{game}-v5"]
    if variant != "alone":
        run_command("vlae", "train", "--out", vlae.get_run_directory())
        options += ["--embedding", vlae.get_run_directory()]
    out = KEPT_RUNS / f"{game}-{variant.split()[-1]}".lower()
    run_command("rainbow", "train", "data-efficient", *options, "--out", out)
    return json.loads(run_command("rainbow", "evaluate", out, "--json").output)


def plot_learning_curves() -> None:
    results = json.loads((RESULTS / "atari.json").read_text())
    games = [game for game in GAMES if any(case.startswith(game) for case in results)]
    figure = Figure((3.6 * len(games), 3.2), layout="constrained")
    for axes, game in zip(figure.subplots(1, len(games), squeeze=False)[0], games, strict=True):
        rows = {
            variant: results[case]
            for variant in VARIANTS
            if (case := f"{game}, {variant}") in results
        }
        for variant, row in rows.items():
            axes.plot(
                *np.transpose(row["curve"]),
                "o-",
                color=f"C{VARIANTS.index(variant)}",
                label=variant,
            )
        axes.axhline(row["random"]["mean_return"], color="0.6", linestyle="--", label="random")
        axes.set(
            title=game, xlabel="environment steps", ylabel="mean return of 10 validation episodes"
        )
        axes.legend(frameon=False)
    figure.savefig(RESULTS / "atari.png", dpi=100)


@click.command()
@click.argument("games", nargs=-1, type=click.Choice(GAMES))
def main(games: tuple[str, ...]) -> None:
    for game in games or GAMES:
        for variant in VARIANTS:
            record_case("atari", f"{game}, {variant}", partial(measure_game, game, variant))
            plot_learning_curves()


if __name__ == "__main__":
    main()
