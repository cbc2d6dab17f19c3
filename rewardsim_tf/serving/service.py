"""TF Serving's PredictionService and ModelService, with its status codes."""

from typing import Any

import grpc
import numpy as np
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import Arrays, concatenate
from rewardsim_tf.runtime.local import CallError, ExportBackend, check_signature_name
from rewardsim_tf.saved_model.description import DEFAULT_SIGNATURE, split_batch
from rewardsim_tf.saved_model.protos import DIGEST_METADATA_KEY
from rewardsim_tf.saved_model.tensor_proto import read_tensor, write_tensor
from rewardsim_tf.serving.store import LoadedModel, ModelStore

Code = grpc.StatusCode
# A Session enforces a deadline, but can't cancel one call on demand. A cancelled request
# therefore stops between sub-batches of this many rows.
SUB_BATCH_SIZE = 16

_CODE_BY_NUMBER = {code.value[0]: code for code in Code}
# TF Serving answers in repeated fields. Larger tensors use `tensor_content`, which is faster.
_MAX_REPEATED_ELEMENTS = 65_536
# gRPC reports a request without a deadline as having about 2**63 seconds left.
_NO_DEADLINE_THRESHOLD = 1e9
# Error details are sent percent-encoded in metadata, which clients limit to 8 KiB.
_MAX_DETAILS_LENGTH = 500


class Service(
    prediction_service_pb2_grpc.PredictionServiceServicer,
    model_service_pb2_grpc.ModelServiceServicer,
):
    """Answers requests for the model called `name` from `store`."""

    def __init__(self, store: ModelStore, name: str) -> None:
        self._store = store
        self._name = name

    def Predict(self, request: Any, context: grpc.ServicerContext) -> Any:
        """Return the `PredictResponse` for a `PredictRequest`."""
        signature = request.model_spec.signature_name or DEFAULT_SIGNATURE
        with self._store.acquire_model() as current_model:
            model = self._check_model_spec(request.model_spec, current_model, context)
            backend = model.backend
            try:
                check_signature_name(backend.signature_defs, signature)
                _check_output_filter(request, backend.signature_defs[signature])
                inputs = _read_inputs(request, backend, signature)
                outputs = _call_while_active(backend, signature, inputs, context)
            except CallError as error:
                context.abort(_CODE_BY_NUMBER[error.error_code], str(error)[:_MAX_DETAILS_LENGTH])
        context.set_trailing_metadata(((DIGEST_METADATA_KEY, model.digest),))
        response = predict_pb2.PredictResponse()
        self._write_model_spec(response.model_spec, model)
        response.model_spec.signature_name = signature
        for name in request.output_filter or outputs:
            is_small = outputs[name].size <= _MAX_REPEATED_ELEMENTS
            write_tensor(response.outputs[name], outputs[name], repeated=is_small)
        return response

    def GetModelMetadata(self, request: Any, context: grpc.ServicerContext) -> Any:
        """Return the signature definitions for a `GetModelMetadataRequest`."""
        if set(request.metadata_field) != {"signature_def"}:
            context.abort(Code.INVALID_ARGUMENT, "metadata_field must be ['signature_def'].")
        model = self._check_model_spec(request.model_spec, self._store.current, context)
        response = get_model_metadata_pb2.GetModelMetadataResponse()
        self._write_model_spec(response.model_spec, model)
        response.metadata["signature_def"].Pack(
            get_model_metadata_pb2.SignatureDefMap(signature_def=model.backend.signature_defs)
        )
        return response

    def GetModelStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        """Return the state of every known version, or of the one that the request names."""
        spec, model = request.model_spec, self._store.current
        self._check_model_name(spec, context)
        states = get_model_status_pb2.ModelVersionStatus
        statuses = {
            version: (states.END, error) for version, error in self._store.ended_versions.items()
        }
        if model:
            statuses[model.version] = (states.AVAILABLE, "")
        response = get_model_status_pb2.GetModelStatusResponse()
        for version, (state, error) in sorted(statuses.items(), reverse=True):
            if not spec.HasField("version") or spec.version.value == version:
                status = response.model_version_status.add(version=version, state=state).status
                status.error_message = error
                status.error_code = (Code.UNKNOWN if error else Code.OK).value[0]
        if not response.model_version_status:
            context.abort(Code.NOT_FOUND, f"There is no version {spec.version.value}.")
        return response

    def _check_model_name(self, spec: Any, context: grpc.ServicerContext) -> None:
        if not spec.name:
            context.abort(Code.INVALID_ARGUMENT, "model_spec.name is missing.")
        if spec.name != self._name:
            context.abort(
                Code.NOT_FOUND, f"model_spec.name must be {self._name!r}, got {spec.name!r:.80}."
            )

    def _check_model_spec(
        self, spec: Any, model: LoadedModel | None, context: grpc.ServicerContext
    ) -> LoadedModel:
        """Return `model` if the `ModelSpec` `spec` selects it, and otherwise abort the RPC."""
        self._check_model_name(spec, context)
        if spec.version_label:
            context.abort(Code.INVALID_ARGUMENT, "This server has no version labels.")
        if model is None:
            return context.abort(Code.NOT_FOUND, f"No version of {self._name!r} is loaded.")
        if spec.HasField("version") and spec.version.value != model.version:
            context.abort(
                Code.NOT_FOUND, f"Version {model.version} is loaded, not {spec.version.value}."
            )
        return model

    def _write_model_spec(self, spec: Any, model: LoadedModel) -> None:
        spec.name, spec.version.value = self._name, model.version


def _check_output_filter(request: Any, definition: Any) -> None:
    names = list(request.output_filter)
    if names and len(set(names) & set(definition.outputs)) < len(names):
        raise CallError(
            f"output_filter must be distinct names from {sorted(definition.outputs)}, "
            f"got {names!r:.200}."
        )


def _read_inputs(request: Any, backend: ExportBackend, signature: str) -> Arrays:
    """Decode the request's inputs. As in TF Serving, no dtype is converted."""
    dtypes = backend.input_dtypes[signature]
    # The backend refuses an unexpected input by its name, so its values are not decoded.
    inputs = {name: np.empty(0) for name in request.inputs}
    for name in inputs.keys() & dtypes.keys():
        try:
            inputs[name] = read_tensor(request.inputs[name])
        except RewardSimError as error:
            raise CallError(f"{name}: {error}") from None
        if inputs[name].dtype != dtypes[name]:
            raise CallError(f"{name} must be {dtypes[name]}, got {inputs[name].dtype}.")
    return inputs


def _call_while_active(
    backend: ExportBackend, signature: str, inputs: Arrays, context: grpc.ServicerContext
) -> Arrays:
    """Run the signature, and stop when the RPC's deadline passes or the client cancels it."""
    max_batch = backend.description.max_batch
    # An oversized batch is passed whole, so that the graph refuses it as it does in TF Serving.
    is_oversized = any(array.shape[:1] > (max_batch,) for array in inputs.values())
    outputs: list[Arrays] = []
    for batch in [inputs] if is_oversized else split_batch(inputs, SUB_BATCH_SIZE):
        if outputs and not context.is_active():
            context.abort(Code.CANCELLED, "The request was cancelled.")
        remaining_seconds = context.time_remaining()
        timeout = remaining_seconds if remaining_seconds < _NO_DEADLINE_THRESHOLD else None
        outputs.append(backend.call(signature, batch, timeout))
    return outputs[0] if len(outputs) == 1 else concatenate(outputs)
