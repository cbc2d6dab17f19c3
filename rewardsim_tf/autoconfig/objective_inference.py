"""Choosing between planning for the goal and for return, from the rewards of the prefill."""

from collections.abc import Sequence

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.goal_rule import GoalRule
from rewardsim_tf.core.objective import Objective
from rewardsim_tf.settings.simulator import Settings

# A few terminal rewards that each recur belong to different goals. Many are a bonus for speed.
_MAX_GOAL_REWARDS, _MIN_GOALS_PER_REWARD = 8, 4


def choose_objective(rule: GoalRule, episodes: Sequence[Episode], settings: Settings) -> Objective:
    """Return the objective that `goal.plan_for` names, or else the one that the rewards imply."""
    labeled = [rule.truncate_at_goal(episode) for episode in episodes]
    step_rewards = np.concatenate([e.rewards[: len(e) - is_goal] for e, is_goal in labeled])
    goal_rewards = [episode.rewards[-1] for episode, is_goal in labeled if is_goal]
    max_goal_rewards = min(_MAX_GOAL_REWARDS, len(goal_rewards) / _MIN_GOALS_PER_REWARD)
    has_several_goals = 1 < len(set(goal_rewards)) <= max_goal_rewards
    rewards_matter = settings.goal.plan_for == "return" or (
        settings.goal.plan_for == "auto" and (step_rewards.any() or has_several_goals)
    )
    has_goal, horizon = rule.kind != "none", 1 / (1 - settings.discount)
    objective = Objective(discount=settings.discount, failure_cost=round(horizon, 6))
    if has_goal and (rule.is_goal_conditioned or not rewards_matter):
        return objective
    update = {"kind": "return", "has_goal": has_goal}
    # Where every reward is 0, all there is to plan for is to avoid failure.
    if (sizes := np.abs(np.concatenate([step_rewards, goal_rewards]))).any():
        typical = min(sizes.mean(), np.median(sizes[sizes > 0]))
        update["reward_scale"] = float(max(typical, sizes.max() / horizon))
        update["failure_cost"] = objective.failure_cost if has_goal else 0.0
    return objective.model_copy(update=update)
