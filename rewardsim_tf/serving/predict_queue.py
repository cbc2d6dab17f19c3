"""A bounded queue for Predict requests, so that load never delays health and status requests."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
from tensorflow_serving.apis import predict_pb2

from rewardsim_tf.saved_model.protos import PREDICT_METHOD


class PredictQueue(ThreadPoolExecutor, grpc.ServerInterceptor):
    """Routes Predict requests to its own threads, and refuses them while it is full.

    gRPC's `maximum_concurrent_rpcs` is not used, because it also refuses health checks.

    Args:
        predict: the handler, from a `PredictRequest` and its context to a `PredictResponse`.
        worker_count: the number of requests that run concurrently.
        max_pending: the maximum number of requests that are queued or running.
    """

    def __init__(
        self, predict: Callable[[Any, Any], Any], *, worker_count: int, max_pending: int
    ) -> None:
        super().__init__(worker_count)
        self._max_pending = max_pending
        self._pending_count = 0
        self._count_lock = threading.Lock()
        behavior: Any = partial(predict)
        behavior.experimental_thread_pool = self
        self._predict_handler = grpc.unary_unary_rpc_method_handler(
            behavior,
            predict_pb2.PredictRequest.FromString,
            predict_pb2.PredictResponse.SerializeToString,
        )
        # A streaming handler runs before the request's body is received.
        self._overload_handler = grpc.stream_unary_rpc_method_handler(self._refuse_request)

    def intercept_service(
        self, continuation: Callable[[Any], Any], handler_call_details: Any
    ) -> Any:
        """Return the handler for an RPC. gRPC calls this and then `submit` on one thread."""
        if handler_call_details.method != PREDICT_METHOD:
            return continuation(handler_call_details)
        is_full = self._pending_count >= self._max_pending
        return self._overload_handler if is_full else self._predict_handler

    def submit[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Schedule `function(*args, **kwargs)`, and count it as pending until it is done."""
        self._add_to_pending_count(1)
        future = super().submit(function, *args, **kwargs)
        future.add_done_callback(lambda _: self._add_to_pending_count(-1))
        return future

    def _add_to_pending_count(self, increment: int) -> None:
        with self._count_lock:
            self._pending_count += increment

    def _refuse_request(self, requests: Any, context: grpc.ServicerContext) -> None:
        context.abort(
            grpc.StatusCode.RESOURCE_EXHAUSTED,
            f"{self._max_pending} requests are already queued or running.",
        )
