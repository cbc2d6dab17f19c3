"""The run directory of a VLAE."""

from typing import Any

from pydantic import BaseModel, model_validator

from rewardsim_tf.runs.directory import Header, RunDirectory
from rewardsim_tf.vlae.config import VlaeSettings


class VlaeRecord(Header):
    """The contents of run.json.

    Attributes:
        classes: the names of the environments or subdirectories, in label order.
        channels: the number of image channels.
        frames: the number of training frames.
        fingerprint: a checksum of the training frames, if they come from `images`.
    """

    kind: str = "vlae"
    classes: tuple[str, ...]
    channels: int
    frames: int
    fingerprint: int | None


class VlaeProgress(BaseModel):
    """The training state besides the weights.

    Attributes:
        step: the number of updates.
        validated_at: the step of the last validation.
        seconds: the total training time.
    """

    format: int = 2
    step: int = 0
    validated_at: int = 0
    seconds: float = 0.0

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        # Format 1 has no checkpoint between a round and its validation.
        is_format_1 = fields.get("format") == 1
        return {"step": fields["step"], "validated_at": fields["step"]} if is_format_1 else fields

    def is_finished(self, settings: VlaeSettings) -> bool:
        """Return whether `settings.steps` updates have been made and validated."""
        return self.validated_at >= settings.steps


class VlaeRun(RunDirectory[VlaeSettings, VlaeRecord, VlaeProgress]):
    """The directory that `vlae train` writes."""

    settings_type, record_type, progress_type = VlaeSettings, VlaeRecord, VlaeProgress
    adjustable = (*RunDirectory.adjustable, "steps")
