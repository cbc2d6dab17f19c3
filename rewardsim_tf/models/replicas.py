"""Collective ops that make the batches of all replicas count as one. With one replica, no-ops."""

from typing import Any

import tensorflow as tf

type Tensor = Any


def get_replica_count() -> int:
    return tf.distribute.get_replica_context().num_replicas_in_sync


def get_replica_id() -> Tensor:
    context = tf.distribute.get_replica_context()
    return context.replica_id_in_sync_group if get_replica_count() > 1 else 0


def all_reduce_sum(values: Any) -> Any:
    """Return the sum over replicas of a tensor, or of each tensor in a list."""
    context = tf.distribute.get_replica_context()
    return context.all_reduce("SUM", values) if get_replica_count() > 1 else values


def all_gather(rows: Tensor) -> Tensor:
    """Return the rows of every replica, in order. Gradients flow back to each row's replica."""
    if get_replica_count() == 1:
        return rows
    # Copied, because a gather needs a tensor with a device, and a batch's tensors have none.
    return tf.distribute.get_replica_context().all_gather(tf.identity(rows), axis=0)
