"""The `data.*` settings."""

from typing import Literal

from rewardsim_tf.settings.base import Section

Role = Literal[
    "observation",
    "next_observation",
    "action",
    "reward",
    "terminated",
    "truncated",
    "is_first",
    "is_last",
    "success",
    "action_mask",
    "episode",
    "env",
    "step",
]


class DataSettings(Section):
    path: str | None = None
    """A file or directory of logged episodes. Training then collects nothing."""
    fields: dict[Role, str | list[str]] = {}
    """Your names for the fields, such as `{action: move, observation: [x, y]}`."""
    layout: Literal["transitions", "rlds", "dreamer-v2", "dreamer-v3"] | None = None
    """The row alignment of arrays and tables. Needed only where the fields leave it ambiguous."""
    autoreset: Literal["auto", "next-step", "same-step", "disabled"] = "auto"
    """The autoreset mode of the vector environment that was logged."""
    text_columns: list[str] = []
    """Table columns to read as categories or action names, whatever their cells contain."""
    decimal: Literal["auto", "point", "comma"] = "auto"
    """The decimal mark of a CSV file. Needed only where its numbers are ambiguous."""
    encoding: str | None = None
    """The encoding of a CSV file, such as `shift_jis`. Unset: Unicode, or Windows-1252."""
