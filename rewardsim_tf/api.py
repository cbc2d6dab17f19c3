"""The Python API. A function imports TensorFlow only after it has validated its arguments."""

import itertools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewardsim_tf import arguments, rainbow, vlae
from rewardsim_tf.arguments import MAX_EPISODES, Overrides, PathLike, validate_integer
from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError, wrap_disk_errors, wrap_errors
from rewardsim_tf.core.imports import PYTHON_OBJECT_PLACEHOLDER, import_object, import_tensorflow
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs.environment import EnvFactory, Environment
from rewardsim_tf.experiments import catalogue
from rewardsim_tf.rainbow.run import RainbowRun
from rewardsim_tf.runs.directory import get_run_kind
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.runtime import client
from rewardsim_tf.runtime.loading import open_local
from rewardsim_tf.runtime.simulator import Simulator
from rewardsim_tf.saved_model.description import Description
from rewardsim_tf.settings.base import MAX_SEED
from rewardsim_tf.settings.loading import load_settings
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.vlae.run import VlaeRun

if TYPE_CHECKING:
    from pandas import DataFrame

    from rewardsim_tf.saved_model.input_validation import Servable
    from rewardsim_tf.serving.server import Server

COLLECT_STEPS = 50_000

# `collect` completes its last episode only if the environment's episode limit is at most this.
_MAX_COLLECT_OVERRUN_STEPS = 1000
_MAX_PORT = 65_535


@wrap_disk_errors()
def train(
    preset: PathLike | None = None,
    *,
    env: str | EnvFactory | None = None,
    data: PathLike | None = None,
    out: PathLike | None = None,
    seed: int | None = None,
    digits: PathLike | None = None,
    init: PathLike | None = None,
    encoder: Any = None,
    features: Mapping[str, Any] | None = None,
    settings: Overrides = None,
) -> Simulator:
    """Train a simulator, or resume the run at `out`, and return it.

    A finished run continues if `settings` raise its budget, and is otherwise returned as it is.
    With `TF_CONFIG` it returns only on the chief. The other workers exit when training ends.

    Args:
        preset: the name of a game, or a YAML file of settings.
        env: a Gymnasium id, an environment, or a function that returns one.
        data: logged episodes to learn from. If `env` is passed too, it only declares the spaces.
        out: the run directory; by default `runs/<name>`.
        seed: seeds the weights, the episodes and the batches.
        digits: the games' images: `sample`, `tfds:NAME` or a directory of IDX files.
        init: a run whose model is fine-tuned.
        encoder: a Keras layer from a float32 observation to features, or a function returning one.
        features: by name, a function of one observation or a Keras model, whose output the latent
            must predict. Set `features.<name>.classes` if the values are categorical.
        settings: nested or dotted, such as `{"lr": 1e-3, "env.args": {"size": 8}}`.
    """
    started_at = time.monotonic()
    keyword_values = {
        "seed": seed,
        "init": init,
        "model.encoder": None if encoder is None else PYTHON_OBJECT_PLACEHOLDER,
        **{f"features.{name}.function": PYTHON_OBJECT_PLACEHOLDER for name in features or {}},
    }
    layers = settings or {}, arguments.make_settings_layer(env, data, digits, **keyword_values)
    resolved = arguments.load_training_settings(preset, *layers, has_env=env is not None)
    run = Run(out or arguments.get_default_run_directory(preset, resolved))
    if not os.environ.get("TF_CONFIG"):
        # Before the slow import. A chief checks later, when it can notify the other workers.
        run.check_compatible(resolved)
    import_tensorflow()
    from rewardsim_tf.training.cluster import find_cluster
    from rewardsim_tf.training.session import run_worker, train_run

    cluster, env_source = find_cluster(resolved.hardware), None if isinstance(env, str) else env
    # The caller's own settings, because `resolved` may inherit the encoder's name from `init`.
    _import_encoder(load_settings(preset, *layers))
    feature_sources = {**vlae.load_feature_sources(resolved), **(features or {})}
    if cluster and cluster.index:
        run_worker(cluster, resolved, env_source, feature_sources)
        raise SystemExit
    train_run(run, resolved, env_source, encoder, feature_sources, cluster, started_at)
    return load(run.path)


