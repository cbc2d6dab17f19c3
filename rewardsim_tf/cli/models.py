"""The commands `train`, `evaluate` and `plan`."""

import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from rewardsim_tf import api
from rewardsim_tf.arguments import MAX_EPISODES, MAX_TIMEOUT_SECONDS
from rewardsim_tf.cli import options, text
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.runtime.client import DEFAULT_TIMEOUT
from rewardsim_tf.runtime.observation_file import read_observation
from rewardsim_tf.settings.loading import list_presets

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(epilog=f"Presets: {', '.join(list_presets())}.")
@options.preset
@options.environment
@options.data
@options.out
@options.seed
@click.option("--init", metavar="RUN", help="Fine-tune this run's model.")
def train(**arguments: Any) -> None:
    """Learn a simulator. Rerunning the same command resumes it."""
    with options.prints_to_stderr():
        simulator = api.train(**arguments)
        from rewardsim_tf.evaluation.report import Evaluation

        run = Run(simulator.location)
        settings, progress = run.settings(), run.progress()
        report = Evaluation(run, simulator, settings).compute_summary() if settings.env.id else None
    steps = f"{progress.environment_steps:,} environment steps"
    click.echo(f"Trained {run.path}: {progress.step:,} updates on {steps}.")
    if report:
        click.echo(text.format_summary(report))
    click.echo(f"Next: rewardsim-tf evaluate {shlex.quote(str(run.path))}")
    export_path = Path("exports") / run.path.resolve().name
    click.echo(
        f"      rewardsim-tf export {shlex.join([str(run.path), '--out', str(export_path)])}"
    )


@click.command()
@click.argument("run")
@options.environment
@options.data
@click.option(
    "--episodes",
    type=click.IntRange(1, MAX_EPISODES),
    help="The episode count.  [default: 1000 for an open-loop game, else 100]",
)
@options.test_seed
@options.as_json
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score a run on test episodes, and write its plots."""
    with options.prints_to_stderr():
        report = api.evaluate(**arguments)
    options.show(report, as_json, text.format_evaluation)
    options.show_plots(Run(arguments["run"]))


@click.command()
@click.argument("model")
@click.argument("observation_file", type=_EXISTING_FILE)
@click.option("--target", type=_EXISTING_FILE, help="An observation of the state to reach.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, MAX_TIMEOUT_SECONDS, min_open=True),
    default=DEFAULT_TIMEOUT,
    help="Seconds to wait for a server.",
)
@options.as_json
def plan(
    model: str, observation_file: Path, target: Path | None, timeout: float, as_json: bool
) -> None:
    """Plan from a .png, .npy or .npz. MODEL is a run, an export or grpc://host:port/name."""
    simulator = api.load(model, timeout=timeout)
    spec = simulator.description.spec
    best_plan = simulator.plan(
        read_observation(observation_file, spec), target and read_observation(target, spec)
    )
    has_goal = bool(target) or simulator.description.has_goal
    result = asdict(best_plan) | {"length": len(best_plan.actions)}
    options.show(result, as_json, partial(text.format_plan, has_goal=has_goal))
