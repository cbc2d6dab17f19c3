"""Inferring the task from the first episodes: its spec, goal, objective and features."""

from collections.abc import Sequence

from rewardsim_tf.autoconfig.objective_inference import choose_objective
from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.features import Feature
from rewardsim_tf.core.goal_rule import GoalRule
from rewardsim_tf.core.spec import Leaf, Spec
from rewardsim_tf.core.task import Task
from rewardsim_tf.settings.simulator import Settings


def infer_task(
    spec: Spec,
    rule: GoalRule,
    episodes: Sequence[Episode],
    settings: Settings,
    model_spec: Spec | None,
) -> Task:
    """Return the task of `episodes`, whose spec is `spec`.

    Args:
        model_spec: the spec of an existing model, which is kept if the episodes fit it.
    """
    return Task(
        spec=spec if model_spec is None else merge_specs(spec, model_spec),
        goal=rule,
        objective=choose_objective(rule, episodes, settings),
        features=tuple(
            Feature.measure(name, feature, episodes) for name, feature in settings.features.items()
        ),
    )


def merge_specs(spec: Spec, model_spec: Spec) -> Spec:
    """Return `model_spec`, with the actions and the categories that either spec's episodes had."""
    if _describe_spec(spec) != _describe_spec(model_spec):
        raise RewardSimError(
            f"The model takes {_describe_spec(model_spec)}, but the episodes have "
            f"{_describe_spec(spec)}. Use the same spaces, or start a new run without --init."
        )
    untried = tuple(index for index in model_spec.actions.untried if index in spec.actions.untried)
    actions = model_spec.actions.model_copy(update={"untried": untried})
    leaves = tuple(map(_merge_logged_codes, spec.leaves, model_spec.leaves, strict=True))
    return model_spec.model_copy(update={"actions": actions, "leaves": leaves})


def _merge_logged_codes(leaf: Leaf, model_leaf: Leaf) -> Leaf:
    """Return `model_leaf` with the union of the codes, or with none if either accepts any code."""
    is_restricted = leaf.logged_codes and model_leaf.logged_codes
    codes = sorted({*leaf.logged_codes, *model_leaf.logged_codes}) if is_restricted else []
    return model_leaf.model_copy(update={"logged_codes": tuple(codes)})


def _describe_spec(spec: Spec) -> str:
    leaves = ", ".join(f"{leaf.name} {leaf.shape}" for leaf in spec.leaves)
    return f"{leaves} and {spec.actions.size} actions from {spec.actions.start}"
