"""Which steps reach the goal: the rule, and its inference from rewards and terminations."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import AliasChoices, Field

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import Record
from rewardsim_tf.settings.simulator import GoalSettings

NO_GOAL = "There is no goal, so plans are for return, and any termination is a failure."
GOAL_CHOICES = (
    "To name one, use --set goal.rule=reward (any reward above goal.threshold, 0 by default), "
    "goal.rule=termination (every termination) or goal.rule=success (is_success)."
)
_REWARD_FIELDS = ("last_reward", "best_earlier_reward", "worst_earlier_reward")
_FLAG_FIELDS = ("terminated", "truncated", "success", "earlier_success", "has_target")
SUMMARY_DTYPE = np.dtype(
    [(name, bool) for name in (*_FLAG_FIELDS, "has_success")]
    + [(name, np.float64) for name in _REWARD_FIELDS]
    + [("episode_count", np.int64)]
)
"""A row of a summary table: an `EpisodeSummary`, and the number of episodes that have it."""

type Summaries = Counter[EpisodeSummary] | Iterable[np.ndarray]
"""Counted summaries, or summary tables that can be iterated repeatedly, as from a file."""


class NoSignalError(RewardSimError):
    """The episodes have no reward or goal to plan for. More episodes might have one."""


@dataclass(frozen=True)
class EpisodeSummary:
    """The properties of an episode that selecting and applying a goal rule depend on.

    Attributes:
        success: whether `is_success` was ever true; None if the episode has no such field.
        earlier_success: whether it was true before the last step.
        best_earlier_reward, worst_earlier_reward: before the last step; -inf and inf for one step.
        truncated: whether the episode is known not to have terminated.
    """

    terminated: bool
    success: bool | None
    earlier_success: bool
    last_reward: float
    best_earlier_reward: float
    worst_earlier_reward: float
    has_target: bool
    truncated: bool = False

    @staticmethod
    def from_episode(episode: Episode) -> EpisodeSummary:
        """Summarize `episode`."""
        return EpisodeSummary(
            episode.terminated,
            None if episode.successes is None else bool(episode.successes.any()),
            episode.successes is not None and bool(episode.successes[:-1].any()),
            float(episode.rewards[-1]) if len(episode) else -np.inf,
            float(episode.rewards[:-1].max(initial=-np.inf)),
            float(episode.rewards[:-1].min(initial=np.inf)),
            episode.has_target,
            episode.end_is_certain and not episode.terminated,
        )

    @property
    def rewards(self) -> set[float]:
        """The last reward, and the extremes of the earlier rewards."""
        return {getattr(self, name) for name in _REWARD_FIELDS} - {np.inf, -np.inf}


class GoalRule(Record):
    """What counts as the goal. Any other termination is a failure, and truncation is neither.

    Attributes:
        is_goal_conditioned: whether each episode has its own goal, provided as a target.
    """

    kind: Literal["success", "reward", "termination", "none"]
    threshold: float = 0.0
    # Format 1 stores it as `by_target`.
    is_goal_conditioned: bool = Field(
        False, validation_alias=AliasChoices("is_goal_conditioned", "by_target")
    )

    def __str__(self) -> str:
        name = {
            "success": "is_success",
            "reward": f"a reward above {self.threshold:g}",
            "termination": "any termination",
            "none": "none",
        }[self.kind]
        return (
            f"each episode's target_observation, marked by {name}"
            if self.is_goal_conditioned
            else name
        )

    def is_goal_step(self, reward: Any, success: Any, terminated: Any = False) -> Any:
        """Return whether a step reaches the goal. The arguments are scalars, or arrays `[N]`."""
        flags = {"success": success, "reward": reward > self.threshold, "termination": terminated}
        return flags.get(self.kind, False)

    def is_successful(self, summary: EpisodeSummary) -> bool:
        """Return whether the episode of `summary` reaches the goal."""
        max_reward = max(summary.last_reward, summary.best_earlier_reward)
        return self.is_goal_step(max_reward, bool(summary.success), summary.terminated)

    def get_goal_mask(self, table: np.ndarray) -> np.ndarray:
        """Return `[N]`: whether each row of the summary table `[N]` reaches the goal."""
        max_rewards = np.maximum(table["last_reward"], table["best_earlier_reward"])
        mask = self.is_goal_step(max_rewards, table["success"], table["terminated"])
        return np.broadcast_to(mask, table.shape)

    def get_early_goal_mask(self, table: np.ndarray) -> np.ndarray:
        """Return `[N]`: whether each row of `table` reaches the goal before its last step."""
        mask = self.is_goal_step(table["best_earlier_reward"], table["earlier_success"])
        return np.broadcast_to(mask, table.shape)

    def count_successes(self, summaries: Summaries) -> int:
        """Return the number of episodes in `summaries` that reach the goal."""
        return count_episodes(summaries, self.get_goal_mask)

    def truncate_at_goal(self, episode: Episode) -> tuple[Episode, bool]:
        """Return `episode` up to its first goal, and whether it has one."""
        has_goal = self.is_successful(EpisodeSummary.from_episode(episode))
        if not has_goal or self.kind == "termination":
            return episode, has_goal
        is_goal = self.is_goal_step(episode.rewards, episode.successes)
        return episode.head(int(np.argmax(is_goal)) + 1), True


def choose_goal_rule(summaries: Summaries, settings: GoalSettings, source: str) -> GoalRule:
    """Return the rule that `settings` names, or else the one inferred, which may be `none`.

    Args:
        source: the name of the environment or dataset, for the error message.
    """
    tables = _to_tables(summaries)
    if settings.rule == "auto":
        rule = _infer_rule(tables)
    else:
        rule = GoalRule(kind=settings.rule, threshold=settings.threshold)
    if rule.count_successes(tables):
        return rule.model_copy(update={"is_goal_conditioned": _has_flag(tables, "has_target")})
    min_reward, max_reward = _get_range(
        tables, lambda table: np.concatenate([table[name] for name in _REWARD_FIELDS])
    )
    episode_count = sum(int(table["episode_count"].sum()) for table in tables)
    if settings.rule not in ("auto", "none"):
        cause = f"none of {episode_count:,} episodes reaches the goal ({rule})"
    elif min_reward < max_reward or _has_flag(tables, "terminated"):
        return GoalRule(kind="none")
    else:
        cause = (
            f"there is no goal and nothing else to plan for: in {episode_count:,} episodes the "
            "reward never varies, and none terminates"
        )
    raise NoSignalError(
        f"{source}: {cause}. Supply episodes that reach a goal (to explore for longer, raise "
        f"buffer.capacity). {GOAL_CHOICES}"
    )


def count_episodes(summaries: Summaries, get_mask: Callable[[np.ndarray], np.ndarray]) -> int:
    """Count the episodes that `get_mask`, a function from a summary table to `[N]`, selects."""
    tables = _to_tables(summaries)
    return sum(int(table["episode_count"][get_mask(table)].sum()) for table in tables)


def get_observed_rewards(counts: Counter[EpisodeSummary]) -> set[float]:
    """Return the last reward and the extreme earlier rewards of every summary in `counts`."""
    return set().union(*(summary.rewards for summary in counts))


def _to_tables(summaries: Summaries) -> Iterable[np.ndarray]:
    if not isinstance(summaries, Counter):
        return summaries
    table = np.zeros(len(summaries), SUMMARY_DTYPE)
    for name in (*_FLAG_FIELDS, *_REWARD_FIELDS):
        table[name] = [getattr(summary, name) or 0 for summary in summaries]
    table["has_success"] = [summary.success is not None for summary in summaries]
    table["episode_count"] = list(summaries.values())
    return [table]


def _has_flag(tables: Iterable[np.ndarray], name: str) -> bool:
    return any(table[name].any() for table in tables)


def _get_range(
    tables: Iterable[np.ndarray], select_values: Callable[[np.ndarray], np.ndarray]
) -> tuple[float, float]:
    """Return the extremes of the finite selected values; `(inf, -inf)` if there are none."""
    low, high = np.inf, -np.inf
    for values in map(select_values, tables):
        finite = values[np.isfinite(values)]
        low, high = float(finite.min(initial=low)), float(finite.max(initial=high))
    return low, high


def _infer_rule(tables: Iterable[np.ndarray]) -> GoalRule:
    def get_last_range(get_mask: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        return _get_range(tables, lambda table: table["last_reward"][get_mask(table)])

    if _has_flag(tables, "has_success"):
        return GoalRule(kind="success")
    _, max_earlier = _get_range(tables, lambda table: table["best_earlier_reward"])
    min_terminal, max_terminal = get_last_range(lambda table: table["terminated"])
    if max_earlier <= 0:
        if get_last_range(lambda table: ~table["truncated"])[1] > 0:
            return GoalRule(kind="reward")
        # A reward at truncation is a score, unless it is either 0 or one constant.
        min_last, max_last = get_last_range(lambda table: table["truncated"])
        min_positive, _ = get_last_range(lambda table: table["last_reward"] > 0)
        if max_last > 0:
            is_binary = min_last == 0 and min_positive == max_last
            return GoalRule(kind="reward" if is_binary else "none")
    if max_earlier > 0:
        # Small intermediate rewards, such as for a key, and a clearly larger terminal reward.
        min_goal_reward, _ = get_last_range(
            lambda table: table["terminated"] & (table["last_reward"] > max_earlier)
        )
        if 2 * max_earlier <= min_goal_reward < np.inf:
            return GoalRule(kind="reward", threshold=(max_earlier + min_goal_reward) / 2)
    elif min_terminal < np.inf and -np.inf < max_earlier < 0:
        if min_terminal >= max_earlier:
            # Every step has a penalty, and termination has no larger one.
            return GoalRule(kind="termination")
        if max_terminal == 0:
            return GoalRule(kind="reward", threshold=max_earlier / 2)
    return GoalRule(kind="none")
