"""Batches as a tf.data stream. Batch n depends only on the seed, n and the replay buffer."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from rewardsim_tf.data.batch import Batch

_BYTES_PER_CALL, _MAX_BATCHES_PER_CALL = 2_000_000, 25


class BatchPipeline:
    """Turns a function from an index to a batch into datasets, with one trace for all of them.

    Args:
        sample_batch: returns NumPy arrays of one fixed structure.
    """

    def __init__(self, sample_batch: Callable[[int], Batch]) -> None:
        template = sample_batch(0)
        arrays = [np.asarray(array) for array in tf.nest.flatten(template)]
        # A call into Python costs more than sampling a small batch, so one call samples several.
        group_size = _BYTES_PER_CALL // sum(array.nbytes for array in arrays)
        group_size = min(max(group_size, 1), _MAX_BATCHES_PER_CALL)

        def sample_group(indices: np.ndarray) -> list[np.ndarray]:
            batches = [tf.nest.flatten(sample_batch(int(index))) for index in indices]
            return [np.stack(field) for field in zip(*batches, strict=True)]

        @tf.autograph.experimental.do_not_convert
        def load_group(indices: tf.Tensor) -> Batch:
            tensors = tf.numpy_function(sample_group, [indices], [array.dtype for array in arrays])
            for tensor, array in zip(tensors, arrays, strict=True):
                tensor.set_shape([None, *array.shape])
            return tf.nest.pack_sequence_as(template, tensors)

        def build_dataset(start: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
            groups = tf.data.Dataset.range(start, stop).batch(group_size).map(load_group)
            return groups.prefetch(1).unbatch()

        self._build_dataset = tf.function(build_dataset, autograph=False)

    def make_dataset(self, indices: range) -> tf.data.Dataset:
        """Return the batches at `indices`."""
        options = tf.data.Options()
        # There is nothing to tune or to optimize, and both take time from training.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        start, stop = (tf.constant(index, tf.int64) for index in (indices.start, indices.stop))
        return self._build_dataset(start, stop).with_options(options)
