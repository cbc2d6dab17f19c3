"""The run directory of a Rainbow agent."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, model_validator

from rewardsim_tf.core.spec import Spec
from rewardsim_tf.rainbow.config import RainbowSettings
from rewardsim_tf.runs.directory import Header, RunDirectory


class RainbowRecord(Header):
    """The contents of run.json.

    Attributes:
        spec: the observation leaves and the actions.
        history: the number of frames in a state.
    """

    kind: str = "rainbow"
    spec: Spec
    history: int


class RainbowProgress(BaseModel):
    """The training state besides the weights and the replay buffer.

    Attributes:
        step: the number of environment steps.
        validated_at: the step of the last validation.
        seconds: the total training time.
        episode_count: the number of episodes started.
        best_return: the highest mean return of a validation after the first update.
        is_learning: whether the first update has been made.
        is_support_fitted: whether the support has been fitted to a nonzero return.
        support_changed_at: the step of its last change after the first update.
    """

    format: int = 2
    step: int = 0
    validated_at: int = 0
    seconds: float = 0.0
    episode_count: int = 0
    best_return: float | None = None
    is_learning: bool = False
    is_support_fitted: bool = False
    support_changed_at: int = 0

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("format") != 1:
            return fields
        return {
            "step": fields["step"],
            "validated_at": fields["validated_at"],
            "episode_count": fields["episodes"],
            "best_return": fields["best"],
            "is_learning": fields["learning"],
            "is_support_fitted": fields["learning"],
        }

    def is_finished(self, settings: RainbowSettings) -> bool:
        """Return whether a trained network has reached `settings.steps` or `settings.stop_at`."""
        if not self.is_learning or self.best_return is None:
            return False
        has_reached_return = settings.stop_at is not None and self.best_return >= settings.stop_at
        return has_reached_return or self.validated_at >= settings.steps


class RainbowRun(RunDirectory[RainbowSettings, RainbowRecord, RainbowProgress]):
    """The directory that `rainbow train` writes."""

    settings_type, record_type, progress_type = RainbowSettings, RainbowRecord, RainbowProgress
    adjustable = (*RunDirectory.adjustable, "steps", "stop_at")

    @property
    def replay_directory(self) -> Path:
        """The directory of the replay buffer's frames."""
        return self.path / "replay"
