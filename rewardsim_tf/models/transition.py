"""The transition and the memory: what a latent becomes when an action is taken."""

import keras
from keras import layers, ops

from rewardsim_tf.models.layers.latent import RMSNormalization, concatenate_features
from rewardsim_tf.models.layout import Layout

_INITIAL_UPDATE_GATE_LOGIT = -3.0
_INITIAL_FAILURE_LOGIT = -4.0


def build_transition(num_actions: int, layout: Layout) -> keras.Model:
    """Return a functional model from a latent `[B, D]` and an action index `[B]` to K outcomes.

    Its outputs are `state` `[B, K, S]`, and `logit`, `reward`, `goal_reward` and `failure`, each
    `[B, K]`, as `models.simulator.Outcomes` describes them. `model.failure=false` omits the last.
    """
    latent, action = keras.Input((layout.latent_size,)), keras.Input((), dtype="int32")
    memory, state = layout.split_latent(latent)
    next_states, hidden = layout.predict_states(state, ops.one_hot(action, num_actions), memory)
    # Outcomes must not start equal, or those that differ only in reward could never separate.
    outputs = layers.Dense(
        4 * layout.num_outcomes, kernel_initializer=keras.initializers.RandomNormal(stddev=0.003)
    )(hidden)
    logit, reward, goal_reward, failure = ops.split(outputs, 4, axis=1)
    outcomes = {"state": next_states, "logit": logit, "reward": reward, "goal_reward": goal_reward}
    if layout.settings.failure:
        outcomes["failure"] = failure + _INITIAL_FAILURE_LOGIT
    return keras.Model([latent, action], outcomes, name="transition")


def build_memory(num_actions: int, layout: Layout) -> keras.Model:
    """Return a functional model from a latent `[B, D]` and an action index `[B]` to a memory.

    It never sees the next observation, so it is the same for a real step and a simulated one.
    """
    latent, action = keras.Input((layout.latent_size,)), keras.Input((), dtype="int32")
    size, settings = layout.memory_size, layout.settings
    memory, state = layout.split_latent(latent)
    state = state * min(settings.latent / layout.state_size, 1) ** 0.5
    encoded_action = ops.one_hot(action, num_actions) * settings.latent**0.5
    hidden = layers.Dense(settings.latent, "relu")(concatenate_features([state, encoded_action]))
    cell = layers.GRUCell(size)
    next_memory, _ = cell(hidden, memory)
    # It starts by holding the last step alone, and so means the same for any context length.
    cell.bias.assign([[_INITIAL_UPDATE_GATE_LOGIT] * size + [0.0] * 2 * size, [0.0] * 3 * size])
    return keras.Model([latent, action], RMSNormalization()(next_memory), name="memory")
