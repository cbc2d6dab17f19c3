"""The vector driver, and the batched policies that it runs."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from rewardsim_tf.collection.driver import VectorDriver
from rewardsim_tf.collection.policies import ExploringPolicy, LookaheadPolicy
from rewardsim_tf.core.goal_rule import GoalRule
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.models.dynamics import LearnedDynamics
from rewardsim_tf.planning.expectimax import Expectimax
from rewardsim_tf.settings.env import EnvSettings
from tests.builders import make_model, set_constant_output, set_outcomes
from tests.helpers import Corridor, serialize_episodes


class RightPolicy:
    """Always takes the action index 1."""

    def reset(self, row, rng, episode_index):
        pass

    def act(self, observations, action_masks, rows, forced_actions=-1):
        return np.where(np.less(forced_actions, 0), np.ones(len(rows), int), forced_actions)


class EndlessCorridor(Corridor):
    """Position 6 gives a reward, but nothing terminates."""

    def step(self, action):
        observation, reward, *_ = super().step(action)
        self.position = min(self.position, 5)
        return observation, reward, False, False, {}


class MaskedCorridor(Corridor):
    """Only moving right is allowed, and no action at position 5."""

    def action_masks(self):
        return np.array([False, self.position != 5])


def run_episodes(policy, num_envs, indices, factory=Corridor, rule="reward", **limits):
    envs = [Environment(EnvSettings(max_episode_steps=30), factory) for _ in range(num_envs)]
    driver = VectorDriver(envs, GoalRule(kind=rule))
    episodes = driver.run_episodes(policy, 0, RandomStream.TRAIN, indices, **limits)
    return sorted(episodes, key=lambda episode: int(episode.origin.split()[-1]))


@pytest.mark.parametrize("num_envs", [1, 3, 12])
def test_driver_gives_same_episodes_as_single_environment(num_envs):
    def make_env():
        return Corridor(first_action=5)

    env = Environment(EnvSettings(), make_env)
    expected = [env.collect_episode(0, RandomStream.TRAIN, n, lambda *_: 6) for n in range(3, 11)]
    actual = run_episodes(RightPolicy(), num_envs, range(3, 11), make_env)
    assert serialize_episodes(actual) == serialize_episodes(expected)


def test_random_actions_do_not_depend_on_number_of_environments():
    single, batched = (run_episodes(ExploringPolicy(None, [], 3), n, range(20)) for n in (1, 4))
    assert serialize_episodes(single) == serialize_episodes(batched)
    assert {episode.rewards[-1] for episode in single} == {0, 1}


def test_episode_ends_at_goal_or_time_limit_without_termination():
    episodes = run_episodes(RightPolicy(), 2, range(4), EndlessCorridor)
    assert [episode.rewards.sum() for episode in episodes] == [1] * 4
    episodes = run_episodes(RightPolicy(), 2, range(4), EndlessCorridor, "none")
    assert [(len(episode), episode.terminated) for episode in episodes] == [(30, False)] * 4


@pytest.mark.parametrize(
    ("limits", "expected"),
    [({"min_steps": 100}, [30] * 6), ({"max_steps": 100}, [30, 30, 30, 4, 3, 3])],
)
def test_min_steps_finishes_episodes_and_max_steps_truncates(limits, expected):
    episodes = run_episodes(RightPolicy(), 3, range(99), EndlessCorridor, "none", **limits)
    assert list(map(len, episodes)) == expected


def test_stop_check_truncates_running_episodes():
    calls = itertools.count()
    episodes = run_episodes(
        RightPolicy(), 2, range(99), EndlessCorridor, "none", should_stop=lambda: next(calls) >= 4
    )
    assert [(len(episode), episode.terminated) for episode in episodes] == [(4, False)] * 2


def test_random_policy_respects_mask_and_stops_without_allowed_action():
    for episode in run_episodes(ExploringPolicy(None, [], 3), 3, range(10), MaskedCorridor):
        assert episode.actions.all()
        assert (episode.observations["observation"][-1], episode.terminated) == (5, False)


def test_exploration_rates_cycle_by_episode_index():
    policy, rows = ExploringPolicy(RightPolicy(), [0, 0.2, 1], 1), np.arange(3)
    for row in rows:
        policy.reset(row, np.random.default_rng(row), 4 + row)
    actions = np.array([policy.act({}, np.ones((3, 2), bool), rows) for _ in range(2000)])
    np.testing.assert_allclose(np.mean(actions == 0, axis=0), [0.1, 0.5, 0], atol=0.03)


def test_lookahead_maximizes_expectimax_with_memory_of_own_row():
    model = make_model({"model.memory": 1, "model.outcomes": 2, "collect.visit_cost": 0})
    rng = np.random.default_rng(0)
    model.critic.set_weights([rng.normal(size=weight.shape) for weight in model.critic.weights])
    dynamics, policy = LearnedDynamics(model), LookaheadPolicy(model)
    expectimax = Expectimax(model.objective, 1, model.settings.plan.q_weight)
    rows, latent, actions = np.arange(0, 40, 2), None, None
    for is_first_step in (True, False, False, True):
        frames = rng.normal(1, 1, (40, 2)).astype(np.float32)
        encoded = model.encode({"observation": frames[rows]})
        latent = (
            encoded if is_first_step else dynamics.observe(latent, tf.constant(actions), encoded)
        )
        for row in rows if is_first_step else ():
            policy.reset(row, rng, 0)
        actions = policy.act({"observation": frames}, np.ones((40, 2), bool), rows)
        expected = np.argmax(expectimax.expand_all_actions(dynamics, latent)[1], axis=1)
        assert actions.tolist() == expected.tolist()


def test_lookahead_applies_visit_cost_mask_and_forced_action():
    model = make_model({"collect.visit_cost": 1000})
    set_outcomes(model)
    set_constant_output(model.critic, [0, 0, 1])
    policy, rows = LookaheadPolicy(model), np.arange(3)
    # Only identical latents are one state, so that no predicted successor counts as visited.
    policy.calibration = policy.calibration.model_copy(update={"mean_step_distance": 1e-4})
    for row in rows:
        policy.reset(row, np.random.default_rng(row), 0)
    observations = {"observation": np.zeros((3, 2), np.float32)}
    action_masks = np.array([[True, True], [True, False], [True, True]])
    assert policy.act(observations, action_masks, rows, np.array([-1, -1, 0])).tolist() == [1, 0, 0]
    assert policy.act(observations, action_masks, rows).tolist() == [0, 0, 1]
