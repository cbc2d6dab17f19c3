"""Matching the actions of an initial model to those of new episodes."""

import numpy as np
import pytest
import tensorflow as tf

from rewardsim_tf.autoconfig.defaults import apply_defaults
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.goal_rule import GoalRule
from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.spec import Actions, Leaf, Spec
from rewardsim_tf.core.task import Task
from rewardsim_tf.models.building import build_simulator
from rewardsim_tf.settings.loading import load_settings
from rewardsim_tf.training.action_matching import match_actions, permute_actions, renumber_spec
from tests.training.tasks import MINIMAL

SPEC = Spec(
    leaves=(Leaf(name="observation", shape=(1,), dtype="float32", kind="vector"),),
    actions=Actions(names=("a", "b", "c"), masked=True, untried=(0,)),
)


@pytest.mark.parametrize(
    ("model", "source", "is_ordered", "expected"),
    [
        ("abc", "CAB", False, [2, 0, 1]),
        ("abc", "012", True, [0, 1, 2]),
        ("012", "abc", False, [0, 1, 2]),
        ("abc", "abd", True, [0, 1, 2]),
        ("abc", "012", False, None),
        ("abc", "bad", True, None),
        ("abc", "ab", True, None),
    ],
)
def test_actions_match_by_name_or_unambiguous_position(model, source, is_ordered, expected):
    actions = Actions(names=tuple(model)), Actions(names=tuple(source))
    if expected is None:
        with pytest.raises(RewardSimError, match="actions"):
            match_actions(*actions, is_ordered=is_ordered)
    else:
        assert match_actions(*actions, is_ordered=is_ordered) == expected


def test_renumbered_spec_keeps_untried_action_by_name():
    actual = renumber_spec(SPEC, Actions(names=("c", "a", "b"), start=1)).actions
    assert actual == Actions(names=("c", "a", "b"), start=1, masked=True, untried=(1,))


def test_permuted_parts_follow_cyclic_order():
    task = Task(spec=SPEC, goal=GoalRule(kind="reward"), objective=Objective())
    settings = apply_defaults(load_settings(None, MINIMAL), "vector")
    model = build_simulator(task, settings, [{"observation": np.float32([[0], [1]])}])
    parts, latent = (
        permute_actions(model, [2, 0, 1]),
        model.encode({"observation": np.ones((3, 1))}),
    )
    np.testing.assert_allclose(
        parts["transition"]([latent, tf.constant([0, 1, 2])])["state"],
        model.transition([latent, tf.constant([2, 0, 1])])["state"],
    )
    expected_mask = model.goaler(latent)["allowed"].numpy()[:, [2, 0, 1]]
    np.testing.assert_allclose(parts["goaler"](latent)["allowed"], expected_mask)
