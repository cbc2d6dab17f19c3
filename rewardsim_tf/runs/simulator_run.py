"""A simulator's run. Reading one of format 1 gives format 2, and modifies no file."""

import json
import zipfile
from pathlib import Path
from typing import Any

from pydantic import Field

from rewardsim_tf.core.errors import wrap_errors
from rewardsim_tf.core.grid_shape import GridShape
from rewardsim_tf.core.task import Task
from rewardsim_tf.runs.directory import (
    CORRUPT_FILE_HINT,
    MAX_FORMAT,
    PROGRESS_MEMBER,
    Header,
    RunDirectory,
)
from rewardsim_tf.runs.migrations import migrate_progress, migrate_record
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.format1 import find_format_1_defaults
from rewardsim_tf.settings.loading import flatten_settings, load_settings, parse_yaml
from rewardsim_tf.settings.simulator import Settings


class RunRecord(Header):
    """The contents of run.json.

    Attributes:
        fingerprint: a checksum of the logged episodes, or of the first ones collected.
        decisions: by dotted name, the resolved value of each setting that was unset or `auto`.
        grid_shape: the cells of a grid latent, or None for a flat one.
    """

    format: int = MAX_FORMAT
    task: Task
    fingerprint: str
    decisions: dict[str, Any] = Field(default_factory=dict)
    grid_shape: GridShape | None = None


class Run(RunDirectory[Settings, RunRecord, TrainingState]):
    """The directory that `train` writes."""

    settings_type, record_type, progress_type = Settings, RunRecord, TrainingState
    adjustable = (
        *RunDirectory.adjustable,
        *("steps", "max_steps", "minutes", "stop_at", "collect.steps"),
        "plan.",
    )
    different_run_hint = "Choose another --out, with --init to fine-tune this one."

    @property
    def episodes(self) -> Path:
        """The directory of the episodes that were collected from an environment."""
        return self.path / "episodes"

    def record(self) -> RunRecord:
        """Read run.json, as format 2."""
        record = super().record()
        if record.format > 1:
            return record
        model = self._read_checkpoint_json("config.json") if self.model_file.exists() else None
        with wrap_errors(f"Can't migrate {self.path} from format 1", CORRUPT_FILE_HINT):
            stored = json.loads(self.record_file.read_bytes())
            return RunRecord.model_validate(migrate_record(stored, model and model["config"]))

    def progress(self) -> TrainingState:
        """Read the training state from the checkpoint, as format 2, without loading the model."""
        state = super().progress()
        if state.format > 1:
            return state
        with wrap_errors(f"Can't migrate {self.model_file} from format 1", CORRUPT_FILE_HINT):
            return migrate_progress(self._read_checkpoint_json(PROGRESS_MEMBER), self.settings())

    def check_compatible(self, settings: Settings) -> None:
        """Raise a RewardSimError unless the directory is empty or holds a run with `settings`.

        Where format 1 stored a default, its command may have passed that value or none. So both
        that value and the current default match.
        """
        if self.exists():
            stored = dict(flatten_settings(self.settings()))
            requested = dict(flatten_settings(settings))
            defaults = dict(flatten_settings(load_settings(None, {"recipe": stored["recipe"]})))
            values = parse_yaml(self.settings_file.read_bytes(), str(self.settings_file))
            matching = {
                name: stored[name]
                for name, format_1_default in find_format_1_defaults(values).items()
                if requested[name] in (format_1_default, defaults[name])
            }
            settings = load_settings(None, requested, matching) if matching else settings
        super().check_compatible(settings)

    def _read_checkpoint_json(self, member: str) -> Any:
        with (
            wrap_errors(f"Can't read {self.model_file}", CORRUPT_FILE_HINT),
            zipfile.ZipFile(self.model_file) as archive,
        ):
            return json.loads(archive.read(member))
