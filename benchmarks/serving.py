"""The time of a rotation plan through each interface, and the embedded server under load.

Usage: python -m benchmarks.serving RUN      (RUN from `rewardsim-tf train rotation`)
"""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium
import numpy as np
import psutil

import rewardsim_tf as rs
from benchmarks.harness import COMMAND, Row, record_case, run_command, temporary_directory
from rewardsim_tf.core.visit_counter import normalize_latents
from rewardsim_tf.planning.protocol import TOLERANCE

ENV = gymnasium.make("RewardSim/Rotation-v0", split="test").unwrapped
FRAMES, DISTANCES = zip(
    *[(ENV.reset(seed=seed)[0], ENV.rules.distance(ENV.state)) for seed in range(1000)],
    strict=True,
)
MAX_DISTANCE_FRAMES = [
    frame for frame, distance in zip(FRAMES, DISTANCES, strict=True) if distance == 5
]


def measure_milliseconds(call: Callable[[], object]) -> float:
    """Return the wall time of `call()`."""
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def compute_median(values: list[float]) -> float:
    """Return the median of `values`, rounded to two decimals."""
    return round(float(np.median(values)), 2)


def plan_node_by_node(model: rs.Simulator, frame: np.ndarray, *, merge: bool) -> list[int]:
    """Run the same search in Python, with one call of `outcomes` for each node.

    Args:
        model: a rotation model that is calibrated as deterministic, so that it has one outcome.
        frame: the observation `[H, W, 1]`.
        merge: whether to prune latents that were already visited.
    """
    level, best = [([], model.encode(frame), 0.0, 1.0)], [(0.0, [])]
    visited = [level[0][1]]
    for _ in range(5):
        children = []
        for (path, latent, goal_probability, survival_probability), action in itertools.product(
            level, range(5)
        ):
            outputs = model.call("outcomes", {"latent": latent[None], "action": np.int32([action])})
            goal, failure = outputs["goal"].item(), outputs["failure"].item()
            children.append(
                (
                    [*path, action],
                    outputs["latents"][0, 0],
                    goal_probability + survival_probability * goal,
                    survival_probability * (1 - goal - failure),
                )
            )
        best.append(max((goal_probability, path) for path, _, goal_probability, _ in children))
        level = []
        for child in children:
            cosines = (
                normalize_latents(np.array(visited)) @ normalize_latents(child[1]) if merge else 0
            )
            is_visited = np.max(cosines) >= 0.98
            if not is_visited and child[2] + child[3] > max(best)[0] + TOLERANCE:
                level.append(child)
                visited += [child[1]] * merge
    return next(
        path for goal_probability, path in best if goal_probability >= max(best)[0] - TOLERANCE
    )


def compare_with_python_search(model: rs.Simulator, *, merge: bool) -> Row:
    """Time `model.plan` and `plan_node_by_node`, to which `merge` is passed."""
    frames = MAX_DISTANCE_FRAMES[:5]
    for frame in frames:
        assert len(plan_node_by_node(model, frame, merge=merge)) == len(model.plan(frame).actions)
    python_times = [
        measure_milliseconds(partial(plan_node_by_node, model, frame, merge=merge))
        for frame in frames
    ]
    graph_times = [measure_milliseconds(partial(model.plan, frame)) for frame in frames * 20]
    return {
        "node_by_node_ms": compute_median(python_times),
        "in_graph_ms": compute_median(graph_times),
    }


def measure_interfaces(models: dict[str, str]) -> Row:
    """Time loading and planning for each path or URL in `models`."""
    row, loaded = {}, {}
    for name, model in models.items():
        start = time.perf_counter()
        loaded[name] = rs.load(model)
        loaded[name].plan(FRAMES[0])
        row[name] = {"load_to_first_plan_s": round(time.perf_counter() - start, 2)}
    # Interleaved in blocks of 100, so that variation in machine load affects all interfaces.
    times = {name: [] for name in models}
    for offset, name in itertools.product(range(0, len(FRAMES), 100), models):
        times[name] += [
            measure_milliseconds(partial(loaded[name].plan, frame))
            for frame in FRAMES[offset : offset + 100]
        ]
    with temporary_directory() as directory:
        np.save(directory / "frame.npy", FRAMES[0])
        for name, model in models.items():
            row[name]["one_plan_ms"] = compute_median(times[name])
            row[name]["1000_plans_ms"] = round(
                measure_milliseconds(partial(loaded[name].plan_many, FRAMES))
            )
            row[name]["command_s"] = run_command("plan", model, directory / "frame.npy").seconds
    return row


def measure_load(url: str, client_count: int, request_count: int = 3200) -> Row:
    """Send `request_count` plans to `url` from `client_count` threads, and time them."""

    def run_client(model: rs.Simulator) -> list[float]:
        frames = itertools.islice(itertools.cycle(FRAMES), request_count // client_count)
        return [measure_milliseconds(partial(model.plan, frame)) for frame in frames]

    models = [rs.load(url) for _ in range(client_count)]
    start = time.perf_counter()
    with ThreadPoolExecutor(client_count) as pool:
        p50, p99 = np.percentile(list(pool.map(run_client, models)), [50, 99]).round(1)
    return {
        "p50_ms": p50,
        "p99_ms": p99,
        "per_second": round(request_count / (time.perf_counter() - start)),
    }


def measure_memory(url: str, server: psutil.Process) -> Row:
    """Return the resident memory of `server`, at `url`, after every 10,000 requests."""
    row = {}
    for request_count in range(10_000, 50_001, 10_000):
        measure_load(url, 8, 10_000)
        row[request_count] = server.memory_info().rss // 10**6
    return {"megabytes by requests": row}


def main(run_directory: str) -> None:
    """Record every case for the rotation run in the directory `run_directory`."""
    with temporary_directory() as directory:
        export = rs.export(run_directory, directory / "beam").parent
        exhaustive = {"steps": 1, "lr": 1e-12, "plan.search": "exhaustive"}
        rs.train(init=run_directory, out=directory / "run", settings=exhaustive)
        for name, model in (
            ("beam", export),
            ("exhaustive", rs.export(directory / "run", directory / "all")),
        ):
            measure = partial(compare_with_python_search, rs.load(model), merge=name == "beam")
            record_case("serving", f"depth 5, {name}", measure)
        command = [*COMMAND, "serve", export, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[-1]
                models = {"run": run_directory, "export": export, "grpc": url}
                record_case("serving", "interfaces", partial(measure_interfaces, models))
                for client_count in (1, 8, 64):
                    record_case(
                        "serving",
                        f"{client_count} clients",
                        partial(measure_load, url, client_count),
                    )
                record_case(
                    "serving", "memory", partial(measure_memory, url, psutil.Process(server.pid))
                )
            finally:
                server.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
