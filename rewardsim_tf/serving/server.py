"""The life cycle of the embedded server: listening, polling for versions, health and shutdown."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.saved_model.description import MAX_REQUEST_BYTES
from rewardsim_tf.serving.predict_queue import PredictQueue
from rewardsim_tf.serving.service import Service
from rewardsim_tf.serving.store import ModelStore

MAX_PENDING = 128
WORKER_COUNT = 4
POLL_SECONDS = 1.0
GRACE_SECONDS = 2.0
# The whole server, TF Serving's two health service names, and the services' full names.
HEALTH_SERVICE_NAMES = (
    "",
    "ModelService",
    "PredictionService",
    "tensorflow.serving.ModelService",
    "tensorflow.serving.PredictionService",
)


class Server:
    """Serves the highest version of an export, from its construction until `stop`.

    Args:
        base_directory: the directory that contains the numbered versions.
        host: the host name or IP address to listen on.
        port: the TCP port, or 0 for any free port.
        name: the model name that requests must specify.
        max_pending: the maximum number of Predict requests that are queued or running.

    Attributes:
        address: `host:port`, with the port that was bound.
    """

    def __init__(
        self,
        base_directory: Path,
        *,
        host: str,
        port: int,
        name: str,
        max_pending: int = MAX_PENDING,
    ) -> None:
        if not name or "/" in name:
            raise RewardSimError(f"--name must be a non-empty string without '/', got {name!r}.")
        host = _check_address(host, port)
        self.store = ModelStore(base_directory)
        service = Service(self.store, name)
        self._predict_queue = PredictQueue(
            service.Predict, worker_count=WORKER_COUNT, max_pending=max_pending
        )
        self._server = grpc.server(
            ThreadPoolExecutor(WORKER_COUNT),
            interceptors=[self._predict_queue],
            options=[
                # Otherwise a second server could bind the same port without an error.
                ("grpc.so_reuseport", 0),
                # Twice the client's limit, so that most oversized batches get the graph's error.
                ("grpc.max_receive_message_length", 2 * MAX_REQUEST_BYTES),
            ],
        )
        try:
            self.address = f"{host}:{self._server.add_insecure_port(f'{host}:{port}')}"
        except RuntimeError as error:
            raise _make_listen_error(host, port, error) from None
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(service, self._server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(service, self._server)
        self._health = health.HealthServicer()
        self._health_names = (name, *HEALTH_SERVICE_NAMES)
        self._set_health(is_serving=True)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self._stop_event = threading.Event()
        self._poll_thread = threading.Thread(target=self._poll_versions, daemon=True)
        self._server.start()
        self._poll_thread.start()

    @property
    def version(self) -> int | None:
        """The version that new requests use, or None while no version loads."""
        model = self.store.current
        return model.version if model else None

    def stop(self) -> None:
        """Refuse new requests, wait up to `GRACE_SECONDS` for the others, then cancel them."""
        self._health.enter_graceful_shutdown()
        self._stop_event.set()
        server_stopped = self._server.stop(GRACE_SECONDS)
        server_stopped.wait(GRACE_SECONDS)
        self.store.close()
        server_stopped.wait()
        self._predict_queue.shutdown()
        self._poll_thread.join()

    def _poll_versions(self) -> None:
        while not self._stop_event.wait(POLL_SECONDS):
            was_serving = self.version is not None
            self.store.poll()
            if (self.version is not None) != was_serving:
                self._set_health(is_serving=not was_serving)

    def _set_health(self, *, is_serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in self._health_names:
            self._health.set(name, statuses.SERVING if is_serving else statuses.NOT_SERVING)


def _check_address(host: str, port: int) -> str:
    """Refuse an address that can't be bound. Return `host`, in brackets if it is IPv6."""
    bare_host = host.strip("[]")
    is_ipv6 = ":" in bare_host
    host = f"[{bare_host}]" if is_ipv6 else bare_host
    try:
        # gRPC would log the cause over several lines, and raise an error without it.
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        socket.create_server((bare_host, port), family=family).close()
    except (OSError, TypeError) as error:
        raise _make_listen_error(host, port, error) from None
    return host


def _make_listen_error(host: str, port: int, error: Exception) -> RewardSimError:
    cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0].rstrip(".")
    return RewardSimError(f"Can't listen on {host}:{port}: {cause}. Pass another --port or --host.")
