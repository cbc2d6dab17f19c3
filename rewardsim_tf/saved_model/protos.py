"""TF Serving's Predict messages, available without importing TensorFlow.

Importing a generated `_pb2` module of TF Serving runs TensorFlow's `__init__`, which takes
seconds. Each such module embeds its serialized `FileDescriptorProto`, so this module reads that
from the installed source and has protobuf build the same message classes in a private pool.
"""

import ast
import importlib.util
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

PREDICT_METHOD = "/tensorflow.serving.PredictionService/Predict"
# The trailing metadata in which the embedded server sends the digest of the model that answered.
DIGEST_METADATA_KEY = "rewardsim-model-digest"


def _read_file_descriptor(proto_path: str) -> descriptor_pb2.FileDescriptorProto:
    package, module_path = proto_path.removesuffix(".proto").split("/", 1)
    # For a top-level package, `find_spec` imports nothing.
    package_spec = importlib.util.find_spec(package)
    for directory in (package_spec and package_spec.submodule_search_locations) or ():
        if (source_file := Path(directory, f"{module_path}_pb2.py")).is_file():
            for node in ast.walk(ast.parse(source_file.read_bytes())):
                match node:
                    case ast.Call(
                        ast.Attribute(attr="AddSerializedFile"), [ast.Constant(bytes(serialized))]
                    ):
                        return descriptor_pb2.FileDescriptorProto.FromString(serialized)
    raise ImportError(f"The package {package} has no generated module for {proto_path}.")


def _add_with_dependencies(pool: descriptor_pool.DescriptorPool, proto_path: str) -> None:
    try:
        pool.FindFileByName(proto_path)
    except KeyError:
        file_descriptor = _read_file_descriptor(proto_path)
        for dependency in file_descriptor.dependency:
            _add_with_dependencies(pool, dependency)
        pool.Add(file_descriptor)


_POOL = descriptor_pool.DescriptorPool()
_add_with_dependencies(_POOL, "tensorflow_serving/apis/predict.proto")

DATA_TYPE = _POOL.FindEnumTypeByName("tensorflow.DataType")
PredictRequest, PredictResponse = (
    message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tensorflow.serving.{name}"))
    for name in ("PredictRequest", "PredictResponse")
)
