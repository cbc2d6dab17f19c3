"""The heads that not every task has: the readout, the logging policy, and the optional losses."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

from rewardsim_tf.core.features import Feature
from rewardsim_tf.core.grid_shape import GridShape
from rewardsim_tf.core.spec import Arrays, Leaf, Spec
from rewardsim_tf.core.task import Task
from rewardsim_tf.models.grid_layout import GridLayout
from rewardsim_tf.models.layers.latent import concatenate_features
from rewardsim_tf.models.layers.preprocessing import preprocess_leaf, to_channels_last
from rewardsim_tf.settings.simulator import ModelSettings, Settings

type Tensor = Any

_HIDDEN_SIZE, _CELL_HIDDEN_SIZE = 256, 16
_MAX_RECONSTRUCTED_SIDE = 96
_FLAT_LATENT_SIZE = 64


def build_auxiliary_heads(
    task: Task,
    settings: Settings,
    sample: Sequence[Arrays],
    *,
    latent_size: int,
    observation_size: int,
) -> dict[str, keras.Model]:
    """Return the functional models that the loss weights require, by name.

    `readout` predicts what `readout_target` computes from vectors and categories, and
    `decoder` what `decoder_target` computes from all leaves. `feature_<n>` predicts feature n.
    `discriminator` takes a predicted observation latent and an encoded one, and `inverse_dynamics`
    those of two consecutive frames. `behavior` gives the logits of a dataset's logging policy.
    """
    loss, heads = settings.loss, {}
    for index, feature in enumerate(task.features):
        heads[f"feature_{index}"] = _build_feature_head(feature, latent_size)
    if loss.behavior and settings.data.path:
        latent = keras.Input((latent_size,))
        heads["behavior"] = keras.Model(latent, _apply_mlp([latent], task.spec.actions.size))
    if loss.validity:
        heads["discriminator"] = _build_pair_head(observation_size, 1)
    if loss.action:
        heads["inverse_dynamics"] = _build_pair_head(observation_size, task.spec.actions.size)
    if loss.readout:
        heads |= _build_readout(task.spec, sample, settings.model, latent_size, observation_size)
    if loss.reconstruction:
        heads["decoder_target"] = target = _build_decoder_target(task.spec, sample)
        latent = keras.Input((latent_size,))
        heads["decoder"] = keras.Model(latent, _apply_mlp([latent], target.output_shape[-1]))
    return heads


def _apply_mlp(latents: list[Tensor], output_size: int, *others: Tensor) -> Tensor:
    # A grid's many elements get the norm of a flat latent.
    scaled = [latent * min(_FLAT_LATENT_SIZE / latent.shape[-1], 1) ** 0.5 for latent in latents]
    hidden = layers.Dense(_HIDDEN_SIZE, activation="elu")(concatenate_features([*scaled, *others]))
    return layers.Dense(output_size)(hidden)


def _build_readout(
    spec: Spec,
    sample: Sequence[Arrays],
    settings: ModelSettings,
    latent_size: int,
    observation_size: int,
) -> dict[str, keras.Model]:
    """Both models give `[B, size]` for a vector leaf, and `[B, size, classes]` for categories.

    Images have no readout. A grid of categories has one if it is the grid of the latent.
    """
    inputs = [keras.Input(leaf.shape, dtype=leaf.dtype) for leaf in spec.leaves]
    latent = keras.Input((latent_size,))
    scaled = latent * min(_FLAT_LATENT_SIZE / observation_size, 1) ** 0.5
    hidden = layers.Dense(settings.head, activation="elu")(scaled)
    targets, outputs = [], []
    for leaf, values in zip(spec.leaves, inputs, strict=True):
        cells = _get_cells(leaf, latent, settings, observation_size) if leaf.is_spatial else None
        if leaf.is_spatial and cells is None:
            continue
        target = preprocess_leaf(leaf, values, sample, centred=True)
        if leaf.kind == "codes":
            num_classes = target.shape[-1] - 1
            target = target[..., :-1] if cells is None else to_channels_last(leaf, target[..., :-1])
            target = layers.Reshape((-1, num_classes))(target)
        size = math.prod(target.shape[1:])
        if cells is None:
            output = layers.Dense(size)(hidden)
        else:
            cell_hidden = layers.Dense(_CELL_HIDDEN_SIZE, activation="relu")(cells)
            output = layers.Dense(size // math.prod(leaf.sides))(cell_hidden)
        targets.append(target)
        outputs.append(ops.reshape(output, (-1, *target.shape[1:])))
    if not targets:
        return {}
    return {"readout_target": keras.Model(inputs, targets), "readout": keras.Model(latent, outputs)}


def _get_cells(
    leaf: Leaf, latent: Tensor, settings: ModelSettings, observation_size: int
) -> Tensor:
    """Return `[B * cells, C]` if the latent is a grid over the categories of `leaf`, else None."""
    if leaf.kind != "codes" or settings.layout != "grid":
        return None
    layout = GridLayout(
        settings, GridShape(leaf=leaf.name, rows=leaf.sides[0], columns=leaf.sides[1])
    )
    if layout.observation_size != observation_size:
        return None
    start = latent.shape[1] - observation_size
    cells = ops.split(latent, [start, latent.shape[1] - layout.global_size], axis=1)[1]
    return ops.reshape(cells, (-1, layout.num_channels))


def _build_feature_head(feature: Feature, latent_size: int) -> keras.Model:
    """A relative feature's head also takes the latent and the feature at the rollout's start."""
    latent, output_size = keras.Input((latent_size,)), feature.size * (feature.classes or 1)
    if not feature.relative:
        return keras.Model(latent, _apply_mlp([latent], output_size))
    start_latent, start_value = keras.Input((latent_size,)), keras.Input((feature.size,))
    encoded = start_value
    if feature.classes:
        encoded = layers.Flatten()(ops.one_hot(ops.cast(start_value, "int32"), feature.classes))
    output = _apply_mlp([latent, start_latent], output_size, encoded)
    inputs = [latent, start_latent, start_value]
    return keras.Model(inputs, output if feature.classes else start_value + output)


def _build_pair_head(observation_size: int, output_size: int) -> keras.Model:
    pair = [keras.Input((observation_size,)), keras.Input((observation_size,))]
    return keras.Model(pair, _apply_mlp([*pair, ops.square(pair[0] - pair[1])], output_size))


def _build_decoder_target(spec: Spec, sample: Sequence[Arrays]) -> keras.Model:
    """Scale and flatten an observation, shrinking a large image so that the decoder stays small."""
    inputs, flat_leaves = [keras.Input(leaf.shape, dtype=leaf.dtype) for leaf in spec.leaves], []
    for leaf, values in zip(spec.leaves, inputs, strict=True):
        values = preprocess_leaf(leaf, values, sample, centred=True)
        if leaf.kind == "image" and max(leaf.sides) > _MAX_RECONSTRUCTED_SIDE:
            pool_size = [-(-side // _MAX_RECONSTRUCTED_SIDE) for side in leaf.sides]
            values = layers.AveragePooling2D(pool_size)(to_channels_last(leaf, values))
        flat_leaves.append(layers.Flatten()(values))
    return keras.Model(inputs, concatenate_features(flat_leaves))