@wrap_disk_errors()
def load(
    model: PathLike, *, timeout: float = client.DEFAULT_TIMEOUT, credentials: Any = None
) -> Simulator:
    """Open a simulator. No module that a run names is imported: import custom layers first.

    Args:
        model: a run, an export (its highest version, or one version), or `grpc://host:port/name`.
        timeout: the deadline of a remote call, in seconds.
        credentials: `grpc.ssl_channel_credentials(...)`, for a server behind TLS.
    """
    timeout = arguments.validate_timeout(timeout)
    if str(model).startswith(client.SCHEME):
        backend = client.RemoteBackend(str(model), timeout=timeout, credentials=credentials)
        return Simulator(backend, str(model))
    return Simulator(open_local(model, _load_signatures, Description), str(model))


@wrap_disk_errors()
def evaluate(
    run: PathLike,
    *,
    env: str | EnvFactory | None = None,
    data: PathLike | None = None,
    episodes: int | None = None,
    digits: PathLike | None = None,
    seed: int = 0,
    settings: Overrides = None,
) -> dict[str, Any]:
    """Score a run on test seeds, images or episodes, and write plots to `<run>/evaluation`.

    This imports the modules of the run's environment, wrappers and encoder.

    Args:
        run: the run directory.
        env, data, digits: as for `train`. By default the run's environment or, if it has none,
            the test episodes of its dataset.
        episodes: the number of episodes to run in the environment.
        seed: selects the test episodes.
        settings: overrides of `env.*` and `data.*`.
    """
    if episodes is not None:
        episodes = validate_integer("episodes", episodes, 1, MAX_EPISODES)
    seed = validate_integer("seed", seed, 0, MAX_SEED)
    directory, layer = Run(run), arguments.make_settings_layer(env, data, digits)
    resolved = arguments.load_evaluation_settings(directory, settings or {}, layer)
    _import_encoder(resolved)
    simulator = load(run)
    from rewardsim_tf.evaluation.report import Evaluation

    env_source, has_data = None if isinstance(env, str) else env, data is not None
    return Evaluation(
        directory, simulator, resolved, env_source, has_data, episodes, seed
    ).write_report()


@wrap_disk_errors()
def export(run: PathLike, out: PathLike, *, allow_unfinished: bool = False) -> Path:
    """Write a run as the SavedModel `out/<next version>/`, and return that directory.

    Args:
        run: the directory of any kind of run.
        out: the parent of the numbered versions.
        allow_unfinished: export the last checkpoint of a run whose training has not finished.
    """
    kind = get_run_kind(run)
    if not (allow_unfinished or _has_training_ended(run, kind)):
        raise RewardSimError(
            f"{run} is unfinished, and servers would load its export as the newest version. Rerun "
            "its `train` command to finish it, or pass --allow-unfinished (allow_unfinished=True)."
        )
    loader_by_kind: dict[str | None, Callable[[Path], Servable]] = {
        "vlae": vlae.load_signatures,
        "rainbow": rainbow.load_signatures,
    }
    signatures = loader_by_kind.get(kind, _load_signatures)(Path(run))
    from rewardsim_tf.saved_model.writer import write_export

    return write_export(signatures, Path(out).expanduser())


@wrap_disk_errors()
def serve(
    export: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = client.DEFAULT_PORT,
    name: str = client.DEFAULT_NAME,
) -> Server:
    """Start a gRPC server in background threads. The result has `address` and `stop()`.

    Args:
        export: the parent of the numbered versions.
        host, port: the address to bind. Port 0 selects a free port.
        name: the model name in requests.
    """
    port = validate_integer("port", port, 0, _MAX_PORT)
    import_tensorflow()
    from rewardsim_tf.serving.server import Server

    return Server(Path(export).expanduser(), host=host, port=port, name=name)


