"""The loss terms. Each has one function here, and one weight of the same name in `loss.*`."""

from collections.abc import Callable
from typing import Any

from rewardsim_tf.models.losses import auxiliary, dynamics, representation, value
from rewardsim_tf.models.unroll import UnrollOutput

LOSS_FUNCTIONS: dict[str, Callable[[UnrollOutput], Any]] = {
    "goal": dynamics.compute_goal_loss,
    "consistency": dynamics.compute_consistency_loss,
    "outcome": dynamics.compute_outcome_loss,
    "reward": dynamics.compute_reward_loss,
    "value": value.compute_value_loss,
    "behavior": value.compute_behavior_loss,
    "contrast": representation.compute_infonce_loss,
    "readout": representation.compute_readout_loss,
    "separation": representation.compute_separation_loss,
    "spread": representation.compute_orthogonality_loss,
    "boost": auxiliary.compute_boost_loss,
    "features": auxiliary.compute_feature_loss,
    "validity": auxiliary.compute_discriminator_loss,
    "action": auxiliary.compute_inverse_dynamics_loss,
    "reconstruction": auxiliary.compute_reconstruction_loss,
}
"""By name, a function that returns the unweighted scalar, or None if the task has no such term."""
