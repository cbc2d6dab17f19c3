"""The devices and workers that compute a run's updates, and the exchange of their messages."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal, Self

import numpy as np
import tensorflow as tf
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.settings.simulator import HardwareSettings

_Address = Annotated[str, Field(pattern=r"^.+:\d+$")]
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
_DISCONNECT_ERRORS = (tf.errors.UnavailableError, tf.errors.CancelledError, tf.errors.AbortedError)


class _Jobs(BaseModel):
    model_config = ConfigDict(extra="forbid")

    chief: Annotated[list[_Address], Field(max_length=1)] = []
    worker: list[_Address] = []


class _Task(BaseModel):
    type: Literal["chief", "worker"]
    index: Annotated[int, Field(ge=0)]


class _TfConfig(BaseModel):
    cluster: _Jobs
    task: _Task

    @model_validator(mode="after")
    def _check_task_exists(self) -> Self:
        if self.task.index >= len(getattr(self.cluster, self.task.type)):
            raise ValueError(f"the cluster has no {self.task.type} {self.task.index}")
        return self


@dataclass(frozen=True)
class Cluster:
    """This process is worker `index` of `size`. Worker 0 is the chief."""

    strategy: tf.distribute.Strategy
    index: int = 0
    size: int = 1

    @property
    def num_local_replicas(self) -> int:
        """The number of replicas on this worker."""
        return self.strategy.num_replicas_in_sync // self.size

    def exchange_messages(self, message: bytes) -> list[bytes]:
        """Wait until every worker has called this, and return their messages in worker order."""
        if self.size == 1:
            return [message]
        lengths = self._gather_rows(np.array([len(message)]))[:, 0]
        if not lengths.any():
            return [b""] * self.size
        padded = message.ljust(lengths.max() // 4 * 4 + 4)
        rows = self._gather_rows(np.frombuffer(padded, np.int32)).astype(np.int32)
        return [row.tobytes()[:length] for row, length in zip(rows, lengths, strict=True)]

    @contextmanager
    def wrap_collective_errors(self) -> Iterator[None]:
        """Raise a RewardSimError if the block fails because another worker has stopped."""
        try:
            yield
        except tf.errors.OpError as error:
            # An interrupted collective op keeps the status code that the network reported.
            is_disconnected = "Collective" in error.message or isinstance(error, _DISCONNECT_ERRORS)
            if self.size == 1 or not is_disconnected:
                raise
            raise RewardSimError(
                "Another worker has stopped. Start every worker again to resume the run."
            ) from error

    def _gather_rows(self, row: np.ndarray) -> np.ndarray:
        """Return `[size, N]`: the `row` `[N]` of every worker."""
        table = np.zeros((self.size, len(row)), np.int64)
        table[self.index] = row
        per_replica = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant(table)
        )
        with self.wrap_collective_errors():
            return self.strategy.reduce("SUM", per_replica, None).numpy() // self.num_local_replicas


def find_cluster(settings: HardwareSettings) -> Cluster | None:
    """Return None for one device in one process. Call this before TensorFlow runs any op."""
    tf_config = os.environ.get("TF_CONFIG", "").strip()
    if not tf_config and settings.replicas == 1:
        return None
    if settings.xla:
        raise RewardSimError(
            "hardware.xla is true, but XLA cannot compile a distributed update. Unset it."
        )
    if tf_config and settings.replicas > 1:
        raise RewardSimError(
            f"hardware.replicas is {settings.replicas}, but with TF_CONFIG each worker uses all "
            "its GPUs. Unset one of them."
        )
    if tf_config:
        return _join_cluster(tf_config)
    return Cluster(_make_mirrored_strategy(settings.replicas))


@cache
def _join_cluster(tf_config: str) -> Cluster:
    try:
        config = _TfConfig.model_validate_json(tf_config)
    except ValidationError as error:
        details = error.errors()[0]
        path = ".".join(map(str, ("TF_CONFIG", *details["loc"])))
        raise RewardSimError(f"{path}: {details['msg']}. Write it like {_EXAMPLE}.") from None
    jobs, task = config.cluster, config.task
    hint = "Check that its port is free, and train before any other use of TensorFlow."
    with wrap_errors("Can't join the cluster in TF_CONFIG", hint):
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    index = task.index + len(jobs.chief) * (task.type == "worker")
    return Cluster(strategy, index, len(jobs.chief) + len(jobs.worker))


def _make_mirrored_strategy(num_replicas: int) -> tf.distribute.Strategy:
    device_type = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
    if device_type == "CPU":
        logical_devices = [tf.config.LogicalDeviceConfiguration()] * num_replicas
        with wrap_errors("Can't split the CPU", "Train before any other use of TensorFlow."):
            tf.config.set_logical_device_configuration(
                tf.config.get_visible_devices("CPU")[0], logical_devices
            )
    devices = tf.config.list_logical_devices(device_type)
    if len(devices) < num_replicas:
        raise RewardSimError(
            f"hardware.replicas is {num_replicas}. Lower it to the {len(devices)} visible GPUs."
        )
    return tf.distribute.MirroredStrategy(devices[:num_replicas])
