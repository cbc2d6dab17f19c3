"""Conversion between NumPy arrays and `TensorProto` messages, without importing TensorFlow."""

import math
from typing import Any

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.saved_model.description import MAX_REQUEST_BYTES
from rewardsim_tf.saved_model.protos import DATA_TYPE

MAX_RANK = 32

# The `DataType` of each NumPy dtype, and the repeated field for its values.
_ENCODING_BY_DTYPE = {
    np.dtype(dtype_name): (DATA_TYPE.values_by_name[enum_name].number, field_name)
    for dtype_name, enum_name, field_name in [
        ("bool", "DT_BOOL", "bool_val"),
        ("float16", "DT_HALF", "half_val"),
        ("float32", "DT_FLOAT", "float_val"),
        ("float64", "DT_DOUBLE", "double_val"),
        ("int8", "DT_INT8", "int_val"),
        ("int16", "DT_INT16", "int_val"),
        ("int32", "DT_INT32", "int_val"),
        ("int64", "DT_INT64", "int64_val"),
        ("uint8", "DT_UINT8", "int_val"),
        ("uint16", "DT_UINT16", "int_val"),
        ("uint32", "DT_UINT32", "uint32_val"),
        ("uint64", "DT_UINT64", "uint64_val"),
        ("object", "DT_STRING", "string_val"),
    ]
}
_DTYPE_BY_NUMBER = {number: dtype for dtype, (number, _) in _ENCODING_BY_DTYPE.items()}


def write_tensor(tensor: Any, array: np.ndarray, *, repeated: bool = False) -> None:
    """Store an array in a `TensorProto`.

    Args:
        tensor: an empty `TensorProto`, of any descriptor pool.
        array: numbers or `bytes` objects, of any shape.
        repeated: whether to use the dtype's repeated field instead of `tensor_content`.
    """
    if array.dtype not in _ENCODING_BY_DTYPE:
        raise RewardSimError(f"A tensor must have a numeric dtype, got {array.dtype}.")
    tensor.dtype, field_name = _ENCODING_BY_DTYPE[array.dtype]
    dimensions = tensor.tensor_shape.dim
    for size in array.shape:
        dimensions.add(size=size)
    if repeated or field_name == "string_val":
        values = array.view(np.uint16) if field_name == "half_val" else array
        getattr(tensor, field_name).extend(values.ravel().tolist())
    else:
        tensor.tensor_content = array.tobytes()


def read_tensor(tensor: Any) -> np.ndarray:
    """Return the values of the `TensorProto` `tensor` as a writable array of its shape.

    As in TensorFlow, a repeated field with too few values is padded with its last value.
    """
    if (dtype := _DTYPE_BY_NUMBER.get(tensor.dtype)) is None:
        raise RewardSimError(f"A tensor must have a numeric dtype, got DataType {tensor.dtype}.")
    dimensions = tensor.tensor_shape.dim
    if len(dimensions) > MAX_RANK:
        raise RewardSimError(f"A tensor's rank must be at most {MAX_RANK}, got {len(dimensions)}.")
    shape = [dimension.size for dimension in dimensions]
    try:
        if min(shape, default=0) < 0:
            raise ValueError("a dimension is negative")
        if content := tensor.tensor_content:
            return np.frombuffer(content, dtype).reshape(shape).copy()
        return _read_repeated_field(tensor, dtype, math.prod(shape)).reshape(shape)
    except (ValueError, OverflowError) as error:
        raise RewardSimError(f"A {dtype} tensor of shape {shape} is invalid: {error}.") from None


def _read_repeated_field(tensor: Any, dtype: np.dtype, element_count: int) -> np.ndarray:
    field_name = _ENCODING_BY_DTYPE[dtype][1]
    values = getattr(tensor, field_name)[:]
    if field_name == "half_val":
        array = np.array(values, np.uint16).view(dtype)
    else:
        array = np.array(values, dtype)
    if len(array) >= element_count:
        return array
    if element_count * dtype.itemsize > MAX_REQUEST_BYTES:
        raise ValueError(f"it exceeds the limit of {MAX_REQUEST_BYTES:,} bytes")
    if not values and any(field.name.endswith("_val") for field, _ in tensor.ListFields()):
        raise ValueError(f"its values must be in {field_name} or tensor_content")
    return np.pad(array, (0, element_count - len(array)), "edge" if values else "constant")
