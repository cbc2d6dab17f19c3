"""Adam as one fused kernel for each variable, where Keras's own runs about ten kernels."""

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("rewardsim_tf")
class FusedAdam(keras.optimizers.Adam):
    """The same update as `keras.optimizers.Adam`, without `amsgrad`, `clipnorm` or `clipvalue`.

    It takes gradients that are already summed over replicas.
    """

    def _all_reduce_sum_gradients(self, grads_and_vars: Any) -> Any:
        return grads_and_vars

    def _clip_gradients(self, gradients: Any) -> Any:
        # TensorFlow's norm makes no squared copy of each gradient.
        max_norm = self.global_clipnorm
        return tf.clip_by_global_norm(gradients, max_norm)[0] if max_norm else gradients

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        """Update `variable` and its moments from `gradient`, which has the same shape."""
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].handle,
            v=self._velocities[index].handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )
