import tarfile
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest

import rewardsim_tf as rs
from rewardsim_tf.saved_model.writer import write_export
from rewardsim_tf.serving.server import Server
from tests.serving.servables import ScalingServable


@pytest.fixture(scope="session")
def stored_directory(tmp_path_factory):
    """A small `run` of the linear game, and its `export`."""
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def stored_simulator(stored_directory):
    return rs.load(stored_directory / "export")


@pytest.fixture(scope="session")
def servable(stored_simulator):
    return ScalingServable(stored_simulator.description)


@pytest.fixture(scope="session")
def scaling_export(servable, tmp_path_factory):
    """The base directory of an export of `servable`."""
    return write_export(servable, tmp_path_factory.mktemp("scaling")).parent


@pytest.fixture
def start_server(monkeypatch):
    """Return a function that starts a server in this process, and returns it and a channel."""
    monkeypatch.setattr("rewardsim_tf.serving.server.POLL_SECONDS", 0.05)
    with ExitStack() as stack:

        def start_with_channel(directory, **options):
            server = Server(directory, host="127.0.0.1", port=0, name="rewardsim", **options)
            stack.callback(server.stop)
            return server, stack.enter_context(grpc.insecure_channel(server.address))

        yield start_with_channel
