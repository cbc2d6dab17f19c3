"""Which plan an objective prefers.

With a goal: the likeliest to reach it, then the highest return, then the shortest, each within
`TOLERANCE`. If none reaches it, the one that ends nearest. Without a goal: the best value estimate.
"""

from typing import Any

import tensorflow as tf

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.planning.nodes import Nodes, Paths, concatenate_nodes, gather_nodes
from rewardsim_tf.planning.protocol import FOUND_THRESHOLD, MASKED_SCORE, TOLERANCE, PlanResult

type Tensor = Any

# The error that a value estimate is allowed, in scaled rewards and as a fraction of a return.
_VALUE_MARGIN, _RELATIVE_VALUE_MARGIN = 2.0, 0.1


def select_best_path(objective: Objective, level: Nodes) -> Paths:
    """Return `[B, 1]`: the best path of `level` that could be a whole plan."""
    paths = level.paths
    if objective.has_goal:
        return _select_path(paths, paths.expected_return, _is_likeliest(paths))
    return _select_path(paths, paths.value_estimate, paths.valid_mask & ~_can_continue(level))


def can_improve(objective: Objective, level: Nodes, best_paths: Paths) -> Tensor:
    """Return `[B, W]`: which nodes of `level` may lead to a better plan than `best_paths`."""
    if not objective.has_goal:
        return _can_continue(level)
    # For the goal alone a longer plan must be likelier. For return it need only be as likely.
    margin = TOLERANCE if objective.kind == "goal" else -TOLERANCE
    upper_bound = level.paths.success + level.paths.survival
    best_success = _get_masked_max(best_paths.success, best_paths.valid_mask)
    return _can_continue(level) & (upper_bound > best_success + margin)


def is_promising(objective: Objective, level: Nodes, best_paths: Paths) -> Tensor:
    """Return `[B, W]`: which nodes of `level` have a value estimate near that of the best plan.

    Once a plan reaches the goal, this ends a search before it finds a long path through the
    model's errors. A plan is charged the failure cost wherever it leaves the episode running.
    """
    scores = best_paths.discounted_return - objective.failure_cost * best_paths.survival
    best = _get_masked_max(scores, best_paths.valid_mask & (best_paths.success > FOUND_THRESHOLD))
    return level.paths.value_estimate >= best - _VALUE_MARGIN - _RELATIVE_VALUE_MARGIN * abs(best)


def select_plan(objective: Objective, best_paths: Paths, last_level: Paths) -> PlanResult:
    """Choose among the best path of each depth, in order of depth, and the paths left open."""
    unfinished = _select_path(last_level, last_level.value_estimate, last_level.valid_mask)
    paths = concatenate_nodes(best_paths, unfinished)
    if objective.has_goal:
        is_likeliest = _is_likeliest(best_paths)
        best_return = _get_masked_max(best_paths.expected_return, is_likeliest)
        tolerance = TOLERANCE * tf.maximum(abs(best_return), objective.reward_scale)
        is_best = is_likeliest & (best_paths.expected_return >= best_return - tolerance)
        best_success = _get_masked_max(best_paths.success, best_paths.valid_mask)
        is_unreachable = unfinished.valid_mask & (best_success <= TOLERANCE)
        # `_select_path` takes the first of equals, which is the shortest.
        candidates = tf.concat([is_best & ~is_unreachable, is_unreachable], 1)
        plan = _select_path(paths, tf.zeros_like(paths.success), candidates)
    else:
        plan = _select_path(paths, paths.value_estimate, paths.valid_mask)
    plan = Paths(*(tensor[:, 0] for tensor in plan))
    probability = plan.probability if objective.has_goal else plan.survival
    probability = tf.clip_by_value(tf.where(plan.valid_mask, probability, 0.0), 0.0, 1.0)
    length = tf.reduce_sum(tf.cast(plan.actions >= 0, tf.int32), axis=1)
    return PlanResult(plan.actions, length, probability, plan.expected_return)


def _can_continue(level: Nodes) -> Tensor:
    return (level.paths.survival > TOLERANCE) & tf.reduce_any(level.action_mask, axis=2)


def _is_likeliest(paths: Paths) -> Tensor:
    best_success = _get_masked_max(paths.success, paths.valid_mask)
    return paths.valid_mask & (paths.success >= best_success - TOLERANCE)


def _get_masked_max(values: Tensor, mask: Tensor) -> Tensor:
    return tf.reduce_max(tf.where(mask, values, MASKED_SCORE), axis=1, keepdims=True)


def _select_path(paths: Paths, ranking_score: Tensor, mask: Tensor) -> Paths:
    index = tf.math.top_k(tf.where(mask, ranking_score, MASKED_SCORE)).indices
    return gather_nodes(paths._replace(valid_mask=mask), index)
