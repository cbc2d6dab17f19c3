"""A signature: a TensorFlow function that validates its inputs in the graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from rewardsim_tf.core.spec import Record
from rewardsim_tf.saved_model.description import MAX_BATCH, MAX_ROLLOUT

Tensor = Any
Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Input:
    """One input of a signature. Floating-point values must be finite.

    Attributes:
        shape: without the batch dimension. None stands for any size from 1 to `MAX_ROLLOUT`.
        dtype: the name of a NumPy dtype.
        bounds: the inclusive minimum and maximum. Each is one number, or one for each element of
            the last dimensions, flat or nested. A floating-point bound may be infinite.
    """

    shape: tuple[int | None, ...]
    dtype: str
    bounds: tuple[ArrayLike, ArrayLike] | None = None

    def get_flat_bounds(self) -> tuple[np.ndarray, ...]:
        """Return the minimum and maximum as two `[N]` arrays of `dtype`, or nothing if unset."""
        flat_bounds = (np.asarray(bound, self.dtype).ravel() for bound in self.bounds or ())
        return np.broadcast_arrays(*flat_bounds) if self.bounds else ()

    def make_example(self, batch_size: int) -> np.ndarray:
        """Return a valid array `[batch_size, ...]`, with size 1 for each variable dimension."""
        values = np.ones(1, self.dtype)
        if bounds := self.get_flat_bounds():
            values = np.clip(values, *bounds)
        return np.resize(values, [batch_size, *(size or 1 for size in self.shape)])


@dataclass(frozen=True)
class Signature:
    """A function of named tensors.

    Attributes:
        inputs: the specification of each input.
        compute: maps the validated inputs to named outputs `[B, ...]`, of any rank. No row may
            depend on another row, because clients and servers split and merge batches.
    """

    inputs: dict[str, Input]
    compute: Callable[[Tensors], Tensors]

    @property
    def specs(self) -> list[tf.TensorSpec]:
        """The `TensorSpec` of each input, with a variable batch size."""
        return [
            tf.TensorSpec([None, *input_spec.shape], input_spec.dtype, name)
            for name, input_spec in self.inputs.items()
        ]

    def __call__(self, *arguments: Tensor) -> Tensors:
        """Validate `arguments`, in the order of `inputs`, and compute the outputs."""
        tensors: Tensors = dict(zip(self.inputs, arguments, strict=True))
        # TF Serving checks neither shapes nor values.
        tensors = _add_dependencies(tensors, _assert_shapes(tensors, self.inputs))
        return self.compute(_add_dependencies(tensors, _assert_values(tensors, self.inputs)))


class Servable(Protocol):
    """A trained model of any kind."""

    @property
    def parts(self) -> list[Any]:
        """The Keras layers that hold the weights."""

    @property
    def by_name(self) -> dict[str, Signature]:
        """The signatures. The first is also `serving_default`."""

    @property
    def description(self) -> Record:
        """The record that the signature `describe` returns."""


def make_describe_signature(description: Record) -> Signature:
    """Return the signature `describe`, whose output `[B]` repeats `description` as JSON."""
    text = description.model_dump_json()
    return Signature(
        {"request": Input((), "int32")},
        lambda inputs: {"description": tf.fill(tf.shape(inputs["request"]), text)},
    )


def _assert_shapes(tensors: Tensors, inputs: Mapping[str, Input]) -> list[tf.Operation]:
    # The placeholder hides the static shape, from which the assertions would be constant-folded.
    shapes = {
        name: tf.shape(tf.compat.v1.placeholder_with_default(tensor, None))
        for name, tensor in tensors.items()
    }
    batch_size = tf.concat([next(iter(shapes.values())), [0]], 0)[0]
    is_valid_size = (batch_size >= 1) & (batch_size <= MAX_BATCH)
    assertions = [_assert_all(is_valid_size, f"the batch must have 1 to {MAX_BATCH} rows")]
    for name, input_spec in inputs.items():
        # Shapes are padded with -1, so that one comparison also checks the rank.
        min_shape = [batch_size, *(size or 1 for size in input_spec.shape), -1]
        max_shape = [batch_size, *(size or MAX_ROLLOUT for size in input_spec.shape), -1]
        shape = tf.concat([shapes[name], [-1] * len(min_shape)], 0)[: len(min_shape)]
        sizes = ", ".join(["B", *(str(size or f"1 to {MAX_ROLLOUT}") for size in input_spec.shape)])
        is_valid = (shape >= tf.stack(min_shape)) & (shape <= tf.stack(max_shape))
        message = f"{name} must have shape [{sizes}], with one B for all inputs"
        assertions.append(_assert_all(is_valid, message))
    return assertions


def _assert_values(tensors: Tensors, inputs: Mapping[str, Input]) -> list[tf.Operation]:
    assertions = []
    for name, input_spec in inputs.items():
        conditions, requirements = [], []
        bounds = input_spec.get_flat_bounds()
        values = tf.reshape(tensors[name], [-1, len(bounds[0])]) if bounds else tensors[name]
        if values.dtype.is_floating:
            conditions.append(tf.math.is_finite(values))
            requirements.append("finite")
        if bounds:
            low, high = bounds
            conditions += [values >= low, values <= high]
            requirements.append(f"from {_format_bound(low)} to {_format_bound(high)}")
        if conditions:
            assertions.append(
                _assert_all(tf.stack(conditions), f"{name} must be {' and '.join(requirements)}")
            )
    return assertions


def _format_bound(bound: np.ndarray) -> str:
    if (bound == bound[0]).all():
        return str(bound[0])
    return f"[{', '.join(map(str, bound[:8]))}{', ...' if len(bound) > 8 else ''}]"


def _assert_all(condition: Tensor, message: str) -> tf.Operation:
    return tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=[message])


def _add_dependencies(tensors: Tensors, assertions: list[tf.Operation]) -> Tensors:
    with tf.control_dependencies(assertions):
        return {name: tf.identity(tensor) for name, tensor in tensors.items()}
