"""The export of a model that has learned the rotation game solves it."""

from functools import reduce

import numpy as np
import tensorflow as tf

import rewardsim_tf as rs
from rewardsim_tf.envs.digit_rules import GAMES
from tests.helpers import reaches_rotation_goal


def test_saved_model_reaches_the_goal_with_only_tensorflow(rotation_export, rotation_games):
    frames, states = rotation_games
    model = tf.saved_model.load(rotation_export / "1")
    outputs = model.signatures["serving_default"](observation=frames)
    assert set(outputs) == {"actions", "length", "probability", "found", "value"}
    actions = outputs["actions"].numpy()
    assert (actions.dtype, actions.shape) == (np.int32, (50, 5))
    np.testing.assert_array_equal((actions >= 0).sum(axis=1), outputs["length"])
    assert (
        sum(map(reaches_rotation_goal, states, (row[row >= 0] for row in actions), strict=True))
        >= 48
    )


def test_plan_reaches_a_target_observation(rotation_export, rotation_games):
    frames, states = rotation_games
    plans = rs.load(rotation_export).plan_many(frames, frames[::-1])
    success_count = sum(
        reduce(GAMES["rotation"].move, plan.actions, state) == target_state
        for plan, state, target_state in zip(plans, states, states[::-1], strict=True)
    )
    assert success_count >= 46
