"""Options and output helpers that several commands use."""

import functools
import json
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from typing import Any

import click

from rewardsim_tf.cli.terminal import escape_line
from rewardsim_tf.runs.directory import AnyRun
from rewardsim_tf.settings.base import MAX_SEED
from rewardsim_tf.settings.loading import parse_yaml

Command = Callable[..., Any]

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
data = click.option(
    "--data", metavar="PATH", help="Logged episodes: RLDS, Minari, npz, HDF5, CSV or Parquet."
)
digits = click.option(
    "--digits", metavar="SOURCE", help="The games' images: sample, tfds:NAME or an IDX directory."
)
overrides = click.option(
    "--set", "pairs", metavar="KEY=VALUE", multiple=True, help="Change a setting, such as lr=1e-3."
)
preset = click.argument("preset", metavar="[PRESET|FILE.yaml]", required=False)
out = click.option("--out", metavar="RUN", help="The run directory.  [default: runs/<name>]")
seed = click.option("--seed", type=int, help="Seeds weights, episodes and batches.  [default: 0]")
test_seed = click.option(
    "--seed", type=click.IntRange(0, MAX_SEED), default=0, help="Selects the test episodes."
)
_ENVIRONMENT_OPTIONS = (
    click.option("--env", metavar="ID", help="A Gymnasium id, or module:Id."),
    click.option(
        "--env-arg", metavar="KEY=VALUE", multiple=True, help="An argument of the environment."
    ),
    click.option(
        "--wrapper", metavar="MODULE:NAME", multiple=True, help="A wrapper, innermost first."
    ),
    click.option("--max-episode-steps", type=int, help="The truncation length of episodes."),
    digits,
    overrides,
)
# An unquoted scalar with a `#` that YAML would drop as a comment, such as the color `#ff0000`.
_TEXT_WITH_HASH = re.compile(r"""\s*(#|[^\s"'\[{].*\s#)""")


def parse_pairs(pairs: Iterable[str], option: str = "--set") -> dict[str, Any]:
    """Parse `key=value` strings, whose values are YAML. `option` names them in errors."""
    values = {}
    for pair in pairs:
        key, separator, text = pair.partition("=")
        if not (separator and (key := key.strip())):
            raise click.BadParameter(f"expected key=value, got {pair!r:.80}.", param_hint=option)
        is_text = _TEXT_WITH_HASH.match(text)
        values[key] = text if is_text else parse_yaml(text, f"The value of {option} {key:.80}")
    return values


def environment(command: Command) -> Command:
    """Add the environment options and `--set`. `command` receives `env`, `digits`, `settings`."""

    @functools.wraps(command)
    def invoke_with_settings(
        pairs: tuple[str, ...],
        env_arg: tuple[str, ...],
        wrapper: tuple[str, ...],
        max_episode_steps: int | None,
        **other_arguments: Any,
    ) -> Any:
        settings = parse_pairs(pairs)
        for key, value in parse_pairs(env_arg, "--env-arg").items():
            settings[f"env.args.{key}"] = value
        if wrapper:
            settings["env.wrappers"] = list(wrapper)
        if max_episode_steps is not None:
            settings["env.max_episode_steps"] = max_episode_steps
        return command(settings=settings, **other_arguments)

    decorated: Command = invoke_with_settings
    for add_option in reversed(_ENVIRONMENT_OPTIONS):
        decorated = add_option(decorated)
    return decorated


def prints_to_stderr() -> redirect_stdout[Any]:
    """Return a context that redirects what users' code prints, so that stdout has only results."""
    return redirect_stdout(sys.stderr)


def show_plots(run: AnyRun) -> None:
    """Print to stderr where the plots and TensorBoard logs of `run` are."""
    log_directory = shlex.quote(str(run.tensorboard))
    click.echo(escape_line(f"Plots are in {run.evaluation}"), err=True)
    click.echo(escape_line(f"For more: tensorboard --logdir {log_directory}"), err=True)


def show(
    result: dict[str, Any], as_json: bool, format_lines: Callable[[dict[str, Any]], Iterable[str]]
) -> None:
    """Print `result` as JSON if `as_json`, and otherwise the lines of `format_lines(result)`."""
    if as_json:
        click.echo(json.dumps(result, indent=2))
    else:
        click.echo("\n".join(map(escape_line, format_lines(result))))
