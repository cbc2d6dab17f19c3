"""Keeping the highest loadable version of an export in memory while its directory changes."""

import gc
import hashlib
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.runtime.local import ExportBackend
from rewardsim_tf.saved_model.tensor_proto import read_tensor
from rewardsim_tf.saved_model.versions import GRAPH_FILE, WARMUP_FILE, list_versions

log = logging.getLogger(__name__)

# The inode, size and change time of each file. Unlike mtime, a copy can't preserve the last.
FileStats = dict[Path, tuple[int, int, int]]


@dataclass(eq=False)
class LoadedModel:
    """One version in memory.

    Attributes:
        digest: a hash of the graph and the weights, equal on every replica.
        file_stats: the state of its files before it was loaded.
        request_count: the number of requests that are using it.
    """

    version: int
    backend: ExportBackend
    digest: str
    file_stats: FileStats
    request_count: int = 0


class ModelStore:
    """Loads and unloads the versions in `base_directory`. Only one thread may call `poll`.

    Attributes:
        current: the model for new requests, or None while no version loads.
        ended_versions: the versions that were unloaded (an empty string) or did not load (the
            error message). The dictionary is replaced, never modified, so any thread may read it.
    """

    def __init__(self, base_directory: Path) -> None:
        self._base_directory = base_directory
        self._lock = threading.Lock()
        self._loaded_models: set[LoadedModel] = set()
        self._failed_stats: dict[int, FileStats] = {}
        self._is_closed = False
        self._needs_collection = False
        self.ended_versions: dict[int, str] = {}
        self.current: LoadedModel | None = None
        self.current = self._load_highest_version()
        if self.current is None:
            hint = next(iter(self.ended_versions.values()), "Pass the --out directory of `export`.")
            raise RewardSimError(f"{base_directory} has no numbered version that loads. {hint}")

    @contextmanager
    def acquire_model(self) -> Iterator[LoadedModel | None]:
        """Yield `current`, which stays loaded until the block ends even if it is replaced."""
        with self._lock:
            if model := self.current:
                model.request_count += 1
        try:
            yield model
        finally:
            if model:
                with self._lock:
                    model.request_count -= 1

    def poll(self) -> None:
        """Switch to the highest version that loads, and free the models that are not in use."""
        # As in TF Serving, a missing base directory (an unavailable mount) unloads nothing.
        if self._base_directory.is_dir():
            self._set_current(self._load_highest_version())
        self._unload_unused_models()
        if self._needs_collection:
            # A `tf.Graph` has reference cycles, and an idle process rarely runs a full collection.
            gc.collect()
            self._needs_collection = False

    def close(self) -> None:
        """Cancel every running call, including a warm-up, and load no more versions."""
        with self._lock:
            self._is_closed = True
            self.current = None
            for model in self._loaded_models:
                model.backend.close()

    def _set_current(self, model: LoadedModel | None) -> None:
        with self._lock:
            if self._is_closed or model is self.current:
                return
            ended_versions = dict(self.ended_versions)
            if self.current:
                ended_versions.setdefault(self.current.version, "")
            if model:
                ended_versions.pop(model.version, None)
            self.current, self.ended_versions = model, ended_versions
        if model:
            log.info("Now serving version %s.", model.version)
        else:
            log.warning("%s has no version that loads; requests fail.", self._base_directory)

    def _unload_unused_models(self) -> None:
        with self._lock:
            for model in self._loaded_models - {self.current}:
                if not model.request_count:
                    model.backend.close()
                    self._loaded_models.remove(model)
                    self._needs_collection = True

    def _load_highest_version(self) -> LoadedModel | None:
        """Return the highest version that loads: `current`, if that is it and is unchanged."""
        current = self.current
        for version, directory in list_versions(self._base_directory).items():
            try:
                with wrap_errors(f"Can't load the export {directory}"):
                    file_stats = _get_file_stats(directory)
                    if current and (version, file_stats) == (current.version, current.file_stats):
                        return current
                    # A version that failed is retried only after its files change.
                    if self._is_closed or self._failed_stats.get(version) == file_stats:
                        continue
                    self._failed_stats[version] = file_stats
                    self._needs_collection = True
                    model = self._load_version(version, directory, file_stats)
            except RewardSimError as error:
                if current and not self._is_closed:
                    log.warning("%s", error)
                self.ended_versions = self.ended_versions | {version: str(error)}
            else:
                del self._failed_stats[version]
                return model
        return None

    def _load_version(self, version: int, directory: Path, file_stats: FileStats) -> LoadedModel:
        backend = ExportBackend(directory)
        model = LoadedModel(version, backend, _compute_digest(directory), file_stats)
        with self._lock:
            self._loaded_models.add(model)
            if self._is_closed:
                backend.close()
        _run_warmup_requests(backend, directory / WARMUP_FILE)
        return model


def _get_file_stats(directory: Path) -> FileStats:
    stats = {file: file.stat() for file in directory.rglob("*") if file.is_file()}
    return {file: (stat.st_ino, stat.st_size, stat.st_ctime_ns) for file, stat in stats.items()}


def _compute_digest(directory: Path) -> str:
    digest = hashlib.sha256((directory / GRAPH_FILE).read_bytes())
    # The index contains the checksum of every weight.
    digest.update((directory / "variables/variables.index").read_bytes())
    return digest.hexdigest()[:16]


def _run_warmup_requests(backend: ExportBackend, file: Path) -> None:
    for record in tf.data.TFRecordDataset(str(file)) if file.exists() else ():
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: read_tensor(tensor) for name, tensor in request.inputs.items()}
        backend.call(request.model_spec.signature_name, inputs)
