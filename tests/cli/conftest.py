import shutil
import tarfile
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="session")
def stored_directory(tmp_path_factory):
    """`run` and `export` of the linear game, `vlae`, `rainbow`, and `unfinished` of FrozenLake."""
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    with tarfile.open(FIXTURES / "format-1-models.tar.xz") as archive:
        members = (member for member in archive if member.name.startswith("./unfinished"))
        archive.extractall(directory, members, filter="data")
    return directory


@pytest.fixture
def copy_run(stored_directory, tmp_path):
    """Return a function that copies a stored run, by name, for a test to modify."""
    return lambda name: shutil.copytree(stored_directory / name, tmp_path / name)
