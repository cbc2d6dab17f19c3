"""The VLAE's settings. docs/settings.md is generated from them."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rewardsim_tf.settings.base import Count, Positive, RunSettings, Seed, Units, Weight
from rewardsim_tf.settings.env import EnvSettings

IMAGE_SIZE, NUM_LEVELS = 96, 4


class VlaeSettings(RunSettings):
    PRESETS: ClassVar[str] = "vlae"

    seed: Seed = 0
    """Seeds the weights, the frames and the batches."""
    steps: Count = 12_000
    """Updates to train for. Raising it and rerunning continues the run."""
    games: Annotated[list[str], Field(min_length=1)] = [
        *("AirRaid", "Atlantis", "Gravitar", "NameThisGame", "Riverraid"),
        *("Seaquest", "Solaris", "SpaceInvaders", "TimePilot", "Zaxxon"),
    ]
    """Atari games to collect frames from, one class per game. Ignored with `images` or `env.id`."""
    images: str | None = None
    """A directory of images, with one subdirectory per class."""
    frames: Annotated[Count, Field(ge=10)] = 4_000
    """Training frames per environment. A further 10% are collected for validation."""
    stack: Annotated[Count, Field(le=8)] = 1
    """Consecutive frames that are encoded together."""
    widths: Annotated[list[Units], Field(min_length=5, max_length=5)] = [16, 32, 48, 64, 96]
    """Filters of the first convolution, and then of each ladder level."""
    strides: Annotated[list[Literal[1, 2]], Field(min_length=1, max_length=4)] = [2]
    """Strides of the convolutions in a ladder level: a 2, and then any number of 1s."""
    latent: Units = 21
    """Latent dimensions per ladder level."""
    coordinates: bool = True
    """CoordConv: every convolution also receives row and column coordinates."""
    conditional: bool = True
    """Instance normalization has a scale and a shift per class."""
    deviation: Positive = 0.1
    """The Gaussian decoder's standard deviation, for pixels in [-1, 1]. Lower keeps more detail."""
    moving_weight: Positive = 8.0
    """Loss weight of foreground pixels relative to background pixels, to retain small sprites."""
    batch: Annotated[Count, Field(le=4096)] = 16
    """Batch size."""
    lr: Positive = 2e-3
    """Adam's learning rate."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """The learning-rate schedule. `cosine` warms up, and then decays to zero at `steps`."""
    round_steps: Count = 500
    """Updates between validations."""
    checkpoint_seconds: Weight = 60
    """Minimum time between checkpoints."""
    env: EnvSettings = EnvSettings()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.images and self.env.id:
            raise ValueError(f"Set only one of 'images' and 'env.id', got env.id={self.env.id!r}")
        if self.images and self.stack > 1:
            raise ValueError(f"Setting 'stack' must be 1 with 'images', got {self.stack}")
        if self.strides.count(2) != 1 or self.strides[0] != 2:
            raise ValueError(f"Setting 'strides' must be a 2 and then only 1s, got {self.strides}")
        return self
