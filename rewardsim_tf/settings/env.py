"""The `env.*` settings."""

from typing import Annotated

from pydantic import Field, JsonValue

from rewardsim_tf.settings.base import Count, Section

MAX_EPISODE_STEPS = 100_000
DEFAULT_DIGITS = "sample"


class EnvSettings(Section):
    id: str | None = None
    """A Gymnasium id, or `module:Id` to import `module` first."""
    args: dict[str, JsonValue] = {}
    """Keyword arguments for `gymnasium.make`."""
    wrappers: list[str] = []
    """Wrappers as `module:Name`, innermost first."""
    max_episode_steps: Annotated[Count, Field(le=MAX_EPISODE_STEPS)] | None = None
    """The truncation length. Unset: the environment's own limit, or 500 if it has none."""
    digits: str = DEFAULT_DIGITS
    """The games' images: `sample`, `tfds:NAME` or a directory of IDX files."""
