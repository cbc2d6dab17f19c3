"""The one Episode type."""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import Arrays


@dataclass(frozen=True, eq=False)
class Episode:
    """T steps. Action `t`, taken in observation `t`, gives reward `t` and observation `t + 1`.

    Attributes:
        observations: per leaf `[T + 1, ...]`, or `[T, ...]` if the final one was not logged.
            A leaf of text categories has a string dtype.
        actions: `[T]` integers or names if they are discrete, otherwise `[T, ...]`.
        rewards: `[T]`.
        terminated: whether the last step terminated the episode. False if it was truncated.
        successes: `[T]`, `is_success` after each step, if the source has it.
        action_masks: `[frames, num_actions]`, the allowed actions, if the source has them.
        features: by name, `[at most T + 1, size]`, with NaN for missing values.
        alternative_observations: per leaf `[T, ...]`, the result of another action, if simulated.
        has_target: whether the environment provided this episode's goal as `target_observation`.
        steps_after_end: the number of steps that a file holds after this episode's termination.
        end_is_certain: false if the source does not distinguish termination from truncation.
        origin: the episode's location in a file or an environment, for error messages.
    """

    observations: Arrays
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    successes: np.ndarray | None = None
    action_masks: np.ndarray | None = None
    features: Arrays = field(default_factory=dict)
    alternative_observations: Arrays = field(default_factory=dict)
    has_target: bool = False
    steps_after_end: int = 0
    end_is_certain: bool = True
    origin: str = "episode"

    def __post_init__(self) -> None:
        step_count = len(self)
        if self.rewards.shape != (step_count,):
            raise self.error(
                f"it has {step_count} actions but rewards of shape {self.rewards.shape}"
            )
        if not self.observations:
            raise self.error("it has no numeric observation")
        for name, values in self.observations.items():
            if len(values) != self.frames or self.frames not in (step_count, step_count + 1):
                raise self.error(
                    f"it has {step_count} actions but {len(values)} rows of {name}",
                    "Every observation leaf must have one row per action, or one more",
                )
        arrays = {**self.observations, "reward": self.rewards, "action": self.actions}
        for name, values in arrays.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                step = np.argwhere(~np.isfinite(values))[0][0]
                raise self.error(f"{name} is NaN, infinite or blank at step {step}")

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def frames(self) -> int:
        """The number of observations: T + 1, or T."""
        return len(next(iter(self.observations.values())))

    @property
    def nbytes(self) -> int:
        """The total size of the arrays."""
        groups = (self.observations, self.features, self.alternative_observations)
        arrays = [self.actions, self.rewards, self.successes, self.action_masks]
        arrays += [array for group in groups for array in group.values()]
        return sum(array.nbytes for array in arrays if array is not None)

    def checksum(self, previous: int = 0) -> int:
        """Continue the CRC-32 `previous` over the observations, actions and rewards."""
        leaves = (leaf for _, leaf in sorted(self.observations.items()))
        for array in (*leaves, self.actions, self.rewards):
            previous = zlib.crc32(np.ascontiguousarray(array).data, previous)
        return previous

    def head(self, steps: int) -> Episode:
        """Return the first `steps` steps, as an episode that terminates there."""
        return replace(
            self,
            observations={name: leaf[: steps + 1] for name, leaf in self.observations.items()},
            actions=self.actions[:steps],
            rewards=self.rewards[:steps],
            terminated=True,
            successes=None if self.successes is None else self.successes[:steps],
            action_masks=None if self.action_masks is None else self.action_masks[: steps + 1],
            features={name: rows[: steps + 1] for name, rows in self.features.items()},
            alternative_observations={
                name: leaf[:steps] for name, leaf in self.alternative_observations.items()
            },
            steps_after_end=self.steps_after_end + len(self) - steps,
        )

    def error(self, cause: str, hint: str = "Correct or remove that episode") -> RewardSimError:
        """Return an error whose message has this episode's origin, `cause` and `hint`."""
        return RewardSimError(f"{self.origin}: {cause}. {hint}.")
