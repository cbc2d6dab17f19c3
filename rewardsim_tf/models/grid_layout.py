"""A latent that is laid out like the observation, and advanced by a convolutional GRU."""

from dataclasses import dataclass
from typing import Any

from keras import layers, ops

from rewardsim_tf.core.grid_shape import GridShape
from rewardsim_tf.models.layers.latent import PositionEmbedding, concatenate_features
from rewardsim_tf.models.layout import Layout, make_small_initializer

type Tensor = Any

# Totals over all cells, as multiples of `model.latent` and `model.mixer`, and minimums for a cell.
_CHANNEL_FACTOR, _MIN_CHANNELS = 8, 4
_HIDDEN_FACTOR, _MIN_HIDDEN_SIZE = 24, 16
_ACTION_GAIN = 4.0
# Most cells do not change in a step, so the update gates start nearly closed.
_GATE_BIAS = -2.0


@dataclass(frozen=True)
class GridLayout(Layout):
    """The state is a vector for each cell, followed by a global vector.

    All cells share their layers, so a rule that is learned at one position holds at every other.
    """

    shape: GridShape

    @property
    def global_size(self) -> int:
        return max(self.settings.latent // 4, _MIN_CHANNELS)

    @property
    def num_channels(self) -> int:
        channels = _CHANNEL_FACTOR * self.settings.latent // self.shape.num_cells
        return max(min(channels, self.global_size), _MIN_CHANNELS)

    @property
    def hidden_size(self) -> int:
        num_cells = max(self.shape.num_cells, 2 * _HIDDEN_FACTOR)
        return max(_HIDDEN_FACTOR * self.settings.mixer // num_cells, _MIN_HIDDEN_SIZE)

    @property
    def observation_size(self) -> int:
        return self.shape.num_cells * self.num_channels + self.global_size

    @property
    def gain(self) -> float:
        """The factor that gives the state the norm of a flat latent."""
        return float((self.settings.latent / self.observation_size) ** 0.5)

    def join_state(self, cells: Tensor, global_vector: Tensor) -> Tensor:
        """Return `[B, S]` from `cells` `[B, rows, columns, C]` and `global_vector` `[B, G]`."""
        flat_cells = ops.reshape(cells, (-1, self.observation_size - self.global_size))
        return concatenate_features([flat_cells, global_vector])

    def extract_features(self, observation_latent: Tensor) -> Tensor:
        scaled = observation_latent * self.gain
        if self.shape.is_small:
            return scaled
        cell_features = layers.Dense(self.hidden_size // 2)(self._split_state(scaled)[0])
        return concatenate_features([scaled, ops.max(cell_features, axis=(1, 2))])

    def predict_states(
        self, state: Tensor, action: Tensor, memory: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        state = state * self.gain
        cells, global_vector = self._split_state(state)
        # In a small grid every cell sees all others, so a piece may jump or wrap around.
        context = concatenate_features(
            [state if self.shape.is_small else global_vector, action * _ACTION_GAIN, *memory]
        )
        local = layers.Conv2D(self.hidden_size, 3, padding="same", use_bias=False)(cells)
        broadcast = layers.Dense(self.hidden_size)(context)
        cell_hidden = ops.relu(
            PositionEmbedding()(local) + ops.reshape(broadcast, (-1, 1, 1, self.hidden_size))
        )
        pooled = ops.mean(cell_hidden, axis=(1, 2)) * self.shape.num_cells**0.5
        hidden = layers.Dense(self.settings.latent, "relu")(concatenate_features([context, pooled]))

        def project(**options: Any) -> Tensor:
            return self.join_state(
                layers.Conv2D(self.num_channels, 1, **options)(cell_hidden),
                layers.Dense(self.global_size, **options)(hidden),
            )

        gate, candidate = ops.sigmoid(project() + _GATE_BIAS), project()
        if self.settings.bound == "cube":
            candidate = ops.tanh(candidate) * self.gain
        next_state = state + gate * (candidate - state)
        residuals = (
            project(kernel_initializer=make_small_initializer()) * self.gain
            for _ in range(self.num_outcomes - 1)
        )
        outcomes = ops.stack([next_state, *(next_state + residual for residual in residuals)], 1)
        is_sphere = self.settings.bound == "sphere"
        return self.bound_latent(outcomes if is_sphere else outcomes / self.gain), hidden

    def _split_state(self, state: Tensor) -> tuple[Tensor, Tensor]:
        cells, global_vector = ops.split(state, [self.observation_size - self.global_size], axis=1)
        shape = (-1, self.shape.rows, self.shape.columns, self.num_channels)
        return ops.reshape(cells, shape), global_vector
