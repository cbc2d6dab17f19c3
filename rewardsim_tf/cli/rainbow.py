"""The commands under `rainbow`."""

import shlex
from collections.abc import Iterator
from typing import Any

import click

from rewardsim_tf import rainbow as api
from rewardsim_tf.cli import options
from rewardsim_tf.rainbow.config import RainbowSettings
from rewardsim_tf.rainbow.run import RainbowRun
from rewardsim_tf.settings.loading import list_presets


@click.group()
def rainbow() -> None:
    """Learn a model-free policy, with or without a learned embedding."""


@rainbow.command(epilog=f"Presets: {', '.join(list_presets(RainbowSettings))}.")
@options.preset
@options.environment
@click.option("--embedding", metavar="RUN", help="A run of `vlae train` or of `train`.")
@options.out
@options.seed
def train(**arguments: Any) -> None:
    """Train an agent. Rerunning the same command resumes it, with its replay buffer."""
    with options.prints_to_stderr():
        run = RainbowRun(api.train(**arguments).location)
    progress = run.progress()
    click.echo(f"Trained {run.path}: {progress.step:,} environment steps.")
    click.echo(f"The best validation had a mean return of {progress.best_return:.6g}.")
    click.echo(f"Next: rewardsim-tf rainbow evaluate {shlex.quote(str(run.path))}")


@rainbow.command()
@click.argument("run")
@click.option("--episodes", type=click.IntRange(1, 1_000_000), default=api.DEFAULT_EPISODES)
@click.option("--max-steps", type=click.IntRange(1), help="Truncate episodes at this step.")
@options.test_seed
@options.as_json
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Compare a run with a random policy on test episodes, and plot its learning curve."""
    with options.prints_to_stderr():
        report = api.evaluate(**arguments)
    options.show(report, as_json, _format_report)
    options.show_plots(RainbowRun(arguments["run"]))


def _format_report(report: dict[str, Any]) -> Iterator[str]:
    yield f"Mean return of {report['episodes']:,} test episodes, with its 95% interval:"
    for name, summary in (("Rainbow", report), ("random", report["random"])):
        low, high = summary["return_interval"]
        yield f"  {name:8} {summary['mean_return']:.6g} ({low:.4g} to {high:.4g})"
