"""One reader per format. `open_dataset` selects it from the files at the path."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.imports import import_tensorflow
from rewardsim_tf.datasets import arrow_reader, hdf5_reader, npz_reader, tables
from rewardsim_tf.datasets.fields import FEATURE, get_natural_sort_key
from rewardsim_tf.datasets.fingerprint import is_format_1_fingerprint
from rewardsim_tf.datasets.locations import wrap_read_errors
from rewardsim_tf.datasets.log import OfflineDataset, ReaderOptions
from rewardsim_tf.datasets.minari import open_minari
from rewardsim_tf.datasets.parquet_reader import PARQUET_SUFFIXES, find_lerobot_files
from rewardsim_tf.settings.data import DataSettings

_READERS = {
    ".npz": npz_reader.open_npz,
    ".arrow": arrow_reader.open_arrow,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), hdf5_reader.open_hdf5),
    **dict.fromkeys((".csv", ".tsv", *PARQUET_SUFFIXES), tables.open_tables),
}
_FORMAT_HINT = (
    "Use an RLDS, Minari, LeRobot or imitation directory, or .npz, .h5, .csv or .parquet files."
)


def open_dataset(
    data: DataSettings,
    column_order: Sequence[str] = (),
    features: Mapping[str, str] | None = None,
    fingerprint: str | None = None,
) -> OfflineDataset:
    """Open the episodes at `data.path`.

    Args:
        column_order: a trained model's `Spec.columns`.
        features: the field of each feature to read, by name.
        fingerprint: the stored fingerprint of the run that the dataset will be compared with.
    """
    feature_fields = {f"{FEATURE}.{name}": field for name, field in (features or {}).items()}
    fields = dict([*data.fields.items(), *feature_fields.items()])
    options = ReaderOptions(data, fields, column_order, is_format_1_fingerprint(fingerprint))
    path = Path(str(data.path)).expanduser()
    with wrap_read_errors(path):
        return replace(_open_path(path, options), is_format_1=options.is_format_1)


def _open_path(path: Path, options: ReaderOptions) -> OfflineDataset:
    if not path.exists():
        raise RewardSimError(f"{path} does not exist. Check the path.")
    files = [path] if path.is_file() else _list_visible_files(path)
    # Hugging Face's datasets, which hold Arrow files, also have a dataset_info.json.
    directory = _get_only_parent([file for file in files if file.name == "dataset_info.json"])
    if directory and not any(file.suffix == ".arrow" for file in files):
        import_tensorflow()
        from rewardsim_tf.datasets.rlds import open_rlds

        return open_rlds(directory, options)
    if directory := _find_minari_directory(path, files):
        return open_minari(directory, options)
    if path.is_file() and path.suffix.lower() == ".txt":
        return tables.open_tables(path, files, options)
    files = find_lerobot_files(path, files, options.fields) or files
    files = [file for file in files if file.suffix.lower() in _READERS]
    if not files:
        is_pickle = path.suffix.lower() in (".pkl", ".pickle", ".pt")
        cause = "is a pickle, which could run code" if is_pickle else "has no supported file"
        raise RewardSimError(f"{path} {cause}. {_FORMAT_HINT}")
    readers = {_READERS[file.suffix.lower()]: file.suffix for file in files}
    if len(readers) > 1:
        raise RewardSimError(
            f"{path} has both {' and '.join(readers.values())} files. Keep one format in a "
            "directory."
        )
    return next(iter(readers))(path, files, options)


def _list_visible_files(directory: Path) -> list[Path]:
    files = (
        file
        for file in directory.rglob("*")
        if file.is_file() and not any(part[0] in ".~" for part in file.relative_to(directory).parts)
    )
    return sorted(files, key=get_natural_sort_key)


def _get_only_parent(files: list[Path]) -> Path | None:
    if len(files) > 1:
        raise RewardSimError(f"There are several datasets. Name one, such as {files[0].parent}.")
    return files[0].parent if files else None


def _find_minari_directory(path: Path, files: list[Path]) -> Path | None:
    candidates = [path.with_name("metadata.json")] if path.name == "main_data.hdf5" else files
    metadata_files = [
        file
        for file in candidates
        if file.name == "metadata.json" and file.exists() and b"minari_version" in file.read_bytes()
    ]
    return _get_only_parent(metadata_files)
