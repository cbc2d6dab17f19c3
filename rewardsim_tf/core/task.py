"""Episodes as model inputs: validated against the spec and labeled with the goal."""

from dataclasses import dataclass, field

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.features import Feature
from rewardsim_tf.core.goal_rule import GOAL_CHOICES, NO_GOAL, GoalRule
from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.spec import Actions, Arrays, Record, Spec, format_choices


@dataclass(frozen=True, eq=False)
class LabeledEpisode:
    """An episode of T steps, up to its goal.

    Attributes:
        observations: per leaf of the spec, `[T + 1, ...]`.
        actions: `[T]` indices from zero.
        rewards: `[T]`.
        action_masks: `[T + 1, num_actions]`, if the episode has action masks.
        is_success, is_failure: whether the last step reaches the goal, or terminates without it.
        has_final_observation: false where the last observation was not logged, and is padding.
        features: by name, `[T + 1, size]`.
        alternative_observations: per leaf `[T, ...]`, the result of another action, if simulated.
    """

    observations: Arrays
    actions: np.ndarray
    rewards: np.ndarray
    action_masks: np.ndarray | None
    is_success: bool
    is_failure: bool
    has_final_observation: bool
    features: Arrays = field(default_factory=dict)
    alternative_observations: Arrays = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def nbytes(self) -> int:
        """The total size of the arrays."""
        groups = (self.observations, self.features, self.alternative_observations)
        arrays = [self.actions, self.rewards, self.action_masks]
        arrays += [array for group in groups for array in group.values()]
        return sum(array.nbytes for array in arrays if array is not None)


class Task(Record):
    """What a run learns: its inputs, its goal, and the objective of its plans."""

    spec: Spec
    goal: GoalRule
    objective: Objective
    features: tuple[Feature, ...] = ()

    def __str__(self) -> str:
        if self.objective.has_goal:
            criterion = "the best return" if self.objective.kind == "return" else "the fewest steps"
            return f"The goal is {self.goal}. Plans reach it with {criterion}."
        return f"{NO_GOAL} {GOAL_CHOICES}"

    def label_episode(self, episode: Episode) -> LabeledEpisode:
        """Return `episode` up to its first goal, cast to the spec, with action indices."""
        episode, has_goal = self.goal.truncate_at_goal(episode)
        try:
            observations = self.spec.validate_and_cast(episode.observations)
        except RewardSimError as error:
            raise RewardSimError(f"{episode.origin}: {error}") from None
        action_masks, row_count = episode.action_masks, len(episode) + 1
        if action_masks is not None and action_masks.shape[1:] != (self.spec.actions.size,):
            raise episode.error(
                f"its action masks have shape {action_masks.shape[1:]}, "
                f"but there are {self.spec.actions.size} actions"
            )
        return LabeledEpisode(
            observations={name: _pad_rows(leaf, row_count) for name, leaf in observations.items()},
            actions=_get_action_indices(episode, self.spec.actions),
            rewards=episode.rewards.astype(np.float32),
            action_masks=None if action_masks is None else _pad_rows(action_masks, row_count),
            # A goal that depends on the episode's target is not a function of the frame.
            is_success=has_goal and not self.goal.is_goal_conditioned,
            is_failure=episode.terminated and not has_goal,
            has_final_observation=episode.frames == row_count,
            features={
                feature.name: feature.get_values(episode).astype(np.float32)
                for feature in self.features
            },
            alternative_observations=episode.alternative_observations
            and self.spec.validate_and_cast(episode.alternative_observations),
        )


def _pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    return array if len(array) == row_count else np.concatenate([array, array[-1:]])


def _get_action_indices(episode: Episode, actions: Actions) -> np.ndarray:
    indices = actions.get_indices(episode.actions)
    if (indices < 0).any():
        step = int(indices.argmin())
        raise episode.error(
            f"the action at step {step} is {episode.actions[step].item()!r}, "
            f"which is none of {format_choices(actions.names)}"
        )
    return indices
