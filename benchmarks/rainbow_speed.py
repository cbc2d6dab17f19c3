"""Rainbow's steps per second against Tianshou's, with the data-efficient settings on one game.

Tianshou needs a separate virtual environment: `make peers`.

Usage: python -m benchmarks.rainbow_speed [PEER_PYTHON]
"""

import cProfile
import json
import pstats
import subprocess
import time
from pathlib import Path

import click

import rewardsim_tf as rs
from benchmarks.harness import Row, record_case, temporary_directory
from rewardsim_tf.core.imports import import_tensorflow
from rewardsim_tf.rainbow.config import RainbowSettings
from rewardsim_tf.settings.loading import load_settings_as

GAME, WARMUP_STEPS, TIMED_STEPS = "ALE/SpaceInvaders-v5", 1800, 1500


def time_training(profile: cProfile.Profile | None = None) -> float:
    """Return the seconds that `TIMED_STEPS` steps take, after the first updates."""
    import_tensorflow()
    from rewardsim_tf.rainbow.replay import ReplayBuffer

    add_transition, times = ReplayBuffer.add_transition, []

    def add_and_record_time(replay: ReplayBuffer, *arguments: object, **options: object) -> None:
        times.append(time.perf_counter())
        if profile and len(times) in (WARMUP_STEPS, WARMUP_STEPS + TIMED_STEPS):
            profile.enable() if len(times) == WARMUP_STEPS else profile.disable()
        add_transition(replay, *arguments, **options)

    ReplayBuffer.add_transition = add_and_record_time
    settings = {
        "steps": WARMUP_STEPS + TIMED_STEPS,
        "validation_episodes": 1,
        "validation_steps": 1,
    }
    with temporary_directory() as directory:
        rs.rainbow.train("data-efficient", env=GAME, out=directory, settings=settings)
    ReplayBuffer.add_transition = add_transition
    return times[WARMUP_STEPS + TIMED_STEPS - 1] - times[WARMUP_STEPS - 1]


def measure_replay_fraction() -> float:
    """Return the fraction of time in the replay buffer, which the profiler's overhead inflates."""
    seconds = time_training(profile := cProfile.Profile())
    calls = pstats.Stats(profile).stats
    replay_seconds = [
        edge[3]
        for (file, _, _), (*_, callers) in calls.items()
        for (caller, _, _), edge in callers.items()
        if file.endswith("replay.py") and not caller.endswith("replay.py")
    ]
    return sum(replay_seconds) / seconds


def measure_speed(python: str) -> Row:
    settings = load_settings_as(RainbowSettings, "data-efficient").model_dump_json()
    script = Path(__file__).parent / "peers" / "tianshou_rainbow.py"
    command = [python, script, GAME, settings, str(WARMUP_STEPS), str(TIMED_STEPS)]
    peer_result = json.loads(subprocess.check_output(command))
    return {
        "steps_a_second": round(TIMED_STEPS / time_training(), 1),
        "replay_share": round(measure_replay_fraction(), 3),
        "peer_steps_a_second": round(TIMED_STEPS / peer_result.pop("seconds"), 1),
        "peer": peer_result,
    }


@click.command()
@click.argument("python", default=".venv-peers/bin/python")
def main(python: str) -> None:
    record_case("rainbow", "speed", lambda: measure_speed(python))


if __name__ == "__main__":
    main()
