"""The training step's FLOP/s against this machine's matmul rate, and where its time goes.

Usage: python -m benchmarks.step [PRESET]...
"""

import sys
import timeit
from collections import Counter
from functools import partial

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from benchmarks.harness import Row, record_case, temporary_directory
from benchmarks.training_setup import prepare_training

MATRIX_SIZE, TRACED_STEPS = 2048, 30
KINDS = {"Conv": "convolutions", "MatMul": "products", "Adam": "Adam"}


def measure_seconds(call, call_count: int) -> float:
    return min(timeit.repeat(call, number=call_count, repeat=5)) / call_count


def measure_matmul_rate() -> float:
    square = tf.random.normal([MATRIX_SIZE, MATRIX_SIZE])
    return 2 * MATRIX_SIZE**3 / measure_seconds(lambda: square @ square, 3)


def count_flops(graph: tf.Graph) -> int:
    options = tf.compat.v1.profiler.ProfileOptionBuilder.float_operation() | {"output": "none"}
    return tf.compat.v1.profiler.profile(graph, options=options).total_float_ops


def profile_kernels(step) -> Row:
    """Return the fraction of kernel time for each kind of op, and the kernel count of `step`."""
    with temporary_directory() as directory:
        options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=3)
        with tf.profiler.experimental.Profile(str(directory), options):
            for _ in range(TRACED_STEPS):
                step()
        trace = xplane_pb2.XSpace.FromString(next(directory.rglob("*.xplane.pb")).read_bytes())
    durations, kernels = Counter(), 0
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            node, _, op = plane.event_metadata[event.metadata_id].name.rpartition(":")
            if node and op.isidentifier() and not node.endswith(":"):
                durations[next((kind for key, kind in KINDS.items() if key in op), "other")] += (
                    event.duration_ps
                )
                kernels += 1
    fractions = {kind: round(time / durations.total(), 2) for kind, time in durations.most_common()}
    return fractions | {"kernels": kernels // TRACED_STEPS}


def measure_step(preset: str) -> Row:
    """Return the FLOP count and the time of one update of the model of `preset`."""
    model, dataset = prepare_training(preset)
    batch = next(iter(dataset))
    traced = tf.function(model.train_step, autograph=False).get_concrete_function(batch)
    step = partial(traced, batch)
    flops, seconds = count_flops(traced.graph), measure_seconds(step, 50)
    return {
        "weights": model.count_params(),
        "gigaflop": round(flops / 1e9, 2),
        "milliseconds": round(seconds * 1000, 1),
        "gigaflops": round(flops / seconds / 1e9),
        "matmul_gigaflops": round(measure_matmul_rate() / 1e9),
        **profile_kernels(step),
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or ("linear", "rotation", "eight-puzzle"):
        record_case("step", name, partial(measure_step, name))
