"""Each API call on a baseline input, and on inputs ten times as large in one dimension each.

The model gets only 100 updates, so its searches run to the horizon, which is the worst case.

Usage: python -m benchmarks.sizes [CASE]...
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import gymnasium
import numpy as np

import rewardsim_tf as rs
from benchmarks.harness import Row, record_case, temporary_directory
from rewardsim_tf.core.imports import import_tensorflow

BASELINE = {"episodes": 100, "side": 48, "actions": 5, "horizon": 10, "batch": 8}
CASES = {
    "baseline": {},
    "episodes": {"episodes": 1000},
    "image area": {"side": 152},
    "actions": {"actions": 50},
    "horizon": {"horizon": 100},
    "batch": {"batch": 80},
}
POSITION_COUNT, PLANS_PER_WINDOW = 60, 4


class RotatingBlob(gymnasium.Env):
    """Each action rotates a blob along a circle by a different angle. The goal is the top."""

    def __init__(self, side: int, actions: int) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (side, side), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(actions)
        y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
        centers = 0.7j * np.exp(2j * np.pi * np.arange(POSITION_COUNT) / POSITION_COUNT)
        self.frames = np.uint8(
            [255 * np.exp(-30 * abs(x - 1j * y - center) ** 2) for center in centers]
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(1, POSITION_COUNT))
        return self.frames[self.position], {}

    def step(self, action):
        self.position = (self.position + 1 + int(action)) % POSITION_COUNT
        return self.frames[self.position], float(not self.position), not self.position, False, {}


def measure_calls(episodes: int, side: int, actions: int, horizon: int, batch: int) -> Row:
    row: Row = {}

    def time_call(name: str, call: Callable, *arguments, **options):
        start = time.perf_counter()
        result = call(*arguments, **options)
        row[name] = float(f"{time.perf_counter() - start:.2g}")
        return result

    env = RotatingBlob(side, actions)
    frames = env.frames[np.arange(batch * PLANS_PER_WINDOW) % POSITION_COUNT]
    limit = {"env.max_episode_steps": 30}
    settings = limit | {"steps": 100, "plan.horizon": horizon, "batch.windows": batch}
    with temporary_directory() as directory:
        log, run, export = (directory / name for name in ("log", "run", "export"))
        time_call("collect", rs.collect, env, log, episodes=episodes, settings=limit)
        time_call("inspect", rs.inspect, log)
        time_call("train", rs.train, data=log, out=run, settings=settings)
        time_call("evaluate", rs.evaluate, run, env=env, episodes=episodes // 10)
        time_call("export", rs.export, run, export)
        server = time_call("serve", rs.serve, export, port=0)
        locations = {"run": run, "export": export, "grpc": f"grpc://{server.address}/rewardsim"}
        for name, location in locations.items():
            model = time_call(f"{name}: load", rs.load, location)
            time_call(f"{name}: first plan", model.plan, frames[1])
            time_call(f"{name}: plan", model.plan, frames[2])
            time_call(f"{name}: plan_many", model.plan_many, frames)
        server.stop()
    return row


if __name__ == "__main__":
    import_tensorflow()
    # Unrecorded, so that no case pays for imports.
    measure_calls(**BASELINE | {"episodes": 40, "side": 16, "horizon": 2, "batch": 2})
    for case in sys.argv[1:] or CASES:
        record_case("sizes", case, partial(measure_calls, **BASELINE | CASES[case]))
