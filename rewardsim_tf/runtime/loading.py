"""Opening a run or an export. TensorFlow is imported only if the path is one of those."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.imports import import_tensorflow
from rewardsim_tf.runs.directory import get_run_kind
from rewardsim_tf.saved_model.description import Backend, BaseDescription
from rewardsim_tf.saved_model.versions import GRAPH_FILE, list_versions

if TYPE_CHECKING:
    from rewardsim_tf.saved_model.input_validation import Servable


def open_local(
    model: str | Path,
    load_servable: Callable[[Path], Servable],
    description_type: type[BaseDescription],
) -> Backend:
    """Return the backend for a model on disk.

    Args:
        model: a run directory, an export (its highest version), or one version of an export.
        load_servable: loads the signatures from a run directory.
        description_type: the kind of model that an export must contain.
    """
    path = Path(model).expanduser()
    version_directory = next(iter(list_versions(path).values()), path)
    is_run = get_run_kind(path) is not None
    if not is_run and version_directory == path and not (path / GRAPH_FILE).exists():
        raise RewardSimError(
            f"{model} is neither a run (run.json) nor an export ({GRAPH_FILE}). Pass the --out "
            "directory of `train` or `export`."
        )
    servable = load_servable(path) if is_run else None
    import_tensorflow()
    from rewardsim_tf.runtime.local import ExportBackend, RunBackend

    if servable is None:
        return ExportBackend(version_directory, description_type)
    return RunBackend(servable)
