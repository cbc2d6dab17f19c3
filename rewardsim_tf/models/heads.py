"""The heads that planning reads from a latent: the goaler and the Q heads."""

import keras
from keras import layers, ops

from rewardsim_tf.core.spec import Actions
from rewardsim_tf.models.layers.latent import RMSNormalization
from rewardsim_tf.models.layout import Layout

# Below 1, so that one update of Adam moves a value by less than the cost of one step.
_Q_OUTPUT_GAIN = 0.25


def build_goaler(actions: Actions, layout: Layout) -> keras.Model:
    """Return a functional model from a latent `[B, D]` to logits by name.

    They are `goal` `[B, 1]`, and `allowed` `[B, A]` if the episodes have action masks.
    """
    latent = keras.Input((layout.latent_size,))
    hidden = layers.Dense(layout.settings.head, activation="elu")(layout.get_head_input(latent))
    sizes = {"goal": 1, "allowed": actions.size * actions.masked}
    logits = {name: layers.Dense(size, name=name)(hidden) for name, size in sizes.items() if size}
    return keras.Model(latent, logits, name="goaler")


def build_critic(num_actions: int, layout: Layout) -> keras.Model:
    """Return a functional model from a latent `[B, D]` to Q-values `[B, heads, A]`.

    The values are in the encoding of `functional.VALUE_SCALE`. Each head is a dueling
    network with one output for each action, so evaluating all actions costs one pass.
    """
    latent, width = keras.Input((layout.latent_size,)), layout.settings.value
    features, heads = layout.get_head_input(latent), []
    for _ in range(layout.settings.q_heads):
        hidden = ops.relu(RMSNormalization()(layers.Dense(width)(features)))
        hidden = ops.relu(RMSNormalization()(layers.Dense(width)(hidden)))
        outputs = layers.Dense(1 + num_actions, kernel_initializer="zeros")(hidden)
        value, advantages = ops.split(outputs, [1], axis=1)
        heads.append(value + advantages - ops.mean(advantages, axis=1, keepdims=True))
    return keras.Model(latent, ops.stack(heads, axis=1) * _Q_OUTPUT_GAIN, name="critic")
