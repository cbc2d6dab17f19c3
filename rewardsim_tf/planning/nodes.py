"""The nodes of one level of a tree search, for a batch of queries."""

from typing import Any, NamedTuple

import tensorflow as tf

type Tensor = Any


class Paths(NamedTuple):
    """W action sequences for each of B rows. Fields are `[B, W]` unless stated.

    Attributes:
        actions: `[B, W, horizon]`, padded with -1.
        success: the probability that the goal was reached along the path.
        probability: the same as the model states it, before any rounding up of a likely goal.
        survival: the probability that the episode has not terminated.
        expected_return: the expected sum of the rewards so far.
        discounted_return: the same for the objective's scaled rewards, discounted.
        value_estimate: `discounted_return` plus the value of the rest. Without a goal, its mean
            over all depths, so that a plan does not depend on the least accurate step alone.
        estimate_sum: the sum of that value at each earlier depth, before averaging.
        valid_mask: false for padding.
    """

    actions: Tensor
    success: Tensor
    probability: Tensor
    survival: Tensor
    expected_return: Tensor
    discounted_return: Tensor
    value_estimate: Tensor
    estimate_sum: Tensor
    valid_mask: Tensor


class Nodes(NamedTuple):
    """Paths, each with the P states that it may be in if the episode has not terminated.

    Attributes:
        particles: `[B, W, P, D]`.
        weights: `[B, W, P]`, which sum to 1.
        action_mask: `[B, W, A]`, over all the particles.
    """

    paths: Paths
    particles: Tensor
    weights: Tensor
    action_mask: Tensor

    @property
    def latent(self) -> Tensor:
        """The mean of the particles, `[B, W, D]`."""
        if self.weights.shape[2] == 1:
            return self.particles[:, :, 0]
        return tf.einsum("bwp,bwpd->bwd", self.weights, self.particles)

    def apply_mask(self, mask: Tensor) -> Nodes:
        """Return these nodes, with those where `mask` `[B, W]` is false turned into padding."""
        return self._replace(paths=self.paths._replace(valid_mask=self.paths.valid_mask & mask))


def gather_nodes(tensors: Any, index: Tensor) -> Any:
    """Gather along W, with `index` `[B, ...]`, from each of some nested tensors."""
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, index, batch_dims=1), tensors)


def concatenate_nodes(*tensors: Any) -> Any:
    """Concatenate nested tensors of one structure along W."""
    return tf.nest.map_structure(lambda *parts: tf.concat(parts, 1), *tensors)
