"""A model's description, the backend protocol and the limits of one call, without TensorFlow."""

from collections.abc import Hashable, Mapping
from importlib import metadata
from typing import Any, Literal, Protocol

import numpy as np
from pydantic import Field

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.files import parse_versioned
from rewardsim_tf.core.spec import Arrays, Record, Spec, concatenate

MAX_BATCH = 256
MAX_ROLLOUT = 1024
MAX_REQUEST_BYTES = 64 * 2**20
DEFAULT_SIGNATURE = "serving_default"
DESCRIBE_INPUTS = {"request": np.zeros(1, np.int32)}


class BaseDescription(Record):
    """The fields of the JSON that the signature `describe` returns for every kind of model.

    Attributes:
        release: the version of rewardsim-tf that wrote it.
    """

    format: int = 2
    kind: str = "simulator"
    release: str = Field(default_factory=lambda: metadata.version("rewardsim-tf"))
    max_batch: int = MAX_BATCH


def parse_description[Kind: BaseDescription](
    text: bytes, description_type: type[Kind], origin: object
) -> Kind:
    """Parse the output of `describe`, and refuse a model of another kind.

    Args:
        text: the description as JSON.
        description_type: the result's type. `BaseDescription` accepts every kind of model.
        origin: the path or URL that error messages name.
    """
    actual_kind = parse_versioned(text, BaseDescription, origin).kind
    expected_kind = description_type.model_fields["kind"].default
    if description_type is not BaseDescription and actual_kind != expected_kind:
        raise RewardSimError(
            f"{origin} is a {actual_kind} model, and this operation needs a {expected_kind} model."
        )
    return parse_versioned(text, description_type, origin)


class Description(BaseDescription):
    """A simulator's description.

    Attributes:
        format: 1 lacks the signatures `act` and `plan_from_to`.
        goal: the goal rule of training.
        objective: whether plans are ranked by their length or by their return.
        needs_target: whether each episode has its own goal, so that plans need a target.
        match_radius: two latents are one state when their cosine distance is below this.
        memory_size: the number of leading latent elements that hold the memory, if it is used.
        outcomes: the number of successors of a transition.
        chance: whether transitions are stochastic, so that no plan can be followed open-loop.
        step_reliability: the probability that a rollout stays accurate for one more step.
        visit_cost: the cost that `policy()` gives each earlier visit to a state.
        horizon, target_horizon: the maximum length of a plan, and of a plan to a target.
    """

    spec: Spec
    goal: str
    objective: Literal["goal", "return"]
    has_goal: bool
    needs_target: bool
    match_radius: float
    latent_size: int
    memory_size: int = 0
    outcomes: int = 1
    chance: bool = False
    step_reliability: float = 1.0
    visit_cost: float = 2.0
    horizon: int
    target_horizon: int
    max_rollout: int = MAX_ROLLOUT

    def check_has_own_goal(self) -> None:
        if self.needs_target:
            raise RewardSimError(
                "This model has no goal of its own: each episode had a different one. Pass "
                'info["target_observation"] as the target (--target, or target=).'
            )


class Backend(Protocol):
    """Runs a model's signatures, in this process or on a server."""

    @property
    def description(self) -> Any:
        """The description of the model that answered the last call."""

    @property
    def version(self) -> Hashable:
        """Identifies the model that answered the last call. Latents are valid only for it."""

    def call(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """Run `signature` on `inputs`, each `[B, ...]`, and return its outputs, each `[B, ...]`."""


def call_in_batches(backend: Backend, signature: str, inputs: Mapping[str, Any]) -> Arrays:
    """Run a signature on a batch of any size, in as many calls as the backend's limits require.

    Args:
        backend: runs the calls.
        signature: the signature's name.
        inputs: an array `[B, ...]` for each input name.
    """
    with wrap_errors("inputs must map each input name to an array"):
        arrays = {name: np.asarray(values) for name, values in inputs.items()}
    row_bytes = sum(array.nbytes // len(array) for array in arrays.values() if any(array.shape[:1]))
    batch_size = min(backend.description.max_batch, max(MAX_REQUEST_BYTES // max(row_bytes, 1), 1))
    outputs = [backend.call(signature, batch) for batch in split_batch(arrays, batch_size)]
    return outputs[0] if len(outputs) == 1 else concatenate(outputs)


def split_batch(inputs: Arrays, batch_size: int) -> list[Arrays]:
    """Split `inputs`, each `[B, ...]`, into batches of at most `batch_size` rows.

    Inputs without a common B are returned as one batch, for the graph to refuse.
    """
    row_counts = {len(array) if array.ndim else 0 for array in inputs.values()}
    if len(row_counts) != 1 or (row_count := row_counts.pop()) <= batch_size:
        return [inputs]
    return [
        {name: array[start : start + batch_size] for name, array in inputs.items()}
        for start in range(0, row_count, batch_size)
    ]
