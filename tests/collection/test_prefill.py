"""The prefill, and the exploration that needs no model."""

import itertools

import gymnasium
import numpy as np
import pytest

from rewardsim_tf.collection.exploration import FrontierExplorer, sample_repeat_count
from rewardsim_tf.collection.prefill import collect_prefill
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import make_numbered_actions
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.settings.loading import load_settings
from tests.helpers import Corridor, Lock, serialize_episodes

BASE = {"buffer.fill": 300, "buffer.capacity": 5000, "collect.max_repeat": 4}


def collect(env, overrides=None, should_stop=lambda: False, **options):
    settings = load_settings(None, BASE, overrides or {})
    return collect_prefill(Environment(settings.env, env), settings, should_stop, **options)


def count_steps(episodes):
    return sum(map(len, episodes))


def count_goals(episodes):
    return sum(episode.rewards.sum() > 0 for episode in episodes)


def test_explorer_reaches_goal_that_random_policy_misses():
    overrides = {"buffer.fill": 10, "env.max_episode_steps": 50}
    episodes = collect(Lock(), overrides)
    assert count_goals(episodes) >= 2
    assert count_steps(episodes) < 2000
    episodes = collect(Lock(), overrides | {"collect.policy": "random"})
    assert (count_goals(episodes), count_steps(episodes)) == (0, 5000)


@pytest.mark.parametrize("env", [Corridor(), gymnasium.make("CartPole-v1")])
def test_prefill_stops_at_fill_when_signal_is_frequent(env):
    episodes = collect(env)
    assert count_steps(episodes[:-1]) < 300 <= count_steps(episodes)


def test_fill_can_count_episodes():
    assert len(collect(Corridor(), {"buffer.unit": "episodes", "buffer.fill": 40})) == 40


def test_step_budget_and_stop_check_truncate_long_episode():
    overrides = {"env.max_episode_steps": 100_000, "collect.policy": "random"}
    assert count_steps(collect(Lock(), overrides | {"collect.steps": 123})) == 123
    calls = itertools.count(1)
    assert count_steps(collect(Lock(), overrides, lambda: next(calls) >= 17)) == 17


def test_validation_prefill_has_two_episodes_without_signal():
    episodes = collect(Lock(), stream=RandomStream.VALIDATION, max_steps=5)
    assert list(map(len, episodes)) == [5, 5]


def test_prefill_depends_only_on_seed():
    first, second, other = (
        serialize_episodes(collect(Corridor(), {"seed": seed})) for seed in (0, 0, 1)
    )
    assert first == second != other


def test_repeat_counts_are_heavy_tailed_up_to_maximum():
    rng = np.random.default_rng(0)
    counts = np.bincount([sample_repeat_count(rng, 4) for _ in range(20_000)])
    np.testing.assert_allclose(counts / 20_000, [0, 1 / 2, 1 / 6, 1 / 12, 1 / 4], atol=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_explorer_tries_every_allowed_action_before_repeating(seed):
    explorer = FrontierExplorer(make_numbered_actions(10, 4), 100, np.random.default_rng(seed))
    action_mask = np.array([True, False, True, True])
    assert sorted(explorer(0, action_mask) for _ in range(3)) == [10, 12, 13]
    assert explorer(0, np.ones(4, bool)) == 11
    assert explorer(0, np.zeros(4, bool)) is None


def test_explorer_repeats_actions_where_observations_never_recur():
    explorer = FrontierExplorer(make_numbered_actions(0, 2), 100, np.random.default_rng(0))
    actions = [explorer(np.float32([index]), None) for index in range(2000)]
    assert max(len(list(run)) for _, run in itertools.groupby(actions)) >= 50
