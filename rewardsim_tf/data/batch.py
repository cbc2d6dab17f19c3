"""The training batch: W windows of L consecutive frames of the replay buffer."""

from typing import Any, NamedTuple

type Tensor = Any


class Schedule(NamedTuple):
    """The scalars of one update that are functions of the step.

    Attributes:
        outcome_temperature: of the outcome posterior, as a fraction of a step's squared distance.
        warmup: from 0 to 1, the factor on the orthogonality loss. Negatives from other windows
            count once it is above 0.
        cooldown: 1 during the learning-rate decay, when latent noise is added, and else 0.
    """

    learning_rate: Tensor
    outcome_temperature: Tensor
    warmup: Tensor
    cooldown: Tensor


class Batch(NamedTuple):
    """A window may cross episode boundaries. Fields are float32 `[W, L]` unless stated.

    Attributes:
        observation: by leaf name, `[W, L, ...]`.
        action, reward: the index (int32) of the action taken at a frame, and its reward.
        has_next: 1 if the next frame of the window follows from that action.
        is_observed: 0 for a final frame that was not logged.
        goal, failure: 1 at the final frame of an episode that terminated in that way.
        episode_index: int32.
        is_uniform: `[W, 1]`, 0 for a window that was sampled for its goal or its error.
        extras: optional fields. `action_mask` `[W, L, A]`. `feature.<name>` `[W, L, size]`, NaN
            where missing. `alternative.<leaf>`, what another action at the frame before would have
            shown. `boost.<leaf>` `[1, ...]`, a goal frame, with `boost` `[1]`, 0 if there is none.
        value_bounds: `[2]`, the minimum and the maximum value that the buffer's rewards allow.
        goal_logit_adjustment: `[]`, the log of the factor by which goals are oversampled.
        seed: int32 `[2]`, for the random numbers of the update.
    """

    observation: dict[str, Tensor]
    action: Tensor
    reward: Tensor
    has_next: Tensor
    is_observed: Tensor
    goal: Tensor
    failure: Tensor
    episode_index: Tensor
    is_uniform: Tensor
    extras: dict[str, Tensor]
    value_bounds: Tensor
    goal_logit_adjustment: Tensor
    seed: Tensor
    schedule: Schedule

    def get_extras(self, prefix: str) -> dict[str, Tensor]:
        """Return the extras named `<prefix>.<name>`, by name."""
        return {
            key.removeprefix(f"{prefix}."): tensor
            for key, tensor in self.extras.items()
            if key.startswith(f"{prefix}.")
        }
