"""The gRPC client, for both `rewardsim-tf serve` and TF Serving."""

import re
from collections.abc import Hashable, Mapping

import grpc
import numpy as np

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.saved_model import protos
from rewardsim_tf.saved_model.description import DESCRIBE_INPUTS, Description, parse_description
from rewardsim_tf.saved_model.tensor_proto import read_tensor, write_tensor

SCHEME = "grpc://"
DEFAULT_NAME = "rewardsim"
DEFAULT_PORT = 8500
DEFAULT_TIMEOUT = 30.0
MAX_PORT = 65_535

_URL_PATTERN = re.compile(r"(?P<host>\[[^]]+]|[^:/]+)(:(?P<port>\d{1,5}))?(/(?P<name>[^/]+)?)?/?")
_HINTS = {
    grpc.StatusCode.UNAVAILABLE: "Check that the server is running, and its host and port.",
    grpc.StatusCode.DEADLINE_EXCEEDED: "Retry, or raise --timeout.",
    grpc.StatusCode.RESOURCE_EXHAUSTED: "Retry later, or send a smaller request.",
    grpc.StatusCode.NOT_FOUND: "Check the model name in the URL, and the server's export.",
}


class RemoteError(RewardSimError):
    """A call to a server failed. `code` is its `grpc.StatusCode`."""

    def __init__(self, message: str, code: grpc.StatusCode) -> None:
        super().__init__(message)
        self.code = code


class RemoteBackend:
    """Runs signatures on a server.

    Args:
        url: `grpc://host:port/name`. The port and the name are optional.
        timeout: the deadline of each call in seconds, or None for no deadline.
        credentials: the channel credentials, for a server that uses TLS.

    Attributes:
        version: the version number and the digest of the model that answered the last call. The
            digest distinguishes models that reuse a version number. TF Serving sends none.
    """

    def __init__(
        self,
        url: str,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        credentials: grpc.ChannelCredentials | None = None,
    ) -> None:
        match = _URL_PATTERN.fullmatch(url.removeprefix(SCHEME))
        if match is None or not 0 < (port := int(match["port"] or DEFAULT_PORT)) <= MAX_PORT:
            raise RewardSimError(
                f"The URL must be grpc://host:port/name with a port from 1 to {MAX_PORT}, "
                f"got {url!r:.200}."
            )
        self._url = url
        self._name = match["name"] or DEFAULT_NAME
        self._timeout = timeout
        target, options = f"{match['host']}:{port}", [("grpc.max_receive_message_length", -1)]
        self._channel = (
            grpc.secure_channel(target, credentials, options)
            if credentials
            else grpc.insecure_channel(target, options)
        )
        self._predict = self._channel.unary_unary(
            protos.PREDICT_METHOD,
            protos.PredictRequest.SerializeToString,
            protos.PredictResponse.FromString,
        )
        self.version: Hashable = None
        self._description_version: Hashable = None
        self._fetch_description()

    @property
    def description(self) -> Description:
        """The description of the model that answered the last call."""
        if self._description_version != self.version:
            self._fetch_description()
        return self._description

    def call(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """Run `signature` on `inputs`, each `[B, ...]`, and return its outputs, each `[B, ...]`."""
        request = protos.PredictRequest()
        with wrap_errors(f"Can't encode the request for the signature {signature!r:.80}"):
            request.model_spec.name, request.model_spec.signature_name = self._name, signature
            for name, array in inputs.items():
                write_tensor(request.inputs[name], array)
        try:
            response, rpc = self._predict.with_call(request, timeout=self._timeout)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                # The server may have loaded a model with other inputs.
                self._description_version = None
            raise self._convert_error(error) from None
        digest = dict(rpc.trailing_metadata() or ()).get(protos.DIGEST_METADATA_KEY)
        self.version = (response.model_spec.version.value, digest)
        return {name: read_tensor(tensor) for name, tensor in response.outputs.items()}

    def _fetch_description(self) -> None:
        text = self.call("describe", DESCRIBE_INPUTS)["description"][0]
        self._description = parse_description(text, Description, self._url)
        self._description_version = self.version

    def _convert_error(self, error: grpc.RpcError) -> RemoteError:
        code, details = error.code(), " ".join((error.details() or "").split())
        if code == grpc.StatusCode.UNAVAILABLE and "connect" in details:
            details = "can't connect"
        message = f"{self._url}: {code.name}: {details[:500].rstrip('.')}. {_HINTS.get(code, '')}"
        return RemoteError(message.strip(), code)
