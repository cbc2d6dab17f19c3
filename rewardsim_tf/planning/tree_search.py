"""Batched open-loop tree search, level by level, in stock TensorFlow ops."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.objective import Objective
from rewardsim_tf.planning.nodes import Nodes, Paths, concatenate_nodes
from rewardsim_tf.planning.particles import merge_particles, normalize_weights
from rewardsim_tf.planning.protocol import FOUND_THRESHOLD, Dynamics, PlanResult, StateEstimate
from rewardsim_tf.planning.pruning import Pruning, VisitedSet
from rewardsim_tf.planning.selection import can_improve, is_promising, select_best_path, select_plan
from rewardsim_tf.planning.targets import Targets

type Tensor = Any

MAX_NODES = 500_000
# Rows are searched in groups whose levels have about this many nodes.
_NODES_PER_GROUP = 16_384
_GOAL_THRESHOLD = 0.9


@dataclass(frozen=True, kw_only=True)
class TreeSearch:
    """Finds the best plan among those that `pruning` keeps. Terminations are absorbing.

    Attributes:
        excluded_actions: action indices that no plan may use.
        num_particles: the maximum number of states that a node keeps.
        merge_radius: two particles are one state when their cosine distance is below this.
        bounds_by_value: whether to drop nodes whose value estimate is far below the best plan's,
            and to rank a likely goal of a deterministic model as a certain one.
    """

    objective: Objective
    pruning: Pruning
    num_actions: int
    horizon: int
    excluded_actions: tuple[int, ...] = ()
    num_particles: int = 1
    merge_radius: float = 0.0
    bounds_by_value: bool = False

    def __post_init__(self) -> None:
        if self._max_level_size > MAX_NODES:
            raise RewardSimError(
                f"plan.horizon: a search of {self.num_actions} actions to depth {self.horizon} "
                f"exceeds the limit of {MAX_NODES:,} nodes. Lower it, or set plan.search=beam."
            )

    @property
    def _max_level_size(self) -> int:
        return self.pruning.get_max_level_size(self.num_actions, self.horizon) * self.num_particles

    def plan(
        self,
        dynamics: Dynamics,
        latent: Tensor,
        action_mask: Tensor = None,
        targets: Targets | None = None,
    ) -> PlanResult:
        """Plan from each latent `[B, D]`.

        Args:
            action_mask: `[B, A]`, the actions allowed now; a row that is all true leaves that to
                the model. Passing it states that the episode is running, so no plan is empty.
            targets: goals that replace the model's own.
        """
        group_size = max(_NODES_PER_GROUP // self._max_level_size, 1)

        def search_next_group(done: PlanResult) -> tuple[PlanResult]:
            rows = slice(tf.size(done.length), tf.size(done.length) + group_size)
            mask = None if action_mask is None else action_mask[rows]
            plans = self._search(dynamics, latent[rows], mask, targets and targets[rows])
            return (PlanResult(*(tf.concat(pair, 0) for pair in zip(done, plans, strict=True))),)

        integers, floats = tf.zeros([0], tf.int32), tf.zeros([0])
        empty = PlanResult(tf.zeros([0, self.horizon], tf.int32), integers, floats, floats)
        shapes = PlanResult(*(tf.TensorShape([None, *tensor.shape[1:]]) for tensor in empty))
        (plans,) = tf.while_loop(
            lambda done: tf.size(done.length) < tf.shape(latent)[0],
            search_next_group,
            (empty,),
            shape_invariants=(shapes,),
            parallel_iterations=1,
        )
        return PlanResult(*plans)

    def _search(
        self, dynamics: Dynamics, latent: Tensor, action_mask: Tensor, targets: Targets | None
    ) -> PlanResult:
        def has_open_nodes(depth: Tensor, nodes: Nodes, *_: Any) -> Tensor:
            return (depth < self.horizon) & tf.reduce_any(nodes.paths.valid_mask)

        def search_level(
            depth: Tensor, nodes: Nodes, visited: VisitedSet, best_paths: Paths
        ) -> tuple[Any, ...]:
            children = self._expand(dynamics, nodes, depth, targets)
            best_paths = concatenate_nodes(best_paths, select_best_path(self.objective, children))
            children = children.apply_mask(can_improve(self.objective, children, best_paths))
            if self.bounds_by_value:
                children = children.apply_mask(is_promising(self.objective, children, best_paths))
            return depth + 1, *self.pruning.prune(children, visited, depth + 1), best_paths

        root = self._make_root(dynamics, latent, action_mask, targets)
        empty_plan = select_best_path(self.objective, root.apply_mask(action_mask is None))
        state = (root, VisitedSet.from_nodes(root, 0), empty_plan)
        shapes = tf.nest.map_structure(
            lambda tensor: tf.TensorShape([None, None, *tensor.shape[2:]]), state
        )
        _, last_level, _, best_paths = tf.while_loop(
            has_open_nodes,
            search_level,
            (0, *state),
            (tf.TensorShape([]), *shapes),
            parallel_iterations=1,
        )
        return select_plan(self.objective, best_paths, last_level.paths)

    def _exclude_actions(self, action_mask: Tensor) -> Tensor:
        return action_mask & [i not in self.excluded_actions for i in range(self.num_actions)]

    def _make_root(
        self, dynamics: Dynamics, latent: Tensor, action_mask: Tensor, targets: Targets | None
    ) -> Nodes:
        root_estimate = dynamics.evaluate(latent)
        estimate = StateEstimate(*(tensor[:, None] for tensor in root_estimate[:-1]))
        if targets:
            estimate = targets.replace_goal(latent[:, None], estimate)
        goal, failure, mask = estimate.goal, estimate.failure, estimate.action_mask
        zeros = tf.zeros_like(goal)
        if action_mask is not None:
            goal = failure = zeros
            mask = root_estimate.combine_masks(action_mask)[:, None]
        actions = tf.fill([tf.shape(latent)[0], 1, self.horizon], -1)
        reward = goal if self.objective.kind == "goal" else zeros
        paths = Paths(
            actions, goal, goal, 1 - goal - failure, reward, zeros, zeros, zeros, zeros == 0
        )
        particles = tf.stack([latent[:, None]] * self.num_particles, 2)
        weights = zeros[..., None] + tf.one_hot(0, self.num_particles)
        return Nodes(paths, particles, weights, self._exclude_actions(mask))

    def _expand(
        self, dynamics: Dynamics, nodes: Nodes, depth: Tensor, targets: Targets | None
    ) -> Nodes:
        """Return the `W * A` children of each row. Those of masked actions are padding."""
        num_rows, size = tf.shape(nodes.weights)[0], nodes.particles.shape[-1]
        parents, latent, weights = tf.nest.map_structure(
            lambda tensor: tf.repeat(tensor, self.num_actions, 1),
            (targets.discard_matches(nodes.paths) if targets else nodes.paths, *nodes[1:3]),
        )
        action = tf.range(tf.size(parents.success)) % self.num_actions
        step = dynamics.step(tf.reshape(latent, [-1, size]), tf.repeat(action, self.num_particles))
        estimate = dynamics.evaluate(tf.reshape(step.next_latent, [-1, size]))
        # Each child has one branch for each outcome of each of its parent's particles.
        shape = [num_rows, -1, self.num_particles * step.probability.shape[1]]
        latent = tf.reshape(step.next_latent, [*shape, size])
        weights = tf.reshape(tf.reshape(weights, [-1, 1]) * step.probability, shape)
        estimate = estimate._replace(
            goal=tf.reshape(step.goal, shape),
            failure=tf.reshape(step.failure, shape),
            value=tf.reshape(estimate.value, shape),
            action_mask=tf.reshape(estimate.action_mask, [*shape, self.num_actions]),
        )
        if targets:
            estimate = targets.replace_goal(latent, estimate)
        surviving = weights * (1 - estimate.goal - estimate.failure)
        goal, failure, reward = (
            tf.reduce_sum(normalize_weights(weights) * tensor, 2)
            for tensor in (estimate.goal, estimate.failure, tf.reshape(step.reward, shape))
        )
        probability = parents.probability + parents.survival * goal
        if self.bounds_by_value and self.num_particles == 1 and not targets:
            # What a deterministic model withholds from a likely goal is its own noise. A search
            # that competed for it would add detours.
            goal = tf.where(goal > _GOAL_THRESHOLD, 1 - failure, goal)
        reward = goal if self.objective.kind == "goal" else reward
        next_weights = normalize_weights(surviving)
        value = tf.reduce_sum(next_weights * estimate.value, 2)
        mask_probability = tf.reduce_sum(
            next_weights[..., None] * tf.cast(estimate.action_mask, tf.float32), 2
        )
        paths = self._extend_paths(parents, depth, reward, goal, failure, value)._replace(
            actions=tf.where(
                tf.range(self.horizon) == depth,
                tf.reshape(action, [num_rows, -1, 1]),
                parents.actions,
            ),
            probability=probability,
            valid_mask=parents.valid_mask & tf.reshape(nodes.action_mask, [num_rows, -1]),
        )
        indices, next_weights = merge_particles(
            latent, next_weights, self.num_particles, self.merge_radius
        )
        return Nodes(
            paths,
            tf.gather(latent, indices, batch_dims=2),
            normalize_weights(next_weights),
            self._exclude_actions(mask_probability > FOUND_THRESHOLD),
        )

    def _extend_paths(
        self,
        parents: Paths,
        depth: Tensor,
        reward: Tensor,
        goal: Tensor,
        failure: Tensor,
        value: Tensor,
    ) -> Paths:
        """Add one step, whose expected results are each `[B, W]`, to the sums of `parents`."""
        objective = self.objective
        weight = parents.survival * objective.discount ** tf.cast(depth, tf.float32)
        q_value = objective.compute_q_value(reward, goal, failure, value)
        estimate = parents.discounted_return + weight * q_value
        num_remaining = tf.cast(self.horizon - depth, tf.float32)
        mean_estimate = (parents.estimate_sum + num_remaining * estimate) / self.horizon
        scaled_reward = objective.scale_reward(reward, failure)
        return parents._replace(
            success=parents.success + parents.survival * goal,
            survival=parents.survival * (1 - goal - failure),
            expected_return=parents.expected_return + parents.survival * reward,
            discounted_return=parents.discounted_return + weight * scaled_reward,
            value_estimate=estimate if objective.has_goal else mean_estimate,
            estimate_sum=parents.estimate_sum + estimate,
        )
