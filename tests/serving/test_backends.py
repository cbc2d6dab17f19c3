"""The run, export and gRPC backends give the same results and the same errors."""

import socket

import numpy as np
import pytest

import rewardsim_tf as rs
from rewardsim_tf.runtime.local import RunBackend
from rewardsim_tf.saved_model.input_validation import Input
from tests.serving.servables import VALUES


@pytest.fixture(scope="module", params=["run", "export", "grpc"])
def simulator(request, servable, scaling_export):
    if request.param == "run":
        yield rs.Simulator(RunBackend(servable), "run")
    elif request.param == "export":
        yield rs.load(scaling_export)
    else:
        server = rs.serve(scaling_export, port=0)
        yield rs.load(f"grpc://{server.address}")
        server.stop()


@pytest.mark.parametrize("row_count", [1, 16, 17, 256, 600])
def test_rows_keep_their_order_at_any_batch_size(simulator, row_count):
    values = np.arange(2 * row_count, dtype=np.float32).reshape(2, -1).T
    for signature in ("scale", "serving_default"):
        scaled = simulator.call(signature, {"values": values})["scaled"]
        np.testing.assert_array_equal(scaled, 2 * values, strict=True)
        assert scaled.flags.writeable


def test_outputs_of_any_rank_dtype_and_size(simulator):
    outputs = simulator.call("repeat", {"count": np.int32([600_000]), "values": VALUES})
    assert outputs["repeated"].nbytes > 4 * 2**20
    np.testing.assert_array_equal(outputs["repeated"], np.tile([1, 2], (1, 600_000, 1, 1)))
    np.testing.assert_array_equal(outputs["count"], np.int64([600_000]), strict=True)


def test_float_bounds_are_inclusive(simulator):
    actions = np.float32([[[-0.5, 2], [0.5, 1000]]])
    assert simulator.call("sum", {"actions": actions})["sum"].tolist() == [[0, 1002]]


BOUNDS_MESSAGE = r"actions must be finite and from \[-0.5, 2.0\] to \[0.5, inf\]"


@pytest.mark.parametrize(
    ("signature", "inputs", "message"),
    [
        ("scales", {"values": VALUES}, "no signature 'scales'. Did you mean 'scale'"),
        ("scale", {}, r"missing inputs \['values'\]"),
        ("repeat", {"values": VALUES}, r"missing inputs \['count'\]"),
        ("scale", {"values": VALUES, "mask": VALUES}, r"unexpected inputs \['mask'\]"),
        ("scale", VALUES, "must map each input name"),
        ("scale", {"values": VALUES[0]}, r"values must have shape \[B, 2\]"),
        ("scale", {"values": VALUES[:, :1]}, r"values must have shape \[B, 2\]"),
        ("scale", {"values": VALUES[None]}, r"values must have shape \[B, 2\]"),
        ("scale", {"values": VALUES[0, 0]}, "must have"),
        ("scale", {"values": VALUES[:0]}, "1 to 256 rows"),
        ("scale", {"values": VALUES * np.nan}, "values must be finite"),
        ("scale", {"values": [["1", "2"]]}, "<U1"),
        ("repeat", {"values": VALUES, "count": np.int32([2, 2])}, "must have shape"),
        ("repeat", {"values": VALUES, "count": np.int32([1])}, "from 2 to 1000000"),
        ("repeat", {"values": VALUES, "count": [2.5]}, "count must be int32"),
        ("repeat", {"values": VALUES, "count": [2**32 + 2]}, "count must be int32"),
        ("sum", {"actions": np.float32([[[0.51, 2]]])}, BOUNDS_MESSAGE),
        ("sum", {"actions": np.float32([[[0, 1.9]]])}, BOUNDS_MESSAGE),
        ("sum", {"actions": np.float32([[[0, np.inf]]])}, BOUNDS_MESSAGE),
        ("sum", {"actions": np.full((1, 1025, 2), 2, np.float32)}, "1 to 1024"),
        ("sum", {"actions": np.zeros((1, 0, 2), np.float32)}, "1 to 1024"),
    ],
)
def test_invalid_call_is_refused(simulator, signature, inputs, message):
    with pytest.raises(rs.RewardSimError, match=message):
        simulator.call(signature, inputs)


def test_local_backend_casts_lists(scaling_export):
    outputs = rs.load(scaling_export).call("repeat", {"values": [[1, 2]], "count": [2.0]})
    assert outputs["repeated"].tolist() == [[[[1, 2]], [[1, 2]]]]


def test_example_input_is_within_bounds():
    input_spec = Input((None, 3), "float32", (-np.inf, [0.25, np.inf, -3]))
    assert input_spec.make_example(batch_size=2).tolist() == [[[0.25, 1, -3]]] * 2


def test_unresponsive_server_exceeds_the_deadline():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(rs.RewardSimError, match="DEADLINE_EXCEEDED"),
    ):
        rs.load(f"grpc://127.0.0.1:{listener.getsockname()[1]}", timeout=0.2)


@pytest.mark.parametrize("url", ["grpc://", "grpc://127.0.0.1:99999"])
def test_invalid_url_is_refused(url):
    with pytest.raises(rs.RewardSimError, match="URL must be"):
        rs.load(url)
