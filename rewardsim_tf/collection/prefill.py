"""The prefill: the episodes before training, collected until they hold a learning signal."""

import itertools
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from rewardsim_tf.autoconfig.defaults import apply_defaults, classify_observation
from rewardsim_tf.collection.exploration import FrontierExplorer
from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.goal_rule import (
    EpisodeSummary,
    NoSignalError,
    choose_goal_rule,
    get_observed_rewards,
)
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import infer_leaves
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.settings.simulator import Settings

_MIN_GOALS, _MIN_GOALS_WITHOUT_PLANNER = 2, 20
_MIN_DENSE_REWARD_VALUES = 5
_GROWTH_BETWEEN_CHECKS = 1.05
_PROBE_STEPS = 100


def collect_prefill(
    env: Environment,
    settings: Settings,
    should_stop: Callable[[], bool],
    stream: RandomStream = RandomStream.TRAIN,
    max_steps: int | None = None,
) -> list[Episode]:
    """Explore for `buffer.fill`, and then until there is a signal or a budget is spent.

    Args:
        should_stop: tells, at each step, whether the time budget is spent.
        max_steps: if set, collect two episodes or more, of this many steps in all, signal or not.
    """
    if settings.buffer.fill is None or settings.collect.max_repeat is None:
        probe = env.collect_episode(
            settings.seed, RandomStream.VALIDATION, 0, max_steps=_PROBE_STEPS
        )
        settings = apply_defaults(
            settings, classify_observation(infer_leaves([probe], env.spaces, settings.leaves))
        )
    buffer, explorer = settings.buffer, None
    if settings.collect.policy != "random":
        rng = np.random.default_rng([settings.seed, RandomStream.PLAY, stream])
        explorer = FrontierExplorer(env.actions, settings.collect.max_repeat or 1, rng)
    episodes: list[Episode] = []
    summaries: Counter[EpisodeSummary] = Counter()
    num_steps, num_bytes, next_check = 0, 0, float(buffer.fill or 1)
    for index in itertools.count():
        step_limit = max_steps or settings.collect.steps - num_steps
        episode = env.collect_episode(
            settings.seed,
            stream,
            index,
            explorer,
            max_steps=min(step_limit, buffer.capacity) if buffer.unit == "steps" else step_limit,
            until=lambda *_: should_stop(),
        )
        episodes.append(episode)
        summaries[EpisodeSummary.from_episode(episode)] += 1
        num_steps, num_bytes = num_steps + max(len(episode), 1), num_bytes + episode.nbytes
        size = num_steps if buffer.unit == "steps" else len(episodes)
        is_full = size >= buffer.capacity or num_bytes >= buffer.megabytes * 1e6
        if max_steps is not None:
            if is_full or should_stop() or (num_steps >= max_steps and index):
                return episodes
        elif is_full or num_steps >= settings.collect.steps or should_stop():
            break
        elif size >= next_check:
            next_check = size * _GROWTH_BETWEEN_CHECKS
            if _has_signal(summaries, settings):
                break
    return episodes


def _has_signal(summaries: Counter[EpisodeSummary], settings: Settings) -> bool:
    """Return whether the episodes show a few goals, or else rewards that are not sparse."""
    with suppress(NoSignalError):
        rule = choose_goal_rule(summaries, settings.goal, "")
        if rule.kind != "none":
            has_planner = settings.collect.policy != "random" and not rule.is_goal_conditioned
            return rule.count_successes(summaries) >= (
                _MIN_GOALS if has_planner else _MIN_GOALS_WITHOUT_PLANNER
            )
        rewards = get_observed_rewards(summaries)
        is_dense = max(rewards, default=0) > 0 or len(rewards) >= _MIN_DENSE_REWARD_VALUES
        return is_dense or settings.goal.rule == "none"
    return False
