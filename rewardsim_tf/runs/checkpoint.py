"""A run's checkpoint: one .keras archive that also holds the optimizer and the progress."""

import zipfile
from collections.abc import Mapping

import keras
from pydantic import BaseModel

from rewardsim_tf.core.errors import wrap_errors
from rewardsim_tf.core.files import atomic_write
from rewardsim_tf.runs.directory import CORRUPT_FILE_HINT, PROGRESS_MEMBER, AnyRun

CUSTOM_LAYER_HINT = (
    "The file passes its checksums. If the model has custom layers, import the module that "
    "registers them first (rewardsim-tf --import MODULE ...). Otherwise compare the installed "
    "package versions with those in run.json."
)


def save_checkpoint(
    run: AnyRun,
    model: keras.Model,
    progress: BaseModel,
    extra_members: Mapping[str, bytes] | None = None,
) -> None:
    """Atomically replace the checkpoint of `run`.

    Args:
        run: the run directory.
        model: saved with its optimizer.
        progress: saved as JSON.
        extra_members: by name, other files to store in the archive.
    """
    with (
        wrap_errors(f"Can't write {run.model_file}", "Free some space, then rerun the command."),
        atomic_write(run.model_file) as temporary_path,
    ):
        model.save(temporary_path)
        with zipfile.ZipFile(temporary_path, "a") as archive:
            archive.writestr(PROGRESS_MEMBER, progress.model_dump_json())
            for name, content in (extra_members or {}).items():
                archive.writestr(name, content)


def read_checkpoint(run: AnyRun, *, compiled: bool = False) -> keras.Model:
    """Verify and load the model of `run`, with its optimizer if `compiled`.

    No module that the run names is imported, so custom layers must already be registered.
    """
    run.progress()
    context = f"Can't load {run.model_file}"
    with wrap_errors(context, CORRUPT_FILE_HINT), zipfile.ZipFile(run.model_file) as archive:
        if member := archive.testzip():
            raise ValueError(f"{member} fails its checksum")
    with wrap_errors(context, CUSTOM_LAYER_HINT):
        # Safe mode rejects the marshalled code of a Lambda layer.
        return keras.saving.load_model(run.model_file, compile=compiled, safe_mode=True)
