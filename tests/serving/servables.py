"""A minimal servable, and gRPC helpers that use only the official stubs."""

import time

import keras
import numpy as np
import tensorflow as tf
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tensorflow_serving.apis import (
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from rewardsim_tf.saved_model.input_validation import Input, Signature, make_describe_signature

VALUES = np.float32([[1, 2]])


class ScalingServable:
    """Multiplies by the weight `factor`. The signature `wait` is slow on request."""

    def __init__(self, description, factor=2.0):
        self.description = description
        layer = keras.layers.Dense(2, use_bias=False)
        layer.build((None, 2))
        layer.set_weights([factor * np.eye(2)])
        self.parts = [layer]
        values = {"values": Input((2,), "float32")}
        actions = {"actions": Input((None, 2), "float32", ([-0.5, 2], [0.5, np.inf]))}
        self.by_name = {
            "scale": Signature(values, lambda inputs: {"scaled": layer(inputs["values"])}),
            "repeat": Signature(values | {"count": Input((), "int32", (2, 10**6))}, _repeat),
            "sum": Signature(actions, lambda inputs: {"sum": tf.reduce_sum(inputs["actions"], 1)}),
            "wait": Signature({"milliseconds": Input((), "int32")}, _wait),
            "describe": make_describe_signature(description),
        }


def _repeat(inputs):
    repeated = tf.tile(inputs["values"][:, None, None], [1, inputs["count"][0], 1, 1])
    return {"repeated": repeated, "count": tf.cast(inputs["count"], tf.int64)}


def _wait(inputs):
    """Loop in the graph for the sum of `milliseconds`."""
    end_time = tf.timestamp() + tf.cast(tf.reduce_sum(inputs["milliseconds"]), tf.float64) / 1000
    (now,) = tf.while_loop(lambda now: now < end_time, lambda _: [tf.timestamp()], [tf.timestamp()])
    return {"end_time": tf.fill(tf.shape(inputs["milliseconds"]), now)}


def make_request(signature="scale", spec=None, output_filter=(), **inputs):
    return predict_pb2.PredictRequest(
        model_spec={"name": "rewardsim", "signature_name": signature} | (spec or {}),
        inputs={name: tf.make_tensor_proto(values) for name, values in inputs.items()},
        output_filter=output_filter,
    )


def send_request(channel, request, timeout=20):
    """Return the future of a Predict request."""
    stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
    return stub.Predict.future(request, timeout=timeout)


def get_statuses(channel):
    """Return the state of each version, and whether it has an error."""
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "rewardsim"})
    response = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request, timeout=10)
    return {
        status.version: (status.State.Name(status.state), bool(status.status.error_code))
        for status in response.model_version_status
    }


def get_health(channel, service=""):
    request = health_pb2.HealthCheckRequest(service=service)
    response = health_pb2_grpc.HealthStub(channel).Check(request, timeout=5)
    return response.ServingStatus.Name(response.status)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
