"""The `rewardsim-tf` command: thin click commands over the Python API."""

import os
import signal
import sys
from typing import Any

import click

from rewardsim_tf.cli import (
    data,
    experiments,
    models,
    options,
    rainbow,
    serving,
    terminal,
    vlae,
    watchdog,
)
from rewardsim_tf.core.errors import RewardSimError, convert_error, wrap_disk_errors
from rewardsim_tf.core.imports import import_object, import_tensorflow


class _RootGroup(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the process's entry point. `self.main` runs without these process-wide hooks."""
        watchdog.install_sigterm_handler()
        sys.excepthook = terminal.print_traceback
        return super().__call__(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with terminal.configure_output(), wrap_disk_errors():
                return super().invoke(ctx)
        except click.ClickException as error:
            error.message = terminal.escape_text(error.message)  # type: ignore[misc]
            raise
        except (RewardSimError, OSError, MemoryError) as error:
            if ctx.params["traceback"] or isinstance(error, BrokenPipeError):
                raise
            raise click.ClickException(terminal.escape_line(_describe_error(error))) from None
        except KeyboardInterrupt as interrupt:
            click.echo(str(interrupt) or "Interrupted.", err=True)
            ctx.exit(128 + getattr(interrupt, "signal_number", signal.SIGINT))


def _describe_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Lower buffer.megabytes, or use smaller observations."
    if isinstance(error, OSError):
        return str(convert_error(error, "", "Check the path."))
    return str(error)


@click.group(
    cls=_RootGroup,
    commands=[
        models.train,
        models.evaluate,
        models.plan,
        serving.export,
        serving.serve,
        data.collect,
        data.inspect,
        experiments.reproduce,
        vlae.vlae,
        rainbow.rainbow,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="rewardsim-tf")
@click.option("--traceback", is_flag=True, help="Print the traceback of an error.")
@click.option(
    "--import",
    "module_names",
    metavar="MODULE",
    multiple=True,
    help="Import a module first, such as the one that registers a run's custom layers.",
)
def main(traceback: bool, module_names: tuple[str, ...]) -> None:
    """Learn a latent simulator from a sparse goal signal, plan in it, and serve it."""
    # So that module:Name resolves files in the working directory, as with `python -m`.
    sys.path.append(os.getcwd())
    # pygame, which many environments import, prints a banner to stdout.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    for module_name in module_names:
        import_tensorflow()
        with options.prints_to_stderr():
            import_object(module_name)
