"""The Keras layers that stock Keras does not have. Importing this registers them."""

from rewardsim_tf.models.layers import format1, latent, preprocessing

__all__ = ["format1", "latent", "preprocessing"]
