"""The commands under `vlae`."""

import shlex
from collections.abc import Iterator
from typing import Any

import click

from rewardsim_tf import vlae as api
from rewardsim_tf.cli import options
from rewardsim_tf.settings.loading import list_presets
from rewardsim_tf.vlae.config import NUM_LEVELS, VlaeSettings
from rewardsim_tf.vlae.run import VlaeRun


@click.group()
def vlae() -> None:
    """Learn latent vectors for frames with a conditional ladder VAE."""


@vlae.command(epilog=f"Presets: {', '.join(list_presets(VlaeSettings))}.")
@options.preset
@options.environment
@click.option("--images", metavar="DIR", help="Images, with one subdirectory per class.")
@options.out
@options.seed
def train(**arguments: Any) -> None:
    """Train on ten Atari games, on --env or on --images. Rerunning the same command resumes it."""
    with options.prints_to_stderr():
        run = VlaeRun(api.train(**arguments).location)
    click.echo(
        f"Trained {run.path}: {run.progress().step:,} updates on {run.record().frames:,} frames."
    )
    click.echo(f"Next: rewardsim-tf vlae evaluate {shlex.quote(str(run.path))}")


@vlae.command()
@click.argument("run")
@options.as_json
def evaluate(run: str, as_json: bool) -> None:
    """Report test losses, plot reconstructions and traversals, and write the projector."""
    with options.prints_to_stderr():
        report = api.evaluate(run)
    options.show(report, as_json, _format_report)
    options.show_plots(VlaeRun(run))


def _format_report(report: dict[str, Any]) -> Iterator[str]:
    yield f"Mean squared error on {report['frames']:,} test frames, with pixels from -1 to 1:"
    rows = [*report["by_class"].items(), ("overall", report)]
    width = max(len(name) for name, _ in rows)
    yield f"{'':{width}}  all pixels   foreground"
    for name, row in rows:
        yield f"{name:{width}}  {row['error']:10.4f}  {row['moving_error']:11.4f}"
    nats = ", ".join(f"{report[f'kl_{level + 1}']:.1f}" for level in range(NUM_LEVELS))
    yield f"KL divergence per ladder level in nats, shallowest first: {nats}"
