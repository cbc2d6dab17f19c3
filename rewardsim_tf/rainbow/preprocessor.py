"""The frozen model that maps observations to a frame and its embedding."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras

from rewardsim_tf import vlae
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.envs import atari
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.models.loading import load_model
from rewardsim_tf.models.resizing import Shrink
from rewardsim_tf.rainbow.config import RainbowSettings
from rewardsim_tf.runs.directory import get_run_kind
from rewardsim_tf.runs.simulator_run import Run

Tensor = Any
Embedder = Callable[[Mapping[str, Tensor]], Tensor]
"""Maps `[B, stack_size, ...]` per leaf, by name, to an embedding `[B, E]`."""

_ATARI_IMAGE_SIZE = 84


def build_preprocessor(env: Environment, settings: RainbowSettings) -> keras.Model:
    """Return the preprocessor for `env`, which training, evaluation and exports all use.

    Its inputs are `[B, stack_size, ...]` per leaf in name order, oldest observation first.
    `stack_size` is the `stack` of a VLAE embedding, and otherwise 1. Its outputs are the latest
    `[B, ...]` per leaf, and then `[B, E]` if `settings.embedding` is set.
    """
    stack_size, embedder = 1, None
    if settings.embedding:
        stack_size, embedder = _load_embedder(Path(settings.embedding), env, settings)
    inputs = {
        name: keras.Input((stack_size, *(space.shape or ())), dtype=str(space.dtype))
        for name, space in sorted(env.spaces.leaves.items())
    }
    outputs = [stack[:, -1] for stack in inputs.values()]
    if atari.is_game(settings.env.id) and not settings.env.wrappers:
        outputs = [Shrink(_ATARI_IMAGE_SIZE, grey=True)(outputs[0])]
    if embedder:
        outputs.append(embedder(inputs))
    return keras.Model(list(inputs.values()), outputs, name="preprocessor")


def _load_embedder(path: Path, env: Environment, settings: RainbowSettings) -> tuple[int, Embedder]:
    kind = get_run_kind(path)
    if kind == "vlae":
        signatures = vlae.load_signatures(path)
        leaf_name, model = signatures.build_embedder(env.spaces, settings.env.id, settings.seed)
        return model.input_shape[1], lambda stacks: model(stacks[leaf_name])
    if kind != "simulator":
        raise RewardSimError(
            f"embedding must be the run directory of `vlae train` or of `train`, got {path}."
        )
    expected = {leaf.name: (leaf.dtype, leaf.shape) for leaf in Run(path).record().task.spec.leaves}
    actual = {name: (str(space.dtype), space.shape) for name, space in env.spaces.leaves.items()}
    if expected.items() - actual.items():
        raise RewardSimError(
            f"The embedding {path} expects {_format_leaves(expected)}, and {env.name} has "
            f"{_format_leaves(actual)}. Train it on this environment, with the same wrappers."
        )
    simulator = load_model(Run(path))

    def embed_observation(stacks: Mapping[str, Tensor]) -> Tensor:
        latent = simulator.encoder([stacks[name][:, -1] for name in expected])
        return latent[:, -simulator.observation_size :]

    return 1, embed_observation


def _format_leaves(leaves: dict[str, Any]) -> str:
    return ", ".join(f"{name} as {dtype} {shape}" for name, (dtype, shape) in leaves.items())
