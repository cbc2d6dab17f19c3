"""Learn a latent simulator from a sparse goal signal, plan in it, and serve it.

Importing this registers the games with Gymnasium. TensorFlow is imported only when it is needed.
"""

from rewardsim_tf import rainbow, vlae
from rewardsim_tf.api import collect, evaluate, export, inspect, load, reproduce, serve, train
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.runtime.simulator import Plan, Simulator

__all__ = [
    "Plan",
    "RewardSimError",
    "Simulator",
    "collect",
    "evaluate",
    "export",
    "inspect",
    "load",
    "rainbow",
    "reproduce",
    "serve",
    "train",
    "vlae",
]
