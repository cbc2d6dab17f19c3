"""The command `reproduce`."""

from typing import Any

import click

from rewardsim_tf import api
from rewardsim_tf.arguments import MAX_EPISODES
from rewardsim_tf.cli import options
from rewardsim_tf.experiments import catalogue


@click.command(
    epilog=f"Experiments: {', '.join(catalogue.list_names())}; or a figure, such as 3-13."
)
@click.argument("experiment", required=False)
@click.option("--recipe", type=click.Choice(["thesis", "default"]), default="thesis")
@click.option(
    "--steps",
    type=click.IntRange(1),
    help=f"Updates per run.  [default: {catalogue.THESIS_STEPS} with the thesis recipe]",
)
@click.option(
    "--games",
    type=click.IntRange(1, MAX_EPISODES),
    default=500,
    help="Evaluation episodes per run.",
)
@click.option(
    "--out", metavar="DIR", help="The output directory.  [default: runs/reproduce-<recipe>]"
)
@options.digits
@options.overrides
def reproduce(pairs: tuple[str, ...], **arguments: Any) -> None:
    """Run one of the thesis's experiments, or all. Rerunning the same command resumes it."""
    tables = api.reproduce(settings=options.parse_pairs(pairs), **arguments)
    for file, table in tables.items():
        click.echo(f"{file} and {file.with_suffix('.png').name}")
        click.echo(table.to_string(index=False, float_format="{:.3f}".format, na_rep="-") + "\n")