@wrap_disk_errors()
def collect(
    env: str | EnvFactory,
    out: PathLike,
    *,
    steps: int = COLLECT_STEPS,
    episodes: int | None = None,
    seed: int = 0,
    digits: PathLike | None = None,
    settings: Overrides = None,
) -> tuple[int, int]:
    """Write a random policy's episodes as RLDS, and return the episode count and the step count.

    Args:
        env, digits, settings: as for `train`.
        out: a new directory for the dataset.
        steps: the step budget. The last episode is completed if the environment's episode limit
            is at most 1,000 steps, and is otherwise truncated at the budget.
        episodes: an exact episode count, which replaces `steps`.
        seed: seeds the episodes.
    """
    steps = validate_integer("steps", steps, 1)
    if episodes is not None:
        episodes = validate_integer("episodes", episodes, 1)
    layer = arguments.make_settings_layer(env, None, digits, seed=seed)
    resolved = load_settings(None, settings or {}, layer)
    lengths: list[int] = []

    def iterate_episodes(environment: Environment) -> Iterator[Episode]:
        is_budget_exact = not episodes and environment.max_steps > _MAX_COLLECT_OVERRUN_STEPS
        remaining_steps = steps
        for index in range(episodes) if episodes else itertools.count():
            max_steps = remaining_steps if is_budget_exact else None
            episode = environment.collect_episode(
                resolved.seed, RandomStream.TRAIN, index, max_steps=max_steps
            )
            lengths.append(len(episode))
            yield episode
            remaining_steps -= max(len(episode), 1)
            if not episodes and remaining_steps <= 0:
                return

    with Environment(resolved.env, None if isinstance(env, str) else env) as environment:
        import_tensorflow()
        from rewardsim_tf.datasets.rlds_writer import write_rlds

        directory, actions = Path(out).expanduser(), environment.actions
        with wrap_errors(f"Can't write the dataset {out}"):
            write_rlds(iterate_episodes(environment), directory, environment.name, actions)
    return len(lengths), sum(lengths)


@wrap_disk_errors()
def inspect(data: PathLike, *, settings: Overrides = None) -> dict[str, Any]:
    """Describe the dataset at `data`, read with `settings`. Problems are under `warnings`."""
    from rewardsim_tf.datasets.inspection import inspect_dataset

    return inspect_dataset(
        load_settings(None, settings or {}, arguments.make_settings_layer(None, data, None))
    )


@wrap_disk_errors()
def reproduce(
    experiment: str | None = None,
    *,
    recipe: str = "thesis",
    steps: int | None = None,
    games: int = 500,
    out: PathLike | None = None,
    digits: PathLike | None = None,
    settings: Overrides = None,
) -> dict[Path, DataFrame]:
    """Run one of the thesis's experiments, or all, and return each table by its CSV path.

    Args:
        experiment: a name from configs/experiments, or one of the thesis's figures, such as `3-13`.
        recipe: `thesis` or `default`.
        steps: the updates of every run. The default for the thesis recipe is 5,000.
        games: the number of evaluation episodes of every run.
        out: the output directory; by default `runs/reproduce-<recipe>`.
        digits: as for `train`.
        settings: overrides for every run.
    """
    games = validate_integer("games", games, 1, MAX_EPISODES)
    experiments = catalogue.find_experiments(experiment)
    budget = {"steps": catalogue.THESIS_STEPS} if recipe == "thesis" else {}
    layer = arguments.make_settings_layer(None, None, digits, recipe=recipe, steps=steps)
    load_settings(None, settings or {}, layer)
    import_tensorflow()
    from rewardsim_tf.experiments.sweep import Sweep

    directory = Path(out or f"runs/reproduce-{recipe}").expanduser()
    sweep = Sweep(directory, {**budget, **(settings or {}), **layer}, games)
    return {
        directory / f"{name}.csv": sweep.run(name, definition)
        for name, definition in experiments.items()
    }


def _import_encoder(settings: Settings) -> None:
    """Import the module of `model.encoder`, which registers its custom layers with Keras."""
    if settings.model.encoder and settings.model.encoder != PYTHON_OBJECT_PLACEHOLDER:
        import_tensorflow()
        import_object(settings.model.encoder)


def _has_training_ended(path: PathLike, kind: str | None) -> bool:
    """Return whether the run at `path` has finished or failed. Loading reports a failure."""
    if kind == "vlae":
        return VlaeRun(path).progress().is_finished(VlaeRun(path).settings())
    if kind == "rainbow":
        return RainbowRun(path).progress().is_finished(RainbowRun(path).settings())
    Run(path).record()
    progress = Run(path).progress()
    return progress.finished or bool(progress.failure)


def _load_signatures(path: Path) -> Servable:
    run = Run(path)
    run.record()
    progress = run.progress()
    if progress.failure:
        raise RewardSimError(f"{run.path} has no usable model. {progress.failure}")
    run.warn_if_unfinished(progress.step, progress.finished)
    import_tensorflow()
    from rewardsim_tf.saved_model.signatures import Signatures

    return Signatures(run)
