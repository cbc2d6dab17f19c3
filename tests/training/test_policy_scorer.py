"""Keeping the best weights, with a model whose only weight is the return of its episodes."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.spaces import make_numbered_actions
from rewardsim_tf.core.task import LabeledEpisode
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.loading import load_settings
from rewardsim_tf.training.policy_scorer import PolicyScorer

LOOP = SimpleNamespace(suspend_checkpoints=nullcontext)


class ConstantReturn:
    """Both the model and its source of episodes."""

    objective = Objective(kind="return", has_goal=False)
    task = SimpleNamespace(spec=SimpleNamespace(actions=make_numbered_actions(0, 2)))
    settings = load_settings(None, {"validation.episodes": 2, "stop_at": 100})

    def __init__(self, value):
        self.value, self.num_episodes = value, 0

    def get_weights(self):
        return [np.array(self.value)]

    def set_weights(self, weights):
        self.value = weights[0].item()

    def iterate_validation_episodes(self, model, state, indices, should_stop):
        for _ in indices:
            self.num_episodes += 1
            steps = np.zeros(1, np.int32), np.float32([self.value])
            yield LabeledEpisode({"observation": np.zeros(2)}, *steps, None, False, False, True)


@pytest.mark.parametrize(
    ("final_return", "max_episodes", "expected"), [(2, 100, 9), (12, 100, 12), (2, 15, 2)]
)
def test_restored_best_weights_win_only_complete_comparison(final_return, max_episodes, expected):
    model, state = ConstantReturn(9), TrainingState(last_step=100)
    scorer = PolicyScorer(model, model, state)
    assert scorer.score_policy(lambda: False)["return"] == 9
    resumed = PolicyScorer(model, model, state)
    resumed.load_members(scorer.get_members())
    model.value = final_return
    buffer = resumed.select_final_weights(LOOP, lambda: model.num_episodes >= max_episodes)
    assert model.value == buffer.read_column("reward").max() == expected


def test_truncated_episodes_give_no_score_and_do_not_reach_stop_at():
    model, state = ConstantReturn(500), TrainingState(step=10, last_step=100)
    assert PolicyScorer(model, model, state).score_policy(lambda: model.num_episodes > 0) == {}
    assert (state.best_score, state.last_step) == (None, 100)
