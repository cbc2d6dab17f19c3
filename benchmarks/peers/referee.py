"""The evaluator and the meter of `benchmarks.race`, which run in each method's process."""

import time
from contextlib import contextmanager

import gymnasium
from minigrid.wrappers import FullyObsWrapper

import rewardsim_tf  # noqa: F401  (registers the environments)

TARGET_SUCCESS = 0.99
SHORT_TASKS = {"rotation": "RewardSim/Rotation-v0", "increment": "RewardSim/Increment-v0"}
LONG_HORIZON_TASKS = {
    "maze": "RewardSim/Maze-v0",
    "DoorKey": "MiniGrid-DoorKey-8x8-v0",
    "eight-puzzle": "RewardSim/EightPuzzle-v0",
}
SHORT_EPISODES, SHORT_MAX_STEPS, LONG_EPISODES = 1000, 5, 200
_FIRST_TEST_SEED = 2**31


def make_env(task: str, split: str = "train") -> gymnasium.Env:
    """Return the environment of `task`, with the images and start states of `split`."""
    name = (SHORT_TASKS | LONG_HORIZON_TASKS)[task]
    return (
        FullyObsWrapper(gymnasium.make(name))
        if task == "DoorKey"
        else gymnasium.make(name, split=split)
    )


def measure_success(task: str, make_policy, *, stop_early: bool = False) -> float:
    """Return the success rate of test episodes, with a new `make_policy()` for each.

    With `stop_early`, return 0 as soon as `TARGET_SUCCESS` is unreachable.
    """
    env, failure_count = make_env(task, "test"), 0
    episode_count, max_steps = (
        (SHORT_EPISODES, SHORT_MAX_STEPS) if task in SHORT_TASKS else (LONG_EPISODES, 10**6)
    )
    for episode_index in range(episode_count):
        policy, (observation, _) = make_policy(), env.reset(seed=_FIRST_TEST_SEED + episode_index)
        for _ in range(max_steps):
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            if terminated or truncated:
                break
        failure_count += reward <= 0
        if stop_early and failure_count > round(episode_count * (1 - TARGET_SUCCESS)):
            return 0.0
    return 1 - failure_count / episode_count


class Meter:
    """Counts the steps of the environments that it creates, and the seconds outside `pause`."""

    def __init__(self, task: str) -> None:
        self._task, self._started_at, self.steps = task, time.perf_counter(), 0

    def make_env(self) -> gymnasium.Env:
        def count_step(reward: float) -> float:
            self.steps += 1
            return reward

        return gymnasium.wrappers.TransformReward(make_env(self._task), count_step)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started_at

    def get_counters(self) -> dict:
        return {"seconds": round(self.seconds, 1), "steps": self.steps}

    @contextmanager
    def pause(self):
        start = time.perf_counter()
        yield
        self._started_at += time.perf_counter() - start
