"""Which nodes of a level are expanded. That is all that distinguishes the tree searches."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from rewardsim_tf.planning.nodes import Nodes, concatenate_nodes, gather_nodes
from rewardsim_tf.planning.particles import compute_cosine_distances
from rewardsim_tf.planning.protocol import MASKED_SCORE, TOLERANCE

type Tensor = Any

# Comparing with every earlier level would make the cost quadratic in the depth.
_NUM_VISITED_LEVELS = 8
# Comparing all pairs of a level's nodes would make it quadratic in the number of actions.
_CANDIDATES_PER_NODE, _MIN_CANDIDATES = 10, 1024


class VisitedSet(NamedTuple):
    """The nodes of recent levels.

    Attributes:
        latent: `[B, S, D]`.
        success_estimate: `[B, S]`, the probability of the goal so far, plus half of the rest.
        expected_return, depth: `[B, S]`.
    """

    latent: Tensor
    success_estimate: Tensor
    expected_return: Tensor
    depth: Tensor

    @staticmethod
    def from_nodes(nodes: Nodes, depth: Tensor) -> VisitedSet:
        paths = nodes.paths
        estimate = tf.where(paths.valid_mask, paths.success + paths.survival / 2, MASKED_SCORE)
        depths = tf.fill(tf.shape(estimate), depth)
        return VisitedSet(nodes.latent, estimate, paths.expected_return, depths)


class Pruning(Protocol):
    def get_max_level_size(self, num_actions: int, horizon: int) -> int:
        """Return the maximum number of nodes in a level before it is pruned."""

    def prune(self, nodes: Nodes, visited: VisitedSet, depth: Tensor) -> tuple[Nodes, VisitedSet]:
        """Return the nodes to expand, and the updated visited set."""


@dataclass(frozen=True)
class Exhaustive:
    """Keeps every node."""

    def get_max_level_size(self, num_actions: int, horizon: int) -> int:
        return int(num_actions**horizon)

    def prune(self, nodes: Nodes, visited: VisitedSet, depth: Tensor) -> tuple[Nodes, VisitedSet]:
        return nodes, visited


@dataclass(frozen=True)
class Shooting:
    """Follows `width` random action sequences, the same ones on every call."""

    width: int

    def get_max_level_size(self, num_actions: int, horizon: int) -> int:
        return self.width * num_actions

    def prune(self, nodes: Nodes, visited: VisitedSet, depth: Tensor) -> tuple[Nodes, VisitedSet]:
        num_actions, size = nodes.action_mask.shape[-1], tf.shape(nodes.action_mask)[1]
        # Sequence n takes a child of node n. At the first level, every parent is the root.
        children = tf.reshape(tf.range(self.width * num_actions) % size, [self.width, num_actions])
        random_scores = tf.random.stateless_uniform(children.shape, tf.stack([depth, 0]))
        is_valid = tf.gather(nodes.paths.valid_mask, children, axis=1)
        actions = tf.argmax(tf.where(is_valid, random_scores, MASKED_SCORE), 2, tf.int32)
        return gather_nodes(nodes, children[:, 0] + actions), visited


@dataclass(frozen=True)
class Beam:
    """Keeps one node for each state, and of those the `width` with the best value estimates.

    Attributes:
        merge_radius: two latents are one state when their cosine distance is below this.
        allows_revisits: whether a state may be expanded again with no gain since the last time.
    """

    width: int
    merge_radius: float
    allows_revisits: bool = False

    def get_max_level_size(self, num_actions: int, horizon: int) -> int:
        return self.width * num_actions

    def prune(self, nodes: Nodes, visited: VisitedSet, depth: Tensor) -> tuple[Nodes, VisitedSet]:
        new = VisitedSet.from_nodes(nodes, depth)
        min_success = new.success_estimate - TOLERANCE
        min_return = new.expected_return - TOLERANCE * (1 + abs(new.expected_return))
        dominates = (visited.success_estimate[:, None] >= min_success[..., None]) & (
            visited.expected_return[:, None] >= min_return[..., None]
        )
        dominates &= not self.allows_revisits
        novelty = _compute_min_distance(new.latent, visited.latent, dominates)
        limit = max(_CANDIDATES_PER_NODE * self.width, _MIN_CANDIDATES)
        nodes, novelty = self._keep_best(nodes, novelty, nodes.paths.value_estimate, limit)
        index, latent = tf.range(tf.shape(novelty)[1]), nodes.latent
        novelty = tf.minimum(novelty, _compute_min_distance(latent, latent, index[:, None] > index))
        # Among equals, those most like another go first: they may be one state with two latents.
        nodes, _ = self._keep_best(nodes, novelty, nodes.paths.value_estimate + novelty, self.width)
        is_stale = visited.depth[0] <= depth - _NUM_VISITED_LEVELS
        num_stale = tf.reduce_sum(tf.cast(is_stale, tf.int32))
        recent = VisitedSet(*(tensor[:, num_stale:] for tensor in visited))
        return nodes, concatenate_nodes(recent, VisitedSet.from_nodes(nodes, depth))

    def _keep_best(
        self, nodes: Nodes, novelty: Tensor, ranking_score: Tensor, limit: int
    ) -> tuple[Nodes, Tensor]:
        """Sort the new states by `ranking_score`, and keep at most `limit`, with little padding."""
        nodes = nodes.apply_mask(novelty > self.merge_radius)
        valid_mask = nodes.paths.valid_mask
        count = tf.reduce_max(tf.reduce_sum(tf.cast(valid_mask, tf.int32), axis=1))
        ranking_score = tf.where(valid_mask, ranking_score, MASKED_SCORE)
        index = tf.math.top_k(ranking_score, tf.clip_by_value(count, 1, limit)).indices
        return gather_nodes((nodes, novelty), index)


def _compute_min_distance(latents: Tensor, others: Tensor, pair_mask: Tensor) -> Tensor:
    return tf.reduce_min(tf.where(pair_mask, compute_cosine_distances(latents, others), 1.0), 2)
