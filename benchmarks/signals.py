"""Whether each extra training signal helps on rotation, with and without backgrounds.

The budget is short, because every variant eventually solves nearly all episodes.

Usage: python -m benchmarks.signals [--seed N]...
"""

from functools import partial

import click

from benchmarks.harness import record_case, train_and_evaluate

BUDGET = ["steps=500", "plan.horizon=5"]
VARIANTS = {
    "default": [],
    "features": ["env.args.feature_cells=6", "features.cells={info: features, classes: 3}"],
    "reconstruction": ["loss.reconstruction=1"],
    "reconstruction, no contrast": ["loss.reconstruction=1", "loss.contrast=0"],
    "action prediction": ["loss.action=1"],
    **{
        f"classifier, {source}": [
            "loss.validity=1",
            "loss.contrast=0",
            f"loss.negatives=[{source}]",
        ]
        for source in ("episode", "random", "actions")
    },
    **{f"contrast, {source}": [f"loss.negatives=[{source}]"] for source in ("random", "actions")},
}


@click.command()
@click.option("--seed", "seeds", multiple=True, default=(1,))
def main(seeds: tuple[int, ...]) -> None:
    for seed in seeds:
        for name, pairs in VARIANTS.items():
            for background in ("false", "true"):
                settings = [*pairs, *BUDGET, f"env.args.background={background}"]
                options = ["rotation", *(part for pair in settings for part in ("--set", pair))]
                seed_options = ["--seed", seed]
                case = f"{name}, background {background}, seed {seed}"
                record_case(
                    "signals",
                    case,
                    partial(train_and_evaluate, options + seed_options, seed_options),
                )


if __name__ == "__main__":
    main()
