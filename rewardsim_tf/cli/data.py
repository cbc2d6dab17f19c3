"""The commands `collect` and `inspect`."""

import shlex
from typing import Any

import click

from rewardsim_tf import api
from rewardsim_tf.cli import options, text


@click.command()
@options.environment
@click.option("--out", metavar="PATH", required=True, help="A new directory for the dataset.")
@click.option(
    "--steps",
    type=click.IntRange(1),
    default=api.COLLECT_STEPS,
    help="The step budget.",
)
@click.option(
    "--episodes", type=click.IntRange(1), help="Collect exactly this many episodes instead."
)
@click.option("--seed", type=int, default=0)
def collect(**arguments: Any) -> None:
    """Run a random policy in an environment, and write the episodes as RLDS."""
    with options.prints_to_stderr():
        episode_count, step_count = api.collect(**arguments)
    click.echo(f"Wrote {episode_count:,} episodes, {step_count:,} steps, to {arguments['out']}.")
    click.echo(f"Next: rewardsim-tf train --data {shlex.quote(arguments['out'])}")


@click.command()
@click.argument("path")
@options.overrides
@options.as_json
def inspect(path: str, pairs: tuple[str, ...], as_json: bool) -> None:
    """Describe logged episodes, and warn of likely errors in them."""
    options.show(api.inspect(path, settings=options.parse_pairs(pairs)), as_json, text.inspection)
