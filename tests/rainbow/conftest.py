import tarfile
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="session")
def stored_runs(tmp_path_factory):
    """A directory with the format-1 runs of every model type. Copy a run before changing it."""
    directory = tmp_path_factory.mktemp("format-1-models")
    with tarfile.open(FIXTURES / "format-1-models.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory
