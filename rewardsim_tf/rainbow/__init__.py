"""Rainbow, with or without an embedding. Each function imports TensorFlow when called."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewardsim_tf import arguments
from rewardsim_tf.arguments import MAX_EPISODES, Overrides, PathLike, validate_integer
from rewardsim_tf.core.errors import RewardSimError, wrap_disk_errors
from rewardsim_tf.core.imports import import_tensorflow
from rewardsim_tf.envs import atari
from rewardsim_tf.rainbow.config import RainbowSettings
from rewardsim_tf.rainbow.policy import Rainbow, RainbowDescription
from rewardsim_tf.rainbow.run import RainbowRun
from rewardsim_tf.runtime.loading import open_local
from rewardsim_tf.settings.base import MAX_SEED
from rewardsim_tf.settings.loading import load_settings_as

if TYPE_CHECKING:
    from rewardsim_tf.rainbow.serving import RainbowSignatures

__all__ = ["Rainbow", "evaluate", "load", "train"]
DEFAULT_EPISODES = 30

log = logging.getLogger(__name__)


@wrap_disk_errors()
def train(
    preset: PathLike | None = None,
    *,
    env: str | None = None,
    embedding: PathLike | None = None,
    out: PathLike | None = None,
    seed: int | None = None,
    digits: PathLike | None = None,
    settings: Overrides = None,
) -> Rainbow:
    """Train an agent, or resume the run at `out` with its replay buffer, and return it.

    Args:
        preset: `paper`, `data-efficient`, or a YAML file of settings.
        env: a Gymnasium id. An id under `ALE/` gets the standard Atari preprocessing.
        embedding: a run directory of `vlae.train` or of `train`.
        out: the run directory. By default `runs/rainbow-<env>`.
        seed: the seed of the weights, the episodes, the noise and the batches.
        digits: the image source of the built-in digit environments.
        settings: overrides by dotted name. A higher `steps` continues a finished run.
    """
    if not isinstance(env, str | None):
        raise RewardSimError(
            f"env must be a Gymnasium id, got {type(env).__name__}. Register the environment "
            "with gymnasium.register, and pass its id."
        )
    layer = arguments.make_settings_layer(env, None, digits, embedding=embedding, seed=seed)
    resolved = load_settings_as(RainbowSettings, preset, settings or {}, layer)
    resolved = arguments.make_paths_absolute(
        resolved, resolved.env, {"embedding": resolved.embedding}
    )
    if not resolved.env.id:
        raise RewardSimError("env.id is not set. Pass --env, such as ALE/Seaquest-v5.")
    resolved.check_reaches_first_update()
    name = f"rainbow-{atari.class_name(resolved.env.id)}"
    name += f"-{Path(resolved.embedding).name}" if resolved.embedding else ""
    run = RainbowRun(out or arguments.make_run_path(name, resolved.seed))
    run.check_compatible(resolved)
    if run.model_file.exists() and run.progress().is_finished(resolved):
        log.info("%s is already trained.", run.path)
    else:
        import_tensorflow()
        from rewardsim_tf.rainbow.trainer import train_run

        train_run(run, resolved)
    return load(run.path)


@wrap_disk_errors()
def load(model: PathLike) -> Rainbow:
    """Open `model`, a run directory or an export."""
    return Rainbow(open_local(model, load_signatures, RainbowDescription), str(model))


@wrap_disk_errors()
def evaluate(
    run: PathLike, *, episodes: int = DEFAULT_EPISODES, seed: int = 0, max_steps: int | None = None
) -> dict[str, Any]:
    """Return the mean test return of a run and of a random policy, and plot the learning curve.

    Args:
        run: the run directory.
        episodes: the number of test episodes per policy.
        seed: the seed of the test episodes.
        max_steps: the step at which episodes are truncated, if before the environment's limit.
    """
    episodes = validate_integer("episodes", episodes, 1, MAX_EPISODES)
    seed = validate_integer("seed", seed, 0, MAX_SEED)
    if max_steps is not None:
        max_steps = validate_integer("max_steps", max_steps, 1)
    run_directory = RainbowRun(run)
    run_directory.record()
    agent = load(run)
    from rewardsim_tf.rainbow.report import evaluate_run

    return evaluate_run(run_directory, agent, episodes, seed, max_steps)


def load_signatures(path: Path) -> RainbowSignatures:
    """Load the run directory `path`, and return its serving signatures."""
    run = RainbowRun(path)
    settings, progress = run.settings(), run.progress()
    if progress.best_return is None:
        raise RewardSimError(
            f"{path} has no trained network yet: it stopped at step {progress.step:,}, before the "
            f"first validation after learn_from={settings.learn_from:,}. Rerun its `train` "
            "command, with `steps` above `learn_from`."
        )
    run.warn_if_unfinished(progress.step, progress.is_finished(settings))
    import_tensorflow()
    from rewardsim_tf.rainbow.serving import RainbowSignatures

    return RainbowSignatures(run)
