"""The conditional ladder VAE of Stauffer et al. Each function imports TensorFlow when called."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewardsim_tf import arguments
from rewardsim_tf.arguments import Overrides, PathLike
from rewardsim_tf.core.errors import wrap_disk_errors
from rewardsim_tf.core.imports import import_tensorflow
from rewardsim_tf.envs import atari
from rewardsim_tf.runtime.loading import open_local
from rewardsim_tf.settings.loading import load_settings_as
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.vlae.codec import Vlae, VlaeDescription
from rewardsim_tf.vlae.config import VlaeSettings
from rewardsim_tf.vlae.run import VlaeRun

if TYPE_CHECKING:
    from rewardsim_tf.vlae.serving import VlaeSignatures

__all__ = ["Vlae", "evaluate", "load", "train"]


@wrap_disk_errors()
def train(
    preset: PathLike | None = None,
    *,
    env: str | None = None,
    images: PathLike | None = None,
    out: PathLike | None = None,
    seed: int | None = None,
    digits: PathLike | None = None,
    settings: Overrides = None,
) -> Vlae:
    """Train a VLAE, or resume the run at `out`, and return it.

    Args:
        preset: `paper`, or a YAML file of settings.
        env: a Gymnasium id to collect frames from, instead of the Atari games in `games`.
        images: a directory with one subdirectory per class, instead of any environment.
        out: the run directory. By default `runs/vlae-<source>`.
        seed: the seed of the weights, the frames and the batches.
        digits: the image source of the built-in digit environments.
        settings: overrides by dotted name. A higher `steps` continues a finished run.
    """
    layer = arguments.make_settings_layer(env, None, digits, images=images, seed=seed)
    resolved = load_settings_as(VlaeSettings, preset, settings or {}, layer)
    resolved = arguments.make_paths_absolute(resolved, resolved.env, {"images": resolved.images})
    if not (resolved.images or resolved.env.id):
        games = [atari.class_name(atari.as_id(game)) for game in resolved.games]
        resolved = resolved.model_copy(update={"games": games})
    if resolved.images:
        source_name = Path(resolved.images).name
    else:
        source_name = atari.class_name(resolved.env.id or "atari")
    run = VlaeRun(out or arguments.make_run_path(f"vlae-{source_name}", resolved.seed))
    run.check_compatible(resolved)
    import_tensorflow()
    from rewardsim_tf.vlae.trainer import train_run

    train_run(run, resolved)
    return load(run.path)


@wrap_disk_errors()
def load(model: PathLike) -> Vlae:
    """Open `model`, a run directory or an export."""
    return Vlae(open_local(model, load_signatures, VlaeDescription), str(model))


@wrap_disk_errors()
def evaluate(run: PathLike) -> dict[str, Any]:
    """Return the test losses of the run directory `run`, and write its plots and projector."""
    run_signatures = load_signatures(Path(run))
    from rewardsim_tf.vlae.report import evaluate_run

    return evaluate_run(VlaeRun(run), run_signatures)


def load_signatures(path: Path) -> VlaeSignatures:
    """Load the run directory `path`, and return its serving signatures."""
    run = VlaeRun(path)
    settings, progress = run.settings(), run.progress()
    run.warn_if_unfinished(progress.step, progress.is_finished(settings))
    import_tensorflow()
    from rewardsim_tf.vlae.serving import VlaeSignatures

    return VlaeSignatures(run)


def load_feature_sources(settings: Settings) -> dict[str, Any]:
    """Return a feature source, by name, for every `features.<name>.vlae` in `settings`."""
    paths = {name: feature.vlae for name, feature in settings.features.items() if feature.vlae}
    if not paths:
        return {}
    from rewardsim_tf.vlae.features import LatentFeatureSource

    return {
        name: LatentFeatureSource(load_signatures(Path(path)), settings.env.id, settings.seed)
        for name, path in paths.items()
    }
