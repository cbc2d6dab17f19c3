"""Writing a model as the next version of a SavedModel that stock TF Serving loads."""

import shutil
from pathlib import Path

import keras
import tensorflow as tf
from filelock import FileLock
from tensorflow_serving.apis import prediction_log_pb2

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.files import TEMPORARY_PREFIX, atomic_write
from rewardsim_tf.saved_model.input_validation import Servable
from rewardsim_tf.saved_model.tensor_proto import write_tensor
from rewardsim_tf.saved_model.versions import (
    GRAPH_FILE,
    VERSION_PATTERN,
    WARMUP_FILE,
    check_export_path,
    list_versions,
)


def write_export(servable: Servable, base_directory: Path) -> Path:
    """Write `servable` atomically to `base_directory/<next version>/`, and return that path."""
    check_export_path(base_directory)
    if (base_directory / GRAPH_FILE).exists():
        raise RewardSimError(
            f"{base_directory} is one version of an export. Pass its parent as --out."
        )
    archive = keras.export.ExportArchive()
    for part in servable.parts:
        archive.track(part)
    for name, signature in servable.by_name.items():
        archive.add_endpoint(name, signature.__call__, signature.specs)
    with wrap_errors(
        f"Can't export to {base_directory}", "Check that --out is a writable directory."
    ):
        base_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(base_directory / ".lock"):
            _remove_incomplete_versions(base_directory)
            directory = base_directory / str(max(list_versions(base_directory), default=0) + 1)
            with atomic_write(directory) as temporary_path:
                archive.write_out(str(temporary_path), verbose=False)
                _write_warmup_requests(temporary_path / WARMUP_FILE, servable)
    return directory


def _remove_incomplete_versions(base_directory: Path) -> None:
    """Remove the temporary directories of killed exports. The caller must hold the lock."""
    for directory in base_directory.glob(f"{TEMPORARY_PREFIX}*/"):
        # Any other content belongs to another command, which does not take this lock.
        if all(VERSION_PATTERN.fullmatch(entry.name) for entry in directory.glob("*")):
            shutil.rmtree(directory, ignore_errors=True)


def _write_warmup_requests(file: Path, servable: Servable) -> None:
    file.parent.mkdir()
    with tf.io.TFRecordWriter(str(file)) as writer:
        for signature_name, signature in servable.by_name.items():
            record = prediction_log_pb2.PredictionLog()
            request = record.predict_log.request
            request.model_spec.signature_name = signature_name
            for name, input_spec in signature.inputs.items():
                write_tensor(request.inputs[name], input_spec.make_example(batch_size=1))
            writer.write(record.SerializeToString())
