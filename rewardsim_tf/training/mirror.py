"""A copy of the model on every replica of a cluster.

The model itself stays undistributed, so that a worker can validate it, collect with it and save it
without the other workers.
"""

from typing import Any

import keras
import tensorflow as tf

from rewardsim_tf.data.batch import Batch
from rewardsim_tf.models.replicas import all_gather, all_reduce_sum
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.training.cluster import Cluster

type Tensor = Any


def list_variables(model: LatentSimulator) -> list[keras.Variable]:
    """Return the weights of the compiled `model`, and then the variables of its optimizer."""
    return [*model.weights, *model.optimizer.variables]


class Mirror:
    """Every worker of `cluster` must create one at the same time, of the same compiled `model`."""

    def __init__(self, cluster: Cluster, model: LatentSimulator) -> None:
        self._cluster, config = cluster, keras.saving.serialize_keras_object(model)
        with cluster.wrap_collective_errors(), cluster.strategy.scope():
            self._copy = keras.saving.deserialize_keras_object(config, safe_mode=True)
        self._pairs = list(zip(list_variables(model), list_variables(self._copy), strict=True))
        self._update = tf.function(self._update_replicas, autograph=False)

    def copy_from_model(self) -> None:
        """Assign the model's variables to this worker's replicas."""
        for variable, mirrored in self._pairs:
            mirrored.assign(variable)

    def copy_to_model(self) -> None:
        """Assign the replicas' variables to the model."""
        for variable, mirrored in self._pairs:
            variable.assign(mirrored.numpy())

    def apply_update(self, batches: tf.data.Iterator) -> dict[str, Tensor]:
        """Update the replicas, each on one of `batches`, and return the global batch's losses."""
        with self._cluster.wrap_collective_errors():
            return self._update(batches)

    def _update_replicas(self, batches: tf.data.Iterator) -> dict[str, Tensor]:
        strategy, count = self._cluster.strategy, self._cluster.num_local_replicas
        # Distributed here, because a distributed dataset would lose the static shapes.
        local_batches = [next(batches) for _ in range(count)]
        per_replica = strategy.experimental_distribute_values_from_function(
            lambda context: local_batches[context.replica_id_in_sync_group % count]
        )
        self._copy.optimizer.learning_rate = local_batches[0].schedule.learning_rate
        losses = strategy.run(self._update_replica, (per_replica,))
        return strategy.experimental_local_results(losses)[0]

    def _update_replica(self, batch: Batch) -> dict[str, Tensor]:
        # Each worker's bounds cover only the rewards in its own buffer.
        lower_bounds, upper_bounds = tf.unstack(all_gather(batch.value_bounds[None]), 2, axis=1)
        bounds = tf.stack([tf.reduce_min(lower_bounds), tf.reduce_max(upper_bounds)])
        losses = self._copy.train_step(batch._replace(value_bounds=bounds))
        totals = all_reduce_sum(tf.stack(list(losses.values())))
        return dict(zip(losses, tf.unstack(totals, len(losses)), strict=True))
