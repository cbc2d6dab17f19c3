import json
import runpy
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import text_format
from tensorflow_serving.apis import get_model_metadata_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config import model_server_config_pb2

import rewardsim_tf as rs
from rewardsim_tf.saved_model.description import MAX_BATCH
from rewardsim_tf.serving.server import WORKER_COUNT
from tests.helpers import COMMAND
from tests.serving.servables import (
    VALUES,
    get_health,
    get_statuses,
    make_request,
    send_request,
    wait_until,
)

Code = grpc.StatusCode
EXPORT_DIRECTORY = Path(__file__).parents[2] / "export"
FRAMES = np.random.default_rng(0).integers(0, 256, (3, 28, 28, 1), np.uint8)
FAST_REQUEST = make_request(values=VALUES)
SLOW_REQUEST = make_request("wait", milliseconds=np.int32([100_000]))


def test_clients_get_the_local_plans(
    start_server, stored_directory, stored_simulator, tmp_path, capsys
):
    server, _ = start_server(stored_directory / "export")
    expected_plans = stored_simulator.plan_many(FRAMES)
    np.save(tmp_path / "frames.npy", FRAMES)
    stock_client = runpy.run_path(str(EXPORT_DIRECTORY / "stock_client.py"))
    stock_client["main"](server.address, tmp_path / "frames.npy")
    stock_actions = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert stock_actions == [plan.actions for plan in expected_plans]

    program = f"""
import json, sys, numpy, rewardsim_tf as rs
simulator, frame = rs.load("grpc://{server.address}/rewardsim"), numpy.load("frames.npy")[0]
results = [simulator.plan(frame).probability, simulator.policy()(frame)]
print(json.dumps([*results, "tensorflow" in sys.modules]))
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    probability, action, imported_tensorflow = json.loads(output)
    assert probability == pytest.approx(expected_plans[0].probability, abs=1e-5)
    assert (action, imported_tensorflow) == (stored_simulator.policy()(FRAMES[0]), False)


def test_metadata_status_and_health(start_server, scaling_export):
    _, channel = start_server(scaling_export)
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": "rewardsim"}, metadata_field=["signature_def"]
    )
    response = prediction_service_pb2_grpc.PredictionServiceStub(channel).GetModelMetadata(request)
    signatures = get_model_metadata_pb2.SignatureDefMap.FromString(
        response.metadata["signature_def"].value
    )
    shape = signatures.signature_def["sum"].inputs["actions"].tensor_shape
    assert [dimension.size for dimension in shape.dim] == [-1, -1, 2]
    assert get_statuses(channel) == {1: ("AVAILABLE", False)}
    for service in ("", "rewardsim", "PredictionService", "ModelService"):
        assert get_health(channel, service) == "SERVING"


def make_request_with_shape(*sizes):
    request = make_request(values=np.float32(1))
    for size in sizes:
        request.inputs["values"].tensor_shape.dim.add(size=size)
    return request


def test_invalid_requests_get_the_status_codes_of_tf_serving(start_server, scaling_export):
    _, channel = start_server(scaling_export)
    invalid_requests = [
        make_request(),
        make_request(image=VALUES),
        make_request(values=VALUES, **{"\N{SNOWMAN}" * 10_000: VALUES}),
        make_request(values=VALUES.astype(np.float64)),
        make_request(values=VALUES.astype(np.complex64)),
        make_request(values=VALUES.repeat(257, 0)),
        make_request(values=VALUES, output_filter=["unknown"]),
        make_request(values=VALUES, output_filter=["scaled", "scaled"]),
        make_request(values=VALUES, spec={"name": ""}),
        make_request("repeat", values=VALUES.repeat(32, 0), count=np.full(16, 2, np.int32)),
        make_request_with_shape(10**9, 2),
        make_request_with_shape(-1, 2),
        make_request_with_shape(0, 2**62, 2**62),
        make_request_with_shape(*[1] * 70),
    ]
    cases = [(request, Code.INVALID_ARGUMENT) for request in invalid_requests] + [
        (make_request(values=VALUES, spec={"name": "other"}), Code.NOT_FOUND),
        (make_request(values=VALUES, spec={"version": {"value": 2}}), Code.NOT_FOUND),
        (make_request("unknown", values=VALUES), Code.FAILED_PRECONDITION),
    ]
    for request, expected_code in cases:
        assert send_request(channel, request).code() == expected_code, str(request)[:300]
    request = make_request("repeat", output_filter=["count"], values=VALUES, count=np.int32([3]))
    outputs = send_request(channel, request).result().outputs
    assert (list(outputs), outputs["count"].int64_val) == (["count"], [3])
    default_outputs = send_request(channel, make_request("", values=VALUES)).result().outputs
    assert default_outputs["scaled"].float_val == [2, 4]


def test_computation_stops_at_the_deadline(start_server, scaling_export):
    _, channel = start_server(scaling_export)
    calls = [send_request(channel, SLOW_REQUEST, timeout=0.3) for _ in range(WORKER_COUNT)]
    assert {call.code() for call in calls} == {Code.DEADLINE_EXCEEDED}
    assert send_request(channel, FAST_REQUEST, timeout=5).code() == Code.OK


def test_computation_stops_when_the_client_cancels(start_server, scaling_export):
    server, channel = start_server(scaling_export)
    request = make_request("wait", milliseconds=np.full(256, 30, np.int32))
    calls = [send_request(channel, request, timeout=None) for _ in range(WORKER_COUNT)]
    wait_until(lambda: server.store.current.request_count == WORKER_COUNT)
    for call in calls:
        call.cancel()
    # Each request would run for 7.7 seconds.
    assert send_request(channel, FAST_REQUEST, timeout=4).code() == Code.OK


def test_overload_refuses_predict_but_not_health(start_server, scaling_export):
    server, channel = start_server(scaling_export, max_pending=WORKER_COUNT)
    request = make_request("wait", milliseconds=np.full(256, 30, np.int32))
    calls = [send_request(channel, request) for _ in range(WORKER_COUNT)]
    wait_until(lambda: server.store.current.request_count == WORKER_COUNT)
    assert send_request(channel, FAST_REQUEST).code() == Code.RESOURCE_EXHAUSTED
    assert get_health(channel) == "SERVING"
    assert get_statuses(channel) == {1: ("AVAILABLE", False)}
    assert not any(call.done() for call in calls)
    for call in calls:
        call.cancel()
    wait_until(lambda: send_request(channel, FAST_REQUEST).code() == Code.OK)


def test_sigterm_finishes_short_requests_and_cancels_long_ones(scaling_export):
    command = [*COMMAND, "serve", scaling_export, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("grpc://127.0.0.1:")
            with grpc.insecure_channel(url.split("/")[2]) as channel:
                short_request = make_request("wait", milliseconds=np.int32([500]))
                short_call = send_request(channel, short_request, timeout=None)
                long_call = send_request(channel, SLOW_REQUEST, timeout=None)
                assert send_request(channel, FAST_REQUEST).code() == Code.OK
                process.terminate()
                time.sleep(0.2)
                process.terminate()
                assert process.wait(timeout=10) == 0
                assert short_call.code() == Code.OK
                assert long_call.code() in (Code.UNAVAILABLE, Code.CANCELLED)
        finally:
            process.kill()


def test_connection_and_address_errors_are_one_line(start_server, scaling_export, cli):
    server, _ = start_server(scaling_export)
    np.save("frame.npy", FRAMES[0])
    with socket.socket() as unconnected:
        unconnected.bind(("127.0.0.1", 0))
        for line, message in [
            (f"serve {scaling_export} --port {server.address.split(':')[1]}", "already in use"),
            (f"serve {scaling_export} --port 0 --name a/b", "--name must be"),
            (f"plan grpc://127.0.0.1:{unconnected.getsockname()[1]} frame.npy", "is running"),
            (f"plan grpc://{server.address}/other frame.npy", "NOT_FOUND"),
        ]:
            result = cli(line)
            assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
            assert message in result.stderr


def test_tf_serving_configuration_agrees_with_the_graph():
    models = text_format.Parse(
        (EXPORT_DIRECTORY / "models.config").read_text(),
        model_server_config_pb2.ModelServerConfig(),
    )
    assert models.model_config_list.config[0].name == "rewardsim"
    batching = (EXPORT_DIRECTORY / "batching.config").read_text()
    assert f"max_batch_size {{ value: {MAX_BATCH} }}" in batching
    assert "--enable_batching" not in (EXPORT_DIRECTORY / "Dockerfile").read_text()


@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="no tensorflow_model_server on the PATH"
)
def test_client_against_tf_serving(stored_directory, stored_simulator):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [
        "tensorflow_model_server",
        f"--port={port}",
        "--model_name=rewardsim",
        f"--model_base_path={stored_directory / 'export'}",
    ]
    with (
        subprocess.Popen(command) as process,
        grpc.insecure_channel(f"127.0.0.1:{port}") as channel,
    ):
        try:
            grpc.channel_ready_future(channel).result(timeout=60)
            actual, expected = (
                [plan.actions for plan in simulator.plan_many(FRAMES)]
                for simulator in (rs.load(f"grpc://127.0.0.1:{port}"), stored_simulator)
            )
            assert actual == expected
            invalid_request = make_request("plan", observation=FRAMES[:, :14])
            assert send_request(channel, invalid_request).code() == Code.INVALID_ARGUMENT
        finally:
            process.terminate()
