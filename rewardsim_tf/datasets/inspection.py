"""The report of `rewardsim-tf inspect`."""

from typing import Any

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.goal_rule import (
    GOAL_CHOICES,
    NO_GOAL,
    GoalRule,
    choose_goal_rule,
    count_episodes,
)
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.datasets import open_dataset
from rewardsim_tf.datasets.anomalies import (
    SAMPLE_STEPS,
    ExtremeTracker,
    count_large_changes,
    describe_action_shift,
)
from rewardsim_tf.datasets.index import DatasetIndex, ReservoirSampler
from rewardsim_tf.datasets.locations import escape_text
from rewardsim_tf.settings.simulator import Settings

_SAMPLE_MEGABYTES = 64
_BOUNDARY_HINT = "Name the field that marks it with data.fields.truncated or data.fields.episode."
_IGNORED_MESSAGES = {
    "steps_after_end": (
        "steps follow a terminal step of their own episode, and are not used. That is a run of "
        "terminals, or a missing boundary."
    ),
    "reset_rows": (
        "rows are the resets of a vector environment (data.autoreset=next-step). Each gives an "
        "episode's final observation, and is not used as a transition."
    ),
    "reset_observations": (
        "next observations are the first of the following episode (data.autoreset=same-step), "
        "and are not used. Log info['final_obs'] there instead."
    ),
    "final_rewards": (
        "truncated episodes have a reward on their last row, which RLDS defines as invalid. It is "
        "not used."
    ),
}


def inspect_dataset(settings: Settings) -> dict[str, Any]:
    """Return what `rewardsim-tf inspect --json` prints for the dataset of `settings`."""
    samples = {RandomStream.TRAIN: ReservoirSampler(_SAMPLE_MEGABYTES, SAMPLE_STEPS)}
    extremes = ExtremeTracker()
    index = DatasetIndex(open_dataset(settings.data), samples, observe_batch=extremes.update)
    episodes, declared = index.take_sample(RandomStream.TRAIN), index.dataset.spaces
    statistics, summaries = index.statistics, index.get_episode_summaries()
    rule, warnings = None, []
    try:
        rule = choose_goal_rule(summaries, settings.goal, index.dataset.path)
        if rule.kind == "none":
            warnings.append(f"{NO_GOAL} {GOAL_CHOICES}")
    except RewardSimError as error:
        warnings.append(str(error))
    action_report: dict[str, Any] = {"discrete": statistics.non_discrete_episode is None}
    try:
        actions = index.resolve_actions(declared.actions if declared else None)
        counts = index.count_actions(actions).tolist()
        action_report["counts"] = dict(zip(actions.names, counts, strict=True))
        warnings += describe_action_shift(episodes) if episodes else []
    except RewardSimError as error:
        example = statistics.non_discrete_episode
        action_report["shape"] = [] if example is None else list(example.actions.shape[1:])
        warnings.append(str(error))
    warnings += describe_unused_rows(index, rule)
    if episodes:
        hint = f"If that is a reset, a boundary is missing. {_BOUNDARY_HINT}"
        warnings += extremes.describe_outliers(episodes, "" if index.dataset.is_episodic else hint)
        warnings += (
            [] if index.dataset.is_episodic else _describe_missing_boundaries(index, episodes)
        )
    lengths = sorted(statistics.length_counts)
    cumulative_counts = np.cumsum([statistics.length_counts[length] for length in lengths])
    median_length = lengths[np.searchsorted(cumulative_counts, index.episodes / 2)]
    get_goal_mask = (rule or GoalRule(kind="none")).get_goal_mask
    goal_count = count_episodes(summaries, get_goal_mask)
    failure_count = count_episodes(
        summaries, lambda table: table["terminated"] & ~get_goal_mask(table)
    )
    return {
        "format": index.dataset.format,
        "episodes": index.episodes,
        "steps": index.steps,
        "lengths": {"min": lengths[0], "median": median_length, "max": lengths[-1]},
        "observation": {
            leaf.name: leaf.model_dump(
                mode="json", include={"shape", "dtype", "kind", "categories"}, exclude_defaults=True
            )
            for leaf in index.infer_leaves(declared, settings.leaves)
        },
        "actions": action_report,
        "goal_rule": str(rule) if rule else None,
        "goals": goal_count,
        "other_endings": failure_count,
        "truncated": index.episodes - statistics.length_counts[0] - goal_count - failure_count,
        "without_final_observation": statistics.missing_final_count,
        "warnings": [escape_text(warning) for warning in warnings],
    }


def describe_unused_rows(index: DatasetIndex, rule: GoalRule | None) -> list[str]:
    """Return a message for each kind of row that training with `rule` omits or reinterprets."""
    statistics, messages = index.statistics, []
    if empty_count := statistics.length_counts[0]:
        messages.append(f"{empty_count:,} episodes have no step, and are not used.")
    if invalid_count := sum(index.dataset.invalid_counts.values()):
        messages.append(f"{invalid_count:,} episodes are marked as invalid, and are not used.")
    for reason, message in _IGNORED_MESSAGES.items():
        if count := statistics.ignored_counts[reason]:
            messages.append(f"{count:,} {message}")
    run_count = statistics.terminal_run_count
    if run_count > index.episodes / 3 and statistics.length_counts[1] < index.episodes:
        messages.append(
            f"{run_count:,} terminal rows directly follow another, and are read as one-step "
            "episodes. If they are runs of terminals, add an episode field."
        )
    if index.time_limit:
        messages.append(
            f"Many episodes are marked as ended at exactly {index.time_limit} steps. "
            "That is read as a time limit, not as a failure."
        )
    summaries = index.get_episode_summaries()
    if rule and (early_count := count_episodes(summaries, rule.get_early_goal_mask)):
        hint = (
            ""
            if index.dataset.is_episodic
            else " If an episode starts there, a boundary is missing."
        )
        messages.append(
            f"{early_count:,} episodes continue after their first goal, and the later steps are "
            f"not used.{hint}"
        )
    return messages


def _describe_missing_boundaries(index: DatasetIndex, episodes: list[Episode]) -> list[str]:
    summaries = index.get_episode_summaries()
    if index.episodes < 4 and (
        index.steps > 1000
        or count_episodes(summaries, lambda table: table["best_earlier_reward"] > 0)
    ):
        return [
            f"All {index.steps:,} steps are in {index.episodes} episodes, "
            f"so a boundary may be missing. {_BOUNDARY_HINT}"
        ]
    if (jump_count := count_large_changes(episodes)) < 3:
        return []
    return [
        f"In a sample, {jump_count} steps change the observation far more than the others do. "
        f"If those are resets, a boundary is missing. {_BOUNDARY_HINT}"
    ]
