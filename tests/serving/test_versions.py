"""The server follows changes in its export directory."""

import gc
import os
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import rewardsim_tf as rs
from rewardsim_tf.runtime.client import RemoteBackend
from rewardsim_tf.saved_model.versions import list_versions
from rewardsim_tf.saved_model.writer import write_export
from rewardsim_tf.serving.store import ModelStore
from tests.serving.servables import (
    VALUES,
    ScalingServable,
    get_health,
    get_statuses,
    wait_until,
)

AVAILABLE, UNLOADED, FAILED = ("AVAILABLE", False), ("END", False), ("END", True)


@pytest.fixture(scope="module")
def doubling_version(scaling_export):
    return scaling_export / "1"


@pytest.fixture(scope="module")
def tripling_version(servable, tmp_path_factory):
    description = servable.description.model_copy(update={"release": "tripling"})
    return write_export(ScalingServable(description, 3.0), tmp_path_factory.mktemp("tripling"))


def get_factor(backend):
    return backend.call("scale", {"values": VALUES})["scaled"][0, 0]


def test_only_int64_directory_names_are_versions(tmp_path):
    for name in ("2", "10", "notes", "9" * 20, "\N{ARABIC-INDIC DIGIT THREE}"):
        (tmp_path / name).mkdir()
    (tmp_path / "11").touch()
    assert list(list_versions(tmp_path)) == [10, 2]


def test_no_request_fails_while_versions_change(
    start_server, doubling_version, tripling_version, tmp_path
):
    shutil.copytree(doubling_version, tmp_path / "1")
    server, channel = start_server(tmp_path)
    backend, done = RemoteBackend(f"grpc://{server.address}"), threading.Event()

    def collect_factors():
        factors = set()
        while not done.wait(0.01):
            factors.add(get_factor(backend))
        return factors | {get_factor(backend)}

    with ThreadPoolExecutor() as pool:
        factors = pool.submit(collect_factors)
        try:
            ignore = shutil.ignore_patterns("variables")
            shutil.copytree(tripling_version, tmp_path / "2", ignore=ignore)
            corrupt_version = shutil.copytree(doubling_version, tmp_path / "corrupt")
            (weights_file,) = corrupt_version.glob("variables/*.data-*")
            weights_file.write_bytes(bytes(weights_file.stat().st_size))
            corrupt_version.rename(tmp_path / "3")
            wait_until(lambda: get_statuses(channel) == {1: AVAILABLE, 2: FAILED, 3: FAILED})
            shutil.copytree(tripling_version / "variables", tmp_path / "2/variables")
            wait_until(lambda: get_statuses(channel) == {1: UNLOADED, 2: AVAILABLE, 3: FAILED})
        finally:
            done.set()
        assert factors.result() == {2, 3}


def test_removed_version_is_unloaded_and_its_number_can_be_reused(
    start_server, doubling_version, tripling_version, tmp_path
):
    shutil.copytree(doubling_version, tmp_path / "1")
    server, channel = start_server(tmp_path)
    backend = RemoteBackend(f"grpc://{server.address}")
    first_version = backend.version
    (tmp_path / "1").rename(tmp_path / "removed")
    wait_until(lambda: get_health(channel, "PredictionService") == "NOT_SERVING")
    assert get_statuses(channel) == {1: UNLOADED}
    with pytest.raises(rs.RewardSimError) as error:
        get_factor(backend)
    assert error.value.code == grpc.StatusCode.NOT_FOUND

    shutil.copytree(tripling_version, tmp_path / "copy").rename(tmp_path / "1")
    wait_until(lambda: get_health(channel, "PredictionService") == "SERVING")
    assert get_factor(backend) == 3
    assert backend.version != first_version
    assert backend.description.release == "tripling"


def test_overwritten_version_is_reloaded_and_removal_rolls_back(
    doubling_version, tripling_version, tmp_path
):
    for name in ("1", "2"):
        shutil.copytree(doubling_version, tmp_path / name)
    store = ModelStore(tmp_path)
    first_model = store.current
    store.poll()
    assert store.current is first_model

    stats = {file: file.stat() for file in (tmp_path / "2").rglob("*")}
    shutil.copytree(tripling_version, tmp_path / "2", dirs_exist_ok=True)
    for file, stat in stats.items():
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    store.poll()
    assert (store.current.version, get_factor(store.current.backend)) == (2, 3)

    shutil.rmtree(tmp_path / "2")
    store.poll()
    assert (store.current.version, get_factor(store.current.backend)) == (1, 2)


def test_replaced_version_is_freed_after_its_last_request(
    doubling_version, tripling_version, tmp_path
):
    shutil.copytree(doubling_version, tmp_path / "1")
    store = ModelStore(tmp_path)
    gc.disable()
    try:
        with store.acquire_model() as model:
            graph_reference = weakref.ref(model.backend._session.graph)
            shutil.copytree(tripling_version, tmp_path / "2")
            store.poll()
            assert (get_factor(model.backend), get_factor(store.current.backend)) == (2, 3)
        del model
        store.poll()
        assert graph_reference() is None
    finally:
        gc.enable()
