"""The result of one `reset` or `step`, and stacking a sequence of them into an Episode."""

from typing import Any, NamedTuple

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.features import stack_feature_rows
from rewardsim_tf.core.spec import Arrays


class TimeStep(NamedTuple):
    """An observation and, unless it starts an episode, the transition that produced it.

    Attributes:
        leaves: by leaf name, the observation in the declared shape and dtype.
        mask: bool `[num_actions]`, the allowed actions, if the environment reports them.
        info_features: by feature name, the value in `info`.
        success: `info["is_success"]`, if present.
        alternative_leaves: the result of another action, if `records_alternatives` is set.
    """

    leaves: Arrays
    mask: np.ndarray | None
    info_features: dict[str, Any]
    success: bool | None
    action: int | None = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    alternative_leaves: Arrays = {}  # noqa: RUF012


def stack_time_steps(time_steps: list[TimeStep], has_target: bool, origin: str) -> Episode:
    """Return an episode of `T` steps.

    Args:
        time_steps: `T + 1` elements: the result of `reset`, then those of `step`.
        has_target: whether `reset` returned a `target_observation`.
        origin: the name of the episode in error messages.
    """
    transitions = time_steps[1:]
    return Episode(
        observations=_stack_leaves([step.leaves for step in time_steps]),
        actions=np.array([step.action for step in transitions], np.int64),
        rewards=np.array([step.reward for step in transitions], np.float64),
        terminated=time_steps[-1].terminated,
        successes=_stack_optional([step.success for step in transitions], False),
        action_masks=_stack_optional([step.mask for step in time_steps], True),
        features={
            name: stack_feature_rows(name, [step.info_features[name] for step in time_steps])
            for name in time_steps[0].info_features
        },
        alternative_observations=_stack_leaves([step.alternative_leaves for step in transitions])
        if transitions
        else {},
        has_target=has_target,
        origin=origin,
    )


def _stack_leaves(observations: list[Arrays]) -> Arrays:
    return {name: np.array([leaves[name] for leaves in observations]) for name in observations[0]}


def _stack_optional(values: list[Any], fill_value: bool) -> np.ndarray | None:
    """Stack `values` as booleans, with `fill_value` for None. Return None if all are None."""
    first_value = next((value for value in values if value is not None), None)
    if first_value is None:
        return None
    default = np.full(np.shape(first_value), fill_value)
    return np.array([default if value is None else value for value in values], bool)
