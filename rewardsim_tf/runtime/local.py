"""The backends that run signatures in this process: from a run, or from an export.

Both call TensorFlow below its Python argument processing, which would only repeat the shape
checks of the graph at every call.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.c_api_util import ScopedTFBuffer

from rewardsim_tf.core.errors import RewardSimError, suggest_choice, wrap_errors
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.saved_model.description import (
    DEFAULT_SIGNATURE,
    DESCRIBE_INPUTS,
    BaseDescription,
    parse_description,
)
from rewardsim_tf.saved_model.input_validation import Servable
from rewardsim_tf.saved_model.versions import VERSION_PATTERN, check_export_path


class CallError(RewardSimError):
    """A local call failed. `error_code` is its status code, which TensorFlow and gRPC share."""

    def __init__(self, message: str, error_code: int = tf.errors.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.error_code = error_code


class RunBackend:
    """Runs the signatures of `servable`. Each is traced at its first call, for any batch size."""

    version = None

    def __init__(self, servable: Servable) -> None:
        self.description: Any = servable.description
        self._signatures = {DEFAULT_SIGNATURE: next(iter(servable.by_name.values()))}
        self._signatures |= servable.by_name
        self._input_dtypes = {
            signature_name: {name: np.dtype(spec.dtype) for name, spec in signature.inputs.items()}
            for signature_name, signature in self._signatures.items()
        }
        self._functions: dict[str, Any] = {}

    def call(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """Run `signature` on `inputs`, each `[B, ...]`, and return its outputs, each `[B, ...]`."""
        arguments = map(tf.constant, _bind_inputs(self._input_dtypes, signature, inputs))
        if (function := self._functions.get(signature)) is None:
            function = self._functions[signature] = self._trace_signature(signature)
        try:
            tensors = function.inference_fn.call_flat(*arguments, *function.captured_inputs)
        except tf.errors.OpError as error:
            raise _convert_error(error) from None
        # A function's flat outputs are in the order of their keys.
        names = sorted(function.structured_outputs)
        return {name: tensor.numpy() for name, tensor in zip(names, tensors, strict=True)}

    def _trace_signature(self, name: str) -> Any:
        signature = self._signatures[name]
        function = tf.function(signature.__call__, autograph=False)
        return function.get_concrete_function(*signature.specs)


class ExportBackend:
    """Runs one version of an export in a Session, as TF Serving does.

    Args:
        directory: the directory of saved_model.pb.
        description_type: the expected kind of model. The default accepts every kind.

    Attributes:
        signature_defs: the `SignatureDef` of each signature.
        input_dtypes: for each signature, the dtype of each input.
    """

    def __init__(
        self, directory: Path, description_type: type[BaseDescription] = BaseDescription
    ) -> None:
        check_export_path(directory)
        self.version = int(directory.name) if VERSION_PATTERN.fullmatch(directory.name) else None
        graph = tf.Graph()
        self._session = tf.compat.v1.Session(graph=graph)
        # A thread pool index of -1 runs the graph on the calling thread, without a context switch.
        self._inline_options = _make_run_options(inter_op_thread_pool=-1)
        with wrap_errors(f"Can't load the export {directory}", "Export the run again."):
            with graph.as_default():
                meta_graph = tf.compat.v1.saved_model.load(self._session, ["serve"], str(directory))
            self._session._extend_graph()
            self.signature_defs: dict[str, Any] = {
                name: definition
                for name, definition in meta_graph.signature_def.items()
                if not name.startswith("__")
            }
            self.input_dtypes: dict[str, dict[str, np.dtype]] = {}
            self._feeds, self._fetches = {}, {}
            for signature, definition in self.signature_defs.items():
                self._feeds[signature] = _resolve_tensors(graph, definition.inputs)
                self._fetches[signature] = _resolve_tensors(graph, definition.outputs)
                self.input_dtypes[signature] = {
                    name: np.dtype(tf.as_dtype(definition.inputs[name].dtype).as_numpy_dtype)
                    for name in self._feeds[signature]
                }
            if "describe" not in self.signature_defs:
                raise ValueError("the SavedModel has no signature 'describe'")
            text = self.call("describe", DESCRIBE_INPUTS)["description"][0]
        self.description: Any = parse_description(text, description_type, directory)

    def call(
        self, signature: str, inputs: Mapping[str, np.ndarray], timeout: float | None = None
    ) -> Arrays:
        """Run `signature` on `inputs`, each `[B, ...]`, and return its outputs, each `[B, ...]`.

        Args:
            timeout: the seconds after which the graph is cancelled and `CallError` is raised.
        """
        arrays = _bind_inputs(self.input_dtypes, signature, inputs)
        feeds = dict(zip(self._feeds[signature].values(), arrays, strict=True))
        fetches, options = self._fetches[signature], self._inline_options
        if timeout is not None:
            # Not inline: the calling thread is the one that enforces the timeout.
            options = _make_run_options(timeout_in_ms=max(math.ceil(timeout * 1000), 1))
        try:
            outputs = self._session._call_tf_sessionrun(
                options.buffer, feeds, list(fetches.values()), [], None
            )
        except tf.errors.OpError as error:
            raise _convert_error(error) from None
        return dict(zip(fetches, outputs, strict=True))

    def close(self) -> None:
        """Cancel the running calls. They and all later calls raise `CallError`."""
        self._session.close()


def check_signature_name(signatures: Mapping[str, Any], signature: str) -> None:
    """Raise `CallError` unless `signature` is a key of `signatures`."""
    if signature not in signatures:
        hint = suggest_choice(str(signature)[:80], sorted(signatures))
        raise CallError(
            f"The model has no signature {signature!r:.80}. {hint}", tf.errors.FAILED_PRECONDITION
        )


def _bind_inputs(
    input_dtypes: Mapping[str, Mapping[str, np.dtype]], signature: str, inputs: Mapping[str, Any]
) -> list[np.ndarray]:
    """Return `inputs` in the order and the dtypes of `input_dtypes[signature]`."""
    check_signature_name(input_dtypes, signature)
    dtypes = input_dtypes[signature]
    if inputs.keys() != dtypes.keys():
        missing = [name for name in dtypes if name not in inputs]
        unexpected = [name for name in inputs if name not in dtypes]
        problems = [
            f"{label} inputs {names!r:.100}"
            for label, names in (("missing", missing), ("unexpected", unexpected))
            if names
        ]
        raise CallError(
            f"The signature {signature!r} takes {list(dtypes)!r:.150}: {', '.join(problems)}."
        )
    return [_cast_input(name, np.asarray(inputs[name]), dtype) for name, dtype in dtypes.items()]


def _cast_input(name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cast `array` to `dtype`, unless that changes a value by more than floating-point rounding."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore", over="ignore"):
            cast_array = array.astype(dtype)
        if dtype.kind == "f" or np.array_equal(cast_array, array):
            return cast_array
    raise CallError(f"{name} must be {dtype}, got {array.dtype} values that are not valid {dtype}.")


def _resolve_tensors(graph: tf.Graph, tensor_infos: Mapping[str, Any]) -> dict[str, Any]:
    """Return the C API handle of the tensor that each `TensorInfo` names, sorted by key."""
    return {
        name: graph.get_tensor_by_name(tensor_infos[name].name)._as_tf_output()
        for name in sorted(tensor_infos)
    }


def _make_run_options(**fields: int) -> ScopedTFBuffer:
    return ScopedTFBuffer(tf.compat.v1.RunOptions(**fields).SerializeToString())


def _convert_error(error: tf.errors.OpError) -> CallError:
    if failed_assertion := re.search(r"assertion failed: \[(.*)\]", error.message):
        return CallError(f"{failed_assertion[1]}.")
    return CallError(f"{type(error).__name__}: {error.message:.300}", error.error_code)
