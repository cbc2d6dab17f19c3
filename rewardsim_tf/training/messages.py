"""The messages from the chief of a cluster to the other workers.

A worker waits for one of three: a `RoundRequest`, `CONTINUE`, or the end of training.
"""

import io
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.training.mirror import list_variables

CONTINUE = b""
"""Apply the next group of the updates that were last requested."""
STOP_PREFIX = b"stop:"
"""Training has ended. The text of the chief's error follows, if it had one."""


class RoundRequest(BaseModel):
    """One phase of a round. A worker answers `setup` and `collect` with its new step count.

    Attributes:
        state: the chief's, whose step and last step determine the schedule.
        stop_step: for `update`, the step at which the round ends.
        timeout: for `setup` and `collect`, the seconds for which a worker may collect.
        model_json, fingerprint: for `setup`, the serialized model and the run's fingerprint.
    """

    model_config = ConfigDict(ser_json_inf_nan="constants")

    phase: Literal["setup", "collect", "update"]
    state: TrainingState
    stop_step: int = 0
    timeout: float = 0.0
    model_json: str = ""
    fingerprint: str = ""


def encode_request(request: RoundRequest, model: LatentSimulator) -> bytes:
    """Return `request` with the values of the variables of `model`."""
    arrays = (variable.numpy() for variable in list_variables(model))
    np.savez(message := io.BytesIO(), *arrays, request=request.model_dump_json().encode())
    return message.getvalue()


def decode_request(message: bytes) -> tuple[RoundRequest, list[np.ndarray]]:
    """Return the request in `message`, and the values in the order of `list_variables`."""
    arrays = dict(np.load(io.BytesIO(message), allow_pickle=False))
    return RoundRequest.model_validate_json(arrays.pop("request").item()), list(arrays.values())
