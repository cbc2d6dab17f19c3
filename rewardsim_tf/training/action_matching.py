"""Matching the actions of the model that `init` names to those of the new episodes."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import Actions, Spec, format_choices
from rewardsim_tf.models.simulator import LatentSimulator

_HINT = (
    "Give the environment an `action_names` attribute with the model's names, or train the first "
    "run with --env beside --data."
)


def match_actions(model: Actions, source: Actions, *, is_ordered: bool = True) -> list[int]:
    """Return, for each action of `source`, its index in `model`: by name, or else by position.

    Args:
        is_ordered: whether the order of `model` is meaningful. A dataset's names are just sorted.
    """
    if model.size != source.size:
        raise RewardSimError(
            f"The model has {model.size} actions ({format_choices(model.names)}), but the episodes "
            f"have {source.size} ({format_choices(source.names)}). Use the same action space, or "
            "start a new run without --init."
        )
    indices, positions = model.get_indices(np.array(source.names)).tolist(), list(range(model.size))
    if sorted(indices) == positions:
        return indices
    is_numbered = model.names == tuple(map(str, model.values))
    has_conflict = any(index not in (-1, position) for position, index in enumerate(indices))
    if model.names != source.names and (has_conflict or not (is_ordered or is_numbered)):
        raise RewardSimError(
            f"The model's actions ({format_choices(model.names)}) do not match those of the "
            f"episodes ({format_choices(source.names)}). {_HINT}"
        )
    return positions


def renumber_spec(model_spec: Spec, source: Actions) -> Spec:
    """Return `model_spec` with the names and numbers of `source`, which its plans will use."""
    model = model_spec.actions
    indices = match_actions(model, source)
    untried = tuple(position for position, index in enumerate(indices) if index in model.untried)
    actions = source.model_copy(update={"masked": model.masked, "untried": untried})
    return model_spec.model_copy(update={"actions": actions})


def permute_actions(model: LatentSimulator, indices: Sequence[int]) -> dict[str, Any]:
    """Return, by name, parts whose action `a` is the action `indices[a]` of `model`."""
    order = np.array(indices, np.int32)

    def permute_input(part: keras.Model) -> keras.Model:
        latent, action = keras.Input((model.latent_size,)), keras.Input((), dtype="int32")
        outputs = part([latent, ops.take(order, action, axis=0)])
        return keras.Model([latent, action], outputs, name=part.name)

    def permute_output(part: keras.Model, key: str | None = None) -> keras.Model:
        outputs = part(latent := keras.Input((model.latent_size,)))
        permuted = ops.take(outputs[key] if key else outputs, order, axis=-1)
        return keras.Model(latent, outputs | {key: permuted} if key else permuted, name=part.name)

    has_mask = "allowed" in model.goaler.output
    return {
        "encoder": model.encoder,
        "transition": permute_input(model.transition),
        "goaler": permute_output(model.goaler, "allowed") if has_mask else model.goaler,
        "memory": None if model.memory is None else permute_input(model.memory),
        "critic": None if model.critic is None else permute_output(model.critic),
    }
