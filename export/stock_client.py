"""Plan over gRPC with only the official TF Serving stubs.

Usage: python stock_client.py HOST:PORT OBSERVATIONS.npy

The file contains a batch of observations. The output is one JSON list of actions per observation.
"""

import json
import sys

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc


def main(address: str, file: str) -> None:
    """Print a plan from the server at `address` for each observation `[B, ...]` in `file`."""
    stub = prediction_service_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(address))
    for observation in np.load(file):
        request = predict_pb2.PredictRequest(model_spec={"name": "rewardsim"})
        request.inputs["observation"].CopyFrom(tf.make_tensor_proto(observation[None]))
        outputs = stub.Predict(request, timeout=30).outputs
        actions, length = (tf.make_ndarray(outputs[name])[0] for name in ("actions", "length"))
        print(json.dumps(actions[:length].tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
