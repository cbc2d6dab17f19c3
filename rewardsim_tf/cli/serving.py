"""The commands `export` and `serve`."""

import signal
import time

import click

from rewardsim_tf import api
from rewardsim_tf.runtime.client import DEFAULT_NAME, DEFAULT_PORT, MAX_PORT, SCHEME


@click.command()
@click.argument("run")
@click.option("--out", metavar="DIR", required=True, help="The parent of the numbered versions.")
@click.option("--allow-unfinished", is_flag=True, help="Export an unfinished run's checkpoint.")
def export(run: str, out: str, allow_unfinished: bool) -> None:
    """Write a run as a SavedModel for TF Serving, and print its directory."""
    click.echo(api.export(run, out, allow_unfinished=allow_unfinished))


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(exists=True, file_okay=False))
@click.option(
    "--host", default="127.0.0.1", help="0.0.0.0 accepts remote clients, without authentication."
)
@click.option(
    "--port", type=click.IntRange(0, MAX_PORT), default=DEFAULT_PORT, help="0 selects a free port."
)
@click.option("--name", default=DEFAULT_NAME, help="The model name in requests.")
def serve(directory: str, host: str, port: int, name: str) -> None:
    """Serve an export over gRPC, and load new versions as they appear."""
    server = api.serve(directory, host=host, port=port, name=name)
    # A list, because a handler that takes a lock can deadlock with the code that it interrupts.
    received_signals: list[int] = []
    try:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda number, _: received_signals.append(number))
        click.echo(f"Serving version {server.version} at {SCHEME}{server.address}/{name}")
        while not received_signals:
            time.sleep(0.1)
    finally:
        server.stop()
