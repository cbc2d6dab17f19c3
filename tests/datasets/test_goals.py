from collections import Counter

import numpy as np
import pytest

from rewardsim_tf.autoconfig.objective_inference import choose_objective
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.goal_rule import EpisodeSummary, GoalRule, choose_goal_rule
from rewardsim_tf.settings.simulator import GoalSettings
from tests.helpers import make_raw_episode


def get_goal_flags(episodes, **settings):
    summaries = [EpisodeSummary.from_episode(item) for item in episodes]
    rule = choose_goal_rule(Counter(summaries), GoalSettings(**settings), "log")
    return [rule.is_successful(summary) for summary in summaries]


@pytest.mark.parametrize(
    ("success", "failure"),
    [
        pytest.param(make_raw_episode([0, 0, 1]), make_raw_episode([0, 0]), id="holes"),
        pytest.param(
            make_raw_episode([0, 0.2]), make_raw_episode([0, 0], False), id="decaying reward"
        ),
        pytest.param(
            make_raw_episode([-1, -10, 20]),
            make_raw_episode([-1, -1], False),
            id="penalties and a goal reward",
        ),
        pytest.param(
            make_raw_episode([-1, -100, -1]), make_raw_episode([-1, -1], False), id="penalties only"
        ),
        pytest.param(
            make_raw_episode([-1, 0]),
            make_raw_episode([-1, -50]),
            id="terminal rewards of 0 and -50",
        ),
        pytest.param(
            make_raw_episode([0.1, 0, 1]), make_raw_episode([0.1, 0]), id="intermediate reward"
        ),
        pytest.param(
            make_raw_episode([0, 1], False), make_raw_episode([0, 0], False), id="no terminal flag"
        ),
        pytest.param(make_raw_episode([1]), make_raw_episode([0]), id="one step"),
        pytest.param(
            make_raw_episode([1, 0], successes=np.array([False, True])),
            make_raw_episode([1, 5], successes=np.array([False, False])),
            id="is_success has precedence",
        ),
    ],
)
def test_goal_rule_is_inferred(success, failure):
    assert get_goal_flags([success, failure]) == [True, False]


@pytest.mark.parametrize("scores", [[3, 3], [0, 1, 2], [-1, 1]])
def test_score_at_truncation_is_not_goal(scores):
    assert not any(get_goal_flags([make_raw_episode([0, score], False) for score in scores]))


def test_final_reward_is_goal_where_termination_is_not_logged():
    episodes = [make_raw_episode([0, reward], False, end_is_certain=False) for reward in (0.5, 0.9)]
    assert get_goal_flags(episodes) == [True, True]


def get_objective(episodes, **settings):
    goal_settings = GoalSettings(**settings)
    rule = choose_goal_rule(
        Counter(map(EpisodeSummary.from_episode, episodes)), goal_settings, "log"
    )
    return tuple(choose_objective(rule, episodes, goal_settings).model_dump().values())


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        pytest.param(
            [make_raw_episode([0, 1]), make_raw_episode([0])],
            ("goal", True, 1, 100),
            id="a goal alone",
        ),
        pytest.param(
            [make_raw_episode([0, 1 / n]) for n in range(1, 9)], ("goal", True, 1, 100), id="speed"
        ),
        pytest.param(
            [make_raw_episode([0, 2]), make_raw_episode([50])] * 4,
            ("return", True, 52 / 3, 100),
            id="two",
        ),
        pytest.param([make_raw_episode([-2, -2, -20, 40])], ("return", True, 11, 100), id="costs"),
        pytest.param(
            [make_raw_episode([1, 1, 1]), make_raw_episode([1])],
            ("return", False, 1, 0),
            id="survival",
        ),
        pytest.param(
            [make_raw_episode([-1, -1]), make_raw_episode([-1, -100])],
            ("return", False, 1, 0),
            id="unclear",
        ),
        pytest.param(
            [make_raw_episode([0, 0]), make_raw_episode([0], False)],
            ("return", False, 1, 100),
            id="holes",
        ),
    ],
)
def test_objective_is_inferred(episodes, expected):
    assert get_objective(episodes) == pytest.approx(expected)


def test_setting_overrides_objective():
    assert get_objective([make_raw_episode([-1, 5])], plan_for="goal")[:2] == ("goal", True)
    assert get_objective([make_raw_episode([0, 5])], plan_for="return")[:2] == ("return", True)
    assert get_objective([make_raw_episode([0, 5])], rule="none")[:2] == ("return", False)


@pytest.mark.parametrize(
    ("settings", "message"), [({}, "never varies"), ({"rule": "reward"}, "none of 1 episodes")]
)
def test_missing_signal_error_lists_rules(settings, message):
    with pytest.raises(RewardSimError, match=f"{message}.*goal.rule=reward.*goal.rule=termination"):
        get_goal_flags([make_raw_episode([-1, -1], False)], **settings)


def test_setting_overrides_goal_rule():
    episodes = [make_raw_episode([1, 1]), make_raw_episode([1, 3, 1], False)]
    assert get_goal_flags(episodes, rule="termination") == [True, False]
    assert get_goal_flags(episodes, rule="reward", threshold=2) == [False, True]


def test_episode_ends_at_first_goal():
    prefix, has_goal = GoalRule(kind="reward").truncate_at_goal(
        make_raw_episode([0, 1, 0, 1], False)
    )
    assert (has_goal, len(prefix), prefix.frames, prefix.steps_after_end) == (True, 2, 3, 2)
