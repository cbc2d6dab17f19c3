"""The tasks of `benchmarks.sweep` and their floors. As a command, it is the worker of one case.

Usage: python -m benchmarks.tasks TASK SEED RUN_DIRECTORY OVERRIDES_JSON
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import rewardsim_tf as rs
from benchmarks import scoring
from benchmarks.harness import Row, read_counters


class Measure(NamedTuple):
    """A scoring function. With `is_cost`, lower values are better and the floor is a maximum."""

    name: str
    score: Callable[[scoring.Trial], Row]
    is_cost: bool = False


@dataclass(frozen=True)
class Task:
    """What to train, and how to score it.

    Attributes:
        preset, settings: as for `rs.train`. They select the task, and leave learning at defaults.
        episode_count: the number of test episodes.
    """

    preset: str | None
    measure: Measure
    floor: float
    episode_count: int
    settings: dict[str, Any] = field(default_factory=dict)

    def meets_floor(self, value: float) -> bool:
        """Return whether `value`, of this task's measure, is at least as good as the floor."""
        return value <= self.floor if self.measure.is_cost else value >= self.floor

    def format_floor(self) -> str:
        """Return the floor with its comparison operator."""
        return f"{'<=' if self.measure.is_cost else '>='} {self.floor:g}"


OPEN_LOOP = Measure("open-loop success", scoring.score_open_loop)
SUCCESS = Measure("success", scoring.score_success)
EXACT_SUCCESS = Measure("success", scoring.score_exact_success)
NEAR_OPTIMAL = Measure("success within the optimum plus 2", scoring.score_near_optimal_success)
RETURN = Measure("mean return", scoring.score_return)
REGRET = Measure("optimal return less mean return", scoring.score_regret, is_cost=True)
ERROR = Measure("worst transition probability error", scoring.score_transition_error, is_cost=True)

_HORIZON = {"plan.horizon": 5}
_DOOR_KEY = {
    "env.id": "minigrid:MiniGrid-DoorKey-8x8-v0",
    "env.wrappers": ["minigrid.wrappers:FullyObsWrapper"],
}
# In descending order of estimated training time, which is the order in which the sweep starts them.
TASKS = {
    "eight-puzzle": Task("eight-puzzle", SUCCESS, 0.95, 100),
    "maze": Task("maze", SUCCESS, 0.95, 100),
    "DoorKey": Task(None, SUCCESS, 0.95, 100, _DOOR_KEY),
    "complex": Task("complex", OPEN_LOOP, 0.98, 1000, _HORIZON),
    "linear-background": Task(
        "linear", OPEN_LOOP, 0.97, 1000, _HORIZON | {"env.args.background": True}
    ),
    "linear-distractor": Task(
        "linear", OPEN_LOOP, 0.97, 1000, _HORIZON | {"env.args.distractor": True}
    ),
    "MountainCar": Task(None, RETURN, -115, 50, {"env.id": "MountainCar-v0"}),
    "Acrobot": Task(None, RETURN, -100, 50, {"env.id": "Acrobot-v1"}),
    "fibonacci": Task("fibonacci", NEAR_OPTIMAL, 0.95, 500),
    "colored": Task("colored", OPEN_LOOP, 0.98, 1000, _HORIZON),
    "rotation": Task("rotation", OPEN_LOOP, 0.99, 1000, _HORIZON),
    "increment": Task("increment", OPEN_LOOP, 0.99, 1000, _HORIZON),
    "linear": Task("linear", OPEN_LOOP, 0.98, 1000, _HORIZON),
    "stochastic": Task("stochastic", ERROR, 0.05, 200),
    "CartPole": Task(None, RETURN, 475, 20, {"env.id": "CartPole-v1"}),
    "Taxi": Task(None, REGRET, 0, 100, {"env.id": "Taxi-v4"}),
    "FrozenLake": Task(None, EXACT_SUCCESS, 0.7, 300, {"env.id": "FrozenLake-v1"}),
    # It is deterministic and has one start state, so all episodes are equal.
    "CliffWalking": Task(None, REGRET, 0, 1, {"env.id": "CliffWalking-v1"}),
}
QUICK_TASKS = (
    *("rotation", "linear-distractor", "stochastic", "fibonacci"),
    *("FrozenLake", "Taxi", "CartPole", "MountainCar"),
)


def score_run(task: Task, directory: Path, seed: int) -> Row:
    """Return the scores of the run in `directory` on the test episodes of `task` and `seed`."""
    trial = scoring.Trial.from_run(directory, seed, task.episode_count, task.floor)
    with trial.env:
        scores = task.measure.score(trial)
    description = trial.simulator.description
    return {
        **{name: round(x, 4) if isinstance(x, float) else x for name, x in scores.items()},
        "chance": description.chance,
        "memory": bool(description.memory_size),
        **read_counters(directory),
    }


def main(name: str, seed: int, directory: Path, overrides: dict[str, Any]) -> None:
    """Train the task `name` in `directory` with `overrides`, and print its scores as JSON."""
    task = TASKS[name]
    rs.train(task.preset, out=directory, seed=seed, settings=task.settings | overrides)
    print(json.dumps(score_run(task, directory, seed)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), json.loads(sys.argv[4]))
