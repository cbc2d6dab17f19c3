"""The model of a format-1 checkpoint, and its conversion to the parts of a `LatentSimulator`."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import layers, ops

from rewardsim_tf.models.functional import VALUE_SCALE

type Tensor = Any

# In the order in which format 1 assigned them, which determines their paths in the weights file.
_PART_NAMES = ("encoder", "transition", "goaler", "valuer", "memory", "auxiliary")
_AUXILIARY_NAMES = {
    "validator": "discriminator",
    "actor": "inverse_dynamics",
    "redrawn": "decoder_target",
}
# Below 1, so that one update of Adam moves an advantage by less than the cost of one step.
_ADVANTAGE_GAIN = 0.25


@keras.saving.register_keras_serializable("rewardsim_tf", name="SimulatorModel")
class Format1Model(keras.Model):
    """The graphs and the weights of a format-1 checkpoint. Calling it encodes observations.

    Args:
        config: the stored config, with each part as a serialized functional model.

    Attributes:
        transition: from a latent `[B, D]` and `action * num_outcomes + outcome` `[B]` to `[B, S]`.
        goaler: from a latent to the logits `goal` and, optionally, `failure` `[B, 1]`, `allowed`
            `[B, A]` and `chance` `[B, A * K]`.
        valuer: None, or from a latent to `value` `[B]` and `rewards` `[B, A]` (symlog, scaled).
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        # Autocast would round float64 observations before they are standardized.
        super().__init__(autocast=False)
        for name in _PART_NAMES:
            setattr(self, name, keras.saving.deserialize_keras_object(config[name]))
        self._other_config = {key: config[key] for key in config if key not in _PART_NAMES}
        self.observation_size, self.num_actions = config["core"], config["num_actions"]
        self.num_outcomes = config["outcomes"]
        # Unused, but Keras loads a model only if it has as many variables as the file.
        for name in ("everything", "denoises"):
            self.add_weight((), "zeros", trainable=False, name=name)
        self.built = True

    def call(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Return the latents `[B, D]` of leaves `[B, ...]` by name."""
        return self.encoder([observation[name] for name in self._other_config["leaves"]])

    def get_config(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _PART_NAMES}
        return keras.saving.serialize_keras_object(parts | self._other_config)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Format1Model:
        return cls(config)


def convert_parts(model: Format1Model, *, for_training: bool) -> dict[str, keras.Model | None]:
    """Return, by name, the parts for `assemble_simulator`, with the same predictions as `model`.

    No two parts share a weight, because a reloaded checkpoint would no longer share it.

    Args:
        for_training: whether to remove the goaler's `failure` output. No loss trains it, so it
            would drift as the layers below it change.
    """
    names = ("goal", "allowed") if for_training else ("goal", "allowed", "failure")
    goaler = model.goaler
    outputs = {name: goaler.output[name] for name in names if name in goaler.output}
    return {
        "encoder": model.encoder,
        "transition": _build_transition(model),
        "goaler": _copy_subgraph(goaler, outputs, "goaler"),
        "memory": model.memory,
        "critic": None if model.valuer is None else _build_critic(model),
    }


def convert_auxiliary_heads(model: Format1Model) -> dict[str, keras.Model]:
    """Return the auxiliary heads of `model`, by the names that `build_auxiliary_heads` uses."""
    return {
        _AUXILIARY_NAMES.get(name, name.replace("featurer_", "feature_")): head
        for name, head in model.auxiliary.items()
    }


def _copy_subgraph(part: keras.Model, outputs: Any, name: str) -> keras.Model:
    """Return a model, with its own weights, from the inputs of `part` to its tensors `outputs`."""
    subgraph = keras.Model(part.input, outputs, name=name)
    copy = keras.Model.from_config(subgraph.get_config())
    copy.set_weights(subgraph.get_weights())
    return copy


def _build_transition(model: Format1Model) -> keras.Model:
    """Return the interface of `build_transition`. Format 1 read all but `state` from heads."""
    count, goaler = model.num_outcomes, model.goaler
    latent, action = keras.Input(model.encoder.output_shape[1:]), keras.Input((), dtype="int32")

    def select_action(head: keras.Model, output: str, size: int) -> Tensor:
        values = _copy_subgraph(head, head.output[output], f"{output}_head")(latent)
        one_hot = ops.expand_dims(ops.one_hot(action, model.num_actions), 2)
        return ops.sum(ops.reshape(values, (-1, model.num_actions, size)) * one_hot, axis=1)

    # One row for each outcome: `[B * K, ...]`.
    branch = ops.reshape(ops.stack([action * count + index for index in range(count)], 1), (-1,))
    state = model.transition([ops.repeat(latent, count, axis=0), branch])
    stored_reward = 0.0 if model.valuer is None else select_action(model.valuer, "rewards", 1)
    # The stored reward depends on neither the outcome nor the goal. Training can add both.
    reward, goal_reward = (
        ops.reshape(layers.Dense(1, kernel_initializer="zeros")(state), (-1, count)) + stored_reward
        for _ in range(2)
    )
    outputs = {
        "state": ops.reshape(state, (-1, count, state.shape[1])),
        "logit": select_action(goaler, "chance", count) if count > 1 else ops.zeros_like(reward),
        "reward": reward,
        "goal_reward": goal_reward,
    }
    if "failure" in goaler.output:
        next_latent = state
        if model.memory is not None:
            memory = _copy_subgraph(model.memory, model.memory.output, "memory")([latent, action])
            next_latent = ops.concatenate([ops.repeat(memory, count, axis=0), state], axis=1)
        failure = _copy_subgraph(goaler, goaler.output["failure"], "failure_head")(next_latent)
        outputs["failure"] = ops.reshape(failure, (-1, count))
    return keras.Model([latent, action], outputs, name="transition")


def _build_critic(model: Format1Model) -> keras.Model:
    """Return the interface of `build_critic`: one head, whose advantages start at zero."""
    valuer, latent = model.valuer, keras.Input(model.encoder.output_shape[1:])
    outputs = [valuer.output["value"], valuer.get_layer("value").input]
    value, hidden = _copy_subgraph(valuer, outputs, "value_head")(latent)
    scaled = ops.expand_dims(value, 1) / VALUE_SCALE
    # Not centred: this symlog has no gradient at 0, which is the value of an untrained head.
    advantages = layers.Dense(model.num_actions, kernel_initializer="zeros")(hidden)
    q_values = ops.sign(scaled) * ops.log1p(ops.abs(scaled)) + advantages * _ADVANTAGE_GAIN
    return keras.Model(latent, ops.expand_dims(q_values, 1), name="critic")
