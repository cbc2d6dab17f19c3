"""The scores of a report, for tabular models whose errors are known."""

import itertools
import math

import numpy as np
import pytest

from rewardsim_tf.core.goal_rule import GoalRule
from rewardsim_tf.core.spec import Actions
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.evaluation.play import PolicyEvaluator
from rewardsim_tf.evaluation.plots import plot_planning
from rewardsim_tf.evaluation.prediction import compute_cluster_nmi, score_predictions
from rewardsim_tf.evaluation.rollouts import sample_rollouts
from rewardsim_tf.evaluation.summary import (
    EpisodeResult,
    compute_calibration,
    compute_success_rate,
    mean_return,
    summarize_results,
)
from rewardsim_tf.runtime.simulator import Simulator
from rewardsim_tf.settings.env import EnvSettings
from tests.builders import make_episode
from tests.helpers import Corridor
from tests.tables import TabularBackend, TabularDynamics

CORRIDOR = [[max(position - 1, 0), min(position + 1, 6)] for position in range(7)]
GOAL, FAILURE = np.eye(7)[[6, 0]]


class CountingCorridor(Corridor):
    num_resets = 0

    def reset(self, **options):
        self.num_resets += 1
        return super().reset(**options)


def play(env, episodes, open_loop, dynamics=None, **fields):
    backend = TabularBackend(
        dynamics or TabularDynamics(CORRIDOR, GOAL, FAILURE, value=np.arange(7) - 6), **fields
    )
    environment = Environment(EnvSettings(max_episode_steps=2000), env)
    evaluator = PolicyEvaluator(
        Simulator(backend, "table"), environment, GoalRule(kind="reward"), 0
    )
    return evaluator.play(episodes, open_loop=open_loop)


def test_success_rate_has_wilson_interval():
    scores = compute_success_rate([True] * 8 + [False] * 2)
    assert scores == {"success": 0.8, "interval": pytest.approx([0.4902, 0.9433], abs=1e-4)}


def test_mean_return_has_student_interval():
    margin = 4.3027 / math.sqrt(3)
    interval = mean_return(np.array([1.0, 2.0, 3.0]))["return_interval"]
    assert interval == pytest.approx([2 - margin, 2 + margin], abs=1e-4)


def test_calibration_error_weighs_bins_by_count():
    scores = compute_calibration(np.array([0.0, 0.0, 0.0, 0.8, 0.8]), np.array([0, 0, 0, 1, 0]))
    assert scores["expected_error"] == pytest.approx(0.3 * 2 / 5)
    assert scores["bins"][1] == {"count": 2, "stated": 0.8, "happened": 0.5}


@pytest.mark.parametrize(("labels", "expected"), [("aabb", 1), ("abab", 0)])
def test_nmi_measures_agreement_of_clusters_with_labels(labels, expected):
    points = np.array([[0.0], [0.1], [5.0], [5.1]])
    assert compute_cluster_nmi(points, list(labels), 0) == pytest.approx(expected)


def test_summary_groups_by_distance_with_partial_baseline():
    results = [
        EpisodeResult(True, False, 1, 1.0, 1, 1.0),
        EpisodeResult(False, True, 3, 0.0, 2, 0.95),
        EpisodeResult(True, False, 20, 1.0, 10, 0.5),
    ]
    scores = summarize_results(results, results[:2], has_goal=True)
    expected = {
        "failures": 1,
        "mean_length": 10.5,
        "optimal_length": 5.5,
        "median_length_ratio": 1.5,
        "within_two_of_optimal": 1 / 3,
        "sure_plans": {"count": 2, "success": 0.5},
    }
    assert {name: scores[name] for name in expected} == expected
    rows = [(row["distance"], row["episodes"], row["random"]) for row in scores["by_distance"]]
    assert rows == [(2, 2, 0.5), (10, 1, None)]
    assert len(plot_planning(scores).axes) == 2


@pytest.mark.parametrize(("open_loop", "episodes"), [(True, 300), (False, 5)])
def test_exact_model_always_succeeds_with_two_resets_per_episode(open_loop, episodes):
    env = CountingCorridor()
    result = play(env, episodes, open_loop)
    scores = result.scores
    assert (scores["episodes"], scores["success"], scores["failures"]) == (episodes, 1, 0)
    assert 0 < scores["random"]["success"] < 1
    assert env.num_resets == 2 * episodes
    assert len(result.example_episode) > scores["mean_length"]
    assert scores.get("calibration_error") == (0 if open_loop else None)


def test_incorrect_model_has_confident_failing_plans():
    scores = play(Corridor(), 20, True, TabularDynamics(CORRIDOR, FAILURE, GOAL)).scores
    assert (scores["success"], scores["failures"], scores["mean_length"]) == (0, 20, None)
    assert (scores["calibration_error"], scores["sure_plans"]["count"]) == (1, 20)


def test_open_loop_plan_is_made_again_if_environment_ignores_seed():
    seeds = itertools.count()

    class UnseededCorridor(Corridor):
        def reset(self, **_):
            return super().reset(seed=next(seeds))

    assert play(UnseededCorridor(), 6, True).scores["success"] == 1


def test_random_baseline_stops_at_step_budget():
    class TrapCorridor(Corridor):
        """After one step to the left, the episode runs to its time limit."""

        def reset(self, **options):
            self.is_trapped, self.position = False, 1
            return 1, {}

        def step(self, action):
            self.is_trapped |= action == 0
            return (1, 0.0, False, False, {}) if self.is_trapped else super().step(action)

    scores = play(TrapCorridor(), 12, False, chance=True).scores
    assert (scores["episodes"], scores["success"], scores["random"]["episodes"]) == (12, 1, 10)


def test_predictions_are_scored_only_until_episode_ends():
    episodes = [
        make_episode(
            0, 2, observations={"observation": np.array([4, 5, 6])}, actions=np.int32([1, 1])
        ),
        make_episode(0, 1, "failure", observations={"observation": np.array([1, 0])}),
    ]
    dynamics = TabularDynamics(CORRIDOR, 0.1 + 0.7 * GOAL, rewards=[0, 1])
    actions = Actions(names=("left", "right"), codes=(10, 30))
    simulator = Simulator(TabularBackend(dynamics, actions, objective="return"), "table")
    scores, samples = score_predictions(simulator, sample_rollouts(episodes, 0), 0)
    rows = [(row["depth"], row["rollouts"], row["goals"]) for row in scores["by_depth"]]
    assert rows == [(0, 3, 0), (1, 3, 1), (2, 1, 1)]
    assert scores["by_depth"][1]["log_loss"] == pytest.approx(-np.log([0.8, 0.9, 0.9]).mean())
    assert scores["calibration"]["expected_error"] == pytest.approx((2 * 0.1 + 2 * 0.2) / 4)
    # The rewards are 0, -1 and 0, and the predictions 1, 1 and 0.
    assert scores["reward"] == pytest.approx({"error": 5 / 3, "base_rate_error": 2 / 9})
    assert [sorted(sample.latents.argmax(axis=1)) for sample in samples] == [[1, 4, 5]]
