"""Presets, shipped as `rewardsim_tf.configs`."""
