"""Rainbow's settings. docs/settings.md is generated from them."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.settings.base import Count, Fraction, Positive, RunSettings, Seed, Units, Weight
from rewardsim_tf.settings.env import EnvSettings

ATARI_HISTORY = 4

_LayerSizes = Annotated[list[Annotated[Count, Field(le=16)]], Field(min_length=1)]


class RainbowSettings(RunSettings):
    PRESETS: ClassVar[str] = "rainbow"

    seed: Seed = 0
    """Seeds the weights, the episodes, the noise and the batches."""
    steps: Count = 100_000
    """Environment steps to train for. Raising it and rerunning continues the run."""
    stop_at: float | None = None
    """Stop early once the mean return of a validation is at least this."""
    embedding: str | None = None
    """A run of `vlae train` or of `train`, whose latent vector is concatenated to each frame."""
    history: Annotated[Count, Field(le=32)] | None = None
    """Frames in a state. Unset: 4 in an Atari game, else 1."""
    filters: Annotated[list[Units], Field(min_length=1)] = [32, 32, 32]
    """Filters of each convolution."""
    kernels: _LayerSizes = [8, 4, 3]
    """Kernel size of each convolution. A categorical grid uses 3, with stride 1."""
    strides: _LayerSizes = [4, 2, 2]
    """Stride of each convolution."""
    hidden: Units = 256
    """Hidden units of the value stream and of the advantage stream."""
    noise: Weight = 0.5
    """Initial noise scale of the noisy layers, before division by the square root of the fan-in."""
    atoms: Annotated[Count, Field(ge=2, le=1001)] = 51
    """Atoms of the return distribution."""
    support: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    """A fixed `[min, max]` to which returns are clipped. Unset: it grows to cover every return."""
    reward_clip: Positive | None = None
    """Clip training rewards to this magnitude. Unset: 1 in an Atari game, else no clipping."""
    discount: Annotated[Fraction, Field(lt=1)] = 0.99
    """The discount factor."""
    multi_step: Annotated[Count, Field(le=200)] = 5
    """The n of the n-step returns."""
    capacity: Count = 100_000
    """Frames in the replay buffer."""
    priority: Fraction = 0.5
    """A transition is sampled in proportion to its loss to this power."""
    importance: Fraction = 0.4
    """The initial importance-sampling exponent. It rises linearly to 1 at `steps`."""
    learn_from: Count = 1_600
    """Environment steps with a random policy before the first update."""
    learn_every: Count = 2
    """Environment steps between updates."""
    target_every: Count = 500
    """Environment steps between copies to the target network."""
    batch: Annotated[Count, Field(le=4096)] = 32
    """Batch size."""
    lr: Positive = 5e-4
    """Adam's learning rate."""
    epsilon: Positive = 1.5e-4
    """Adam's epsilon."""
    round_steps: Count = 5_000
    """Environment steps between validations."""
    validation_episodes: Annotated[Count, Field(le=10_000)] = 10
    """Episodes in a validation."""
    validation_steps: Count | None = None
    """The step at which validation episodes are truncated. Unset: as for other episodes."""
    keep: Literal["best", "last"] = "best"
    """The weights that are evaluated and exported: of the best validation, or of the last."""
    checkpoint_seconds: Weight = 60
    """Minimum time between checkpoints."""
    env: EnvSettings = EnvSettings()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        lengths = [len(sizes) for sizes in (self.filters, self.kernels, self.strides)]
        if len(set(lengths)) > 1:
            raise ValueError(
                f"'filters', 'kernels' and 'strides' must have equal lengths, got {lengths}"
            )
        if self.support and self.support[0] >= self.support[1]:
            raise ValueError(f"'support' must be [min, max] with min < max, got {self.support}")
        min_capacity = 4 * (self.multi_step + (self.history or ATARI_HISTORY))
        if self.capacity < min_capacity:
            raise ValueError(
                f"'capacity' must be at least 4 * (multi_step + history) = {min_capacity}, "
                f"got {self.capacity}"
            )
        return self

    def check_reaches_first_update(self) -> None:
        """Refuse a step budget that ends before the first update.

        This is not a validator, because the settings of a stored run must always load.
        """
        earliest_step = max(self.learn_from, self.multi_step)
        first_update = math.ceil(earliest_step / self.learn_every) * self.learn_every
        if self.steps < first_update:
            raise RewardSimError(
                f"steps={self.steps} ends before the first update, at step {first_update} "
                f"(learn_from={self.learn_from}, learn_every={self.learn_every}, "
                f"multi_step={self.multi_step}). Raise steps, or lower learn_from."
            )
