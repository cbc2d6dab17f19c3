"""How a latent is laid out, and the flat layout: one vector, advanced by dense GRU cells."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import keras
from keras import layers, ops

from rewardsim_tf.models.layers.latent import RMSNormalization, concatenate_features
from rewardsim_tf.settings.simulator import ModelSettings

type Tensor = Any

# Outcomes start slightly apart. From equal ones, a split would take thousands of updates.
_RESIDUAL_DEVIATION = 0.02


def make_small_initializer() -> keras.Initializer:
    """Return an initializer for weights that start near zero, but not equal."""
    return keras.initializers.RandomNormal(stddev=0.01)


@dataclass(frozen=True)
class Layout(ABC):
    """A latent is a memory of earlier steps, followed by the state of the transition's GRU.

    The state ends with the observation latent, which is the part that the encoder computes.
    The methods create layers, so call each once for each functional model.
    """

    settings: ModelSettings

    @property
    @abstractmethod
    def observation_size(self) -> int:
        """The size of the observation latent."""

    @property
    def state_size(self) -> int:
        return self.observation_size

    @property
    def memory_size(self) -> int:
        return self.settings.latent // 2 if self.settings.memory else 0

    @property
    def latent_size(self) -> int:
        return self.memory_size + self.state_size

    @property
    def num_outcomes(self) -> int:
        return self.settings.outcomes or 1

    @abstractmethod
    def extract_features(self, observation_latent: Tensor) -> Tensor:
        """Return what a dense layer reads of an observation latent `[B, C]`."""

    @abstractmethod
    def predict_states(
        self, state: Tensor, action: Tensor, memory: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the next states `[B, K, S]`, and hidden features `[B, H]` of the transition.

        Args:
            state: `[B, S]`.
            action: `[B, A]`, the encoded action.
            memory: the memory `[B, M]`, or an empty list.
        """

    def split_latent(self, latent: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the memory, as a list that is empty if there is none, and the state."""
        if not self.memory_size:
            return [], latent
        memory, state = ops.split(latent, [self.memory_size], axis=1)
        return [memory], state

    def get_head_input(self, latent: Tensor) -> Tensor:
        """Return the features that a head reads of a latent `[B, D]`."""
        memory, state = self.split_latent(latent)
        if self.state_size > self.observation_size:
            state = state[:, -self.observation_size :]
        features = self.extract_features(state)
        is_unchanged = features is state and self.state_size == self.observation_size
        return latent if is_unchanged else concatenate_features([*memory, features])

    def pad_latent(self, observation_latent: Tensor) -> Tensor:
        """Return a whole latent, in which the memory and any lower GRU layers are zero."""
        padding = self.latent_size - self.observation_size
        if not padding:
            return observation_latent
        return ops.pad(observation_latent, [[0, 0], [padding, 0]])

    def bound_latent(self, values: Tensor, *, is_encoded: bool = False) -> Tensor:
        """Apply `model.bound`. In the cube, only an outcome's residual can need clipping."""
        if self.settings.bound == "sphere":
            return RMSNormalization()(values)
        if self.settings.bound == "cube":
            return ops.tanh(values) if is_encoded else ops.clip(values, -1, 1)
        return values


class FlatLayout(Layout):
    """The state is the concatenated states of the GRU cells, with the top cell's last."""

    @property
    def observation_size(self) -> int:
        return self.settings.latent

    @property
    def state_size(self) -> int:
        return self.settings.gru_layers * self.observation_size

    def extract_features(self, observation_latent: Tensor) -> Tensor:
        return observation_latent

    def predict_states(
        self, state: Tensor, action: Tensor, memory: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        size, num_layers = self.observation_size, self.settings.gru_layers
        if self.settings.mixer:
            # The action gets the latent's norm, so that it is not lost among its many elements.
            inputs = concatenate_features([state, action * size**0.5, *memory])
            # ReLU's flat side removes small errors, which a smooth activation passes on as drift.
            hidden = layers.Dense(self.settings.mixer, activation="relu")(inputs)
        else:
            hidden = concatenate_features([action, *memory])
        output, lower_states = hidden, []
        for index, cell_state in enumerate(
            ops.split(state, num_layers, axis=-1) if num_layers > 1 else [state]
        ):
            if index:
                output = self.bound_latent(output)
                lower_states.append(layers.RepeatVector(self.num_outcomes)(output))
            # The cell, not the GRU layer, which traces cuDNN ops that a CPU server cannot run.
            output, _ = layers.GRUCell(size)(output, [cell_state])
        hidden = hidden if self.settings.mixer else output
        outcomes = ops.expand_dims(output, 1)
        if self.num_outcomes > 1:
            residuals = layers.Dense(
                self.num_outcomes * size,
                kernel_initializer=keras.initializers.RandomNormal(stddev=_RESIDUAL_DEVIATION),
            )(hidden)
            outcomes = outcomes + ops.reshape(residuals, (-1, self.num_outcomes, size))
        return concatenate_features([*lower_states, self.bound_latent(outcomes)]), hidden
