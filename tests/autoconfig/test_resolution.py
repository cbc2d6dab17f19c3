import numpy as np
import pytest

from rewardsim_tf.autoconfig.defaults import apply_decisions, classify_observation, get_defaults
from rewardsim_tf.autoconfig.objective_inference import choose_objective
from rewardsim_tf.autoconfig.resolution import Resolution, resolve_settings
from rewardsim_tf.core.goal_rule import GoalRule
from rewardsim_tf.core.grid_shape import GridShape
from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.spec import Leaf
from rewardsim_tf.settings.loading import flatten_settings, load_settings
from tests.builders import IMAGE_LEAF, VECTOR_LEAF, make_episode, make_task

CATEGORY_LEAF = Leaf(name="observation", shape=(), dtype="int64", kind="codes")
VECTOR_PREFILL = [make_episode(0, 5).observations]


def resolve(overrides=None, task=None, prefill=VECTOR_PREFILL, initial=None):
    """Return the resolved settings, and the resolution."""
    settings = load_settings(None, overrides or {})
    resolution = resolve_settings(settings, task or make_task(), prefill, initial)
    return apply_decisions(settings, resolution.decisions), resolution


@pytest.mark.parametrize(
    ("leaves", "is_grid", "expected"),
    [
        ([CATEGORY_LEAF], False, "categorical"),
        ([CATEGORY_LEAF, VECTOR_LEAF], False, "vector"),
        ([VECTOR_LEAF, IMAGE_LEAF], False, "image"),
        ([IMAGE_LEAF], True, "grid"),
    ],
)
def test_observation_kind_follows_leaves(leaves, is_grid, expected):
    assert classify_observation(leaves, is_grid) == expected


def test_resolution_fills_every_learning_setting_and_is_idempotent(caplog):
    with caplog.at_level("INFO", "rewardsim_tf"):
        settings, resolution = resolve()
    sections = ("lr", "collect", "buffer", "batch", "model", "loss", "validation")
    values = {k: v for k, v in flatten_settings(settings) if k.startswith(sections)}
    assert [name for name, value in values.items() if value in (None, "auto")] == ["model.encoder"]
    assert all(f"{name}={value}" in caplog.text for name, value in resolution.decisions.items())
    assert settings.loss.consistency == get_defaults("vector")["loss.consistency"]
    assert resolve_settings(settings, make_task(), VECTOR_PREFILL).decisions == {}


def test_explicit_values_are_kept_including_zero():
    overrides = {"lr": 0.123, "model.memory": 0, "loss.consistency": 0, "batch.jitter": "always"}
    settings, resolution = resolve(overrides)
    assert dict(flatten_settings(settings)).items() >= overrides.items()
    assert not overrides.keys() & resolution.decisions.keys()


def test_resolution_keeps_overrides_of_thesis_recipe():
    settings, _ = resolve({"recipe": "thesis", "steps": None, "model.outcomes": 3})
    assert (settings.steps, settings.clip_norm, settings.model.outcomes) == (None, None, 3)


def test_collection_uses_planner_only_with_q_heads():
    goal_conditioned = make_task(goal=GoalRule(kind="success", is_goal_conditioned=True))
    cases = [resolve(), resolve({"model.value": 0}), resolve(task=goal_conditioned)]
    assert [settings.collect.policy for settings, _ in cases] == ["planner", "random", "random"]


def test_task_without_goal_has_no_visit_cost():
    task = make_task((CATEGORY_LEAF,), objective=Objective(kind="return", has_goal=False))
    assert resolve(task=task, prefill=[{"observation": np.arange(5)}])[0].collect.visit_cost == 0


@pytest.mark.parametrize(("shift", "expected"), [(1, "never"), (12, "always")])
def test_images_are_augmented_only_if_step_changes_more_than_warp(shift, expected):
    frames = np.zeros((40, 28, 28), np.uint8)
    frames[::2, 8:20, 2:14] = frames[1::2, 8:20, 2 + shift : 14 + shift] = 255
    task = make_task((IMAGE_LEAF.model_copy(update={"shape": (28, 28)}),))
    assert resolve(task=task, prefill=[{"observation": frames}])[0].batch.jitter == expected


def test_fine_tuning_keeps_model_decisions_and_grid_of_initial_run():
    grid_shape = GridShape(leaf="observation", rows=3, columns=3)
    initial = Resolution({"model.outcomes": 7, "model.layout": "grid", "lr": 0.5}, grid_shape)
    settings, resolution = resolve({"batch.jitter": "never"}, make_task((IMAGE_LEAF,)), [], initial)
    assert (settings.model.outcomes, resolution.grid_shape) == (7, grid_shape)
    assert settings.lr == get_defaults("grid")["lr"]


@pytest.mark.parametrize(
    ("rule", "rewards", "plan_for", "expected"),
    [
        ("reward", [[0, 0, 1]], "auto", ("goal", 1)),
        ("reward", [[0, 5]], "return", ("return", 2.5)),
        ("termination", [[-2, -2, -2]], "auto", ("return", 2)),
        ("termination", [[-2, -2, -2]], "goal", ("goal", 1)),
        ("reward", [[2], [6]] * 4, "auto", ("return", 4)),
        ("reward", [[0, 1 / n] for n in range(1, 9)], "auto", ("goal", 1)),
        ("none", [[1] * 9 + [-1000]], "auto", ("return", 10)),
    ],
)
def test_objective_follows_rewards(rule, rewards, plan_for, expected):
    settings = load_settings(None, {"goal.plan_for": plan_for, "discount": 0.99})
    objective = choose_objective(
        GoalRule(kind=rule), list(map(make_raw_episode, rewards)), settings
    )
    assert (objective.kind, round(objective.reward_scale, 6)) == expected
    assert objective.has_goal == (rule != "none")
