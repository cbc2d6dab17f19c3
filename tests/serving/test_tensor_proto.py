import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis import predict_pb2

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.saved_model import protos
from rewardsim_tf.saved_model.tensor_proto import read_tensor, write_tensor

DTYPES = ["bool", "float16", "float32", "float64"] + [
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]


def test_message_descriptors_equal_the_official_ones():
    actual, expected = (
        descriptor_pb2.FileDescriptorProto.FromString(
            module.PredictRequest.DESCRIPTOR.file.serialized_pb
        )
        for module in (protos, predict_pb2)
    )
    assert actual == expected


@pytest.mark.parametrize("dtype", DTYPES)
@given(data=st.data(), repeated=st.booleans())
def test_encoding_agrees_with_tensorflow(dtype, data, repeated):
    array = data.draw(arrays(dtype, array_shapes(min_dims=0, max_side=3)))
    request = protos.PredictRequest()
    write_tensor(request.inputs["x"], array, repeated=repeated)
    official_tensor = predict_pb2.PredictRequest.FromString(request.SerializeToString()).inputs["x"]
    np.testing.assert_array_equal(tf.make_ndarray(official_tensor), array, strict=True)
    for tensor in (official_tensor, tf.make_tensor_proto(array)):
        reply = predict_pb2.PredictResponse(outputs={"x": tensor}).SerializeToString()
        decoded = read_tensor(protos.PredictResponse.FromString(reply).outputs["x"])
        np.testing.assert_array_equal(decoded, array, strict=True)
        assert decoded.flags.writeable


def make_tensor(dtype, shape, **fields):
    dimensions = [{"size": size} for size in shape]
    return TensorProto(dtype=dtype, tensor_shape={"dim": dimensions}, **fields)


@pytest.mark.parametrize(
    ("values", "expected"), [([3, 2**40], [3, 2**40, 2**40]), ([7], [7, 7, 7]), ([], [0, 0, 0])]
)
def test_short_repeated_field_is_padded(values, expected):
    assert read_tensor(make_tensor("DT_INT64", [3], int64_val=values)).tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "shape", "fields", "message"),
    [
        ("DT_UINT8", [1] * 70, {"tensor_content": b"a"}, "at most 32, got 70"),
        ("DT_UINT8", [-1], {"tensor_content": b"a"}, "negative"),
        ("DT_UINT8", [10**9], {"int_val": [1]}, "limit"),
        ("DT_UINT8", [0, 2**62, 2**62], {}, "invalid"),
        ("DT_UINT8", [1], {"int_val": [300]}, "300"),
        ("DT_UINT8", [1], {"int_val": [1, 2]}, "size 2"),
        ("DT_FLOAT", [1], {"tensor_content": b"abc"}, "invalid"),
        ("DT_FLOAT", [1], {"double_val": [1.5]}, "must be in float_val"),
        ("DT_STRING", [1], {"tensor_content": b"12345678"}, "invalid"),
        ("DT_RESOURCE", [1], {}, "numeric dtype"),
    ],
)
def test_malformed_tensor_is_refused(dtype, shape, fields, message):
    with pytest.raises(RewardSimError, match=message):
        read_tensor(make_tensor(dtype, shape, **fields))
