"""The class names under which format-1 checkpoints store layers and their weights."""

import keras

from rewardsim_tf.models.layers.latent import PositionEmbedding, RMSNormalization
from rewardsim_tf.models.layers.preprocessing import MeanSubtraction


@keras.saving.register_keras_serializable("rewardsim_tf")
class FixedNorm(RMSNormalization):
    pass


@keras.saving.register_keras_serializable("rewardsim_tf")
class Places(PositionEmbedding):
    pass


@keras.saving.register_keras_serializable("rewardsim_tf")
class Centre(MeanSubtraction):
    pass
