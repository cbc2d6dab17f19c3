"""Run every signature of an export as TF Serving does, without rewardsim_tf or Keras objects.

Usage: python check_session_loader.py EXPORT/VERSION

It needs only TensorFlow, so it can run on the version that the serving image has. Each signature
must give a row the same outputs alone and in a batch, and must refuse an invalid shape.
"""

import json
import sys

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

BATCH_SIZE = 3


def make_example(
    info: tf.compat.v1.TensorInfo, rng: np.random.Generator, first_action: int
) -> np.ndarray:
    """Return a valid `[BATCH_SIZE, ...]` array for `info`. Every action is `first_action`."""
    shape = [BATCH_SIZE, *(2 if dim.size < 0 else dim.size for dim in info.tensor_shape.dim[1:])]
    dtype = tf.as_dtype(info.dtype)
    values = np.full(shape, first_action) if dtype == tf.int32 else rng.integers(0, 2, shape)
    return values.astype(dtype.as_numpy_dtype)


def check_signature(session: tf.compat.v1.Session, definition: object, first_action: int) -> None:
    """Check that the `SignatureDef` `definition` has independent rows and validates shapes."""
    # Unlike `Session.run`, a callable leaves shapes unchecked, as TF Serving does.
    run = session._make_callable_from_options(
        config_pb2.CallableOptions(
            feed=[info.name for info in definition.inputs.values()],
            fetch=[info.name for info in definition.outputs.values()],
        )
    )
    rng = np.random.default_rng(0)
    inputs = [make_example(info, rng, first_action) for info in definition.inputs.values()]
    for batch_output, row_output in zip(
        run(*inputs), run(*(array[:1] for array in inputs)), strict=True
    ):
        assert len(batch_output) == BATCH_SIZE
        if row_output.dtype.kind == "f":
            np.testing.assert_allclose(batch_output[:1], row_output, atol=1e-3)
        else:
            np.testing.assert_array_equal(batch_output[:1], row_output)
    for index, valid_input in enumerate(inputs):
        invalid_inputs = [valid_input[..., None], valid_input.ravel()[:1].reshape(())]
        if valid_input.ndim > 2:
            invalid_inputs.append(valid_input[:, 1:])
        for invalid_input in invalid_inputs:
            try:
                run(*inputs[:index], np.array(invalid_input), *inputs[index + 1 :])
            except tf.errors.InvalidArgumentError:
                continue
            raise AssertionError(f"input {index} was accepted with the shape {invalid_input.shape}")


def main(directory: str) -> None:
    """Check every signature of the SavedModel in `directory`."""
    sys.modules["rewardsim_tf"] = None  # Importing it now fails.
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], directory).signature_def
        describe = signatures["describe"]
        text = session.run(
            describe.outputs["description"].name, {describe.inputs["request"].name: [0]}
        )
        first_action = json.loads(text[0])["spec"]["actions"]["start"]
        for name in sorted(name for name in signatures if not name.startswith("__")):
            check_signature(session, signatures[name], first_action)
            print(f"{name}: ok on TensorFlow {tf.__version__}")


if __name__ == "__main__":
    main(sys.argv[1])
