"""Converting, in the graph, between the user's actions and the model's action indices."""

from typing import Any

import tensorflow as tf

from rewardsim_tf.core.spec import Actions, format_choices

type Tensor = Any


def convert_to_indices(values: Tensor, actions: Actions) -> Tensor:
    """Return the index of each of `values` `[...]`, which lie within the range of `actions`."""
    if not actions.codes:
        return values - actions.start
    is_equal = values[..., None] == tf.constant(actions.codes)
    is_valid = tf.reduce_all(tf.reduce_any(is_equal, axis=-1))
    message = f"action must be one of {format_choices(actions.codes)}"
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_valid, data=[message])]):
        return tf.argmax(tf.cast(is_equal, tf.int32), axis=-1, output_type=tf.int32)


def convert_to_values(indices: Tensor, actions: Actions) -> Tensor:
    """Return the user's action for each of `indices` `[...]`. Padding is the minimum less 1."""
    if not actions.codes:
        return indices + actions.start
    return tf.gather([actions.codes[0] - 1, *actions.codes], indices + 1)
