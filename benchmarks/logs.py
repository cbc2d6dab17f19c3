"""Learning from each format, and the time and memory that reading and feeding take.

Usage: python -m benchmarks.logs
"""

import itertools
import statistics
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow.csv
import tensorflow as tf

from benchmarks.harness import (
    Row,
    record_case,
    run_command,
    temporary_directory,
    train_and_evaluate,
)
from benchmarks.training_setup import prepare_training
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.settings.loading import load_settings
from rewardsim_tf.training.updater import iterate_update_groups, make_update_function
from tests import formats
from tests.helpers import collect_random_episodes, read_episodes, serialize_episodes

GAME = "RewardSim/Rotation-v0"
EPISODES = 300
LEARNED_FROM = ("rlds", "minari", "csv")
READ_FROM = ("rlds", "minari", "flat-npz", "flat-hdf5", "parquet")


def measure_learning(name: str, episodes: list) -> Row:
    """Equal episodes give equal weights, so most formats need only be shown to load the same."""
    with temporary_directory() as directory:
        settings = formats.WRITERS[name](episodes, directory)
        row = {
            "identical": serialize_episodes(read_episodes(directory, settings))
            == serialize_episodes(episodes)
        }
        if name in LEARNED_FROM:
            row |= train_and_evaluate(["--data", directory], ["--env", GAME])
        return row


def measure_reading(name: str, episodes: list) -> Row:
    """Time `inspect`, which reads and checks every episode, on a log and on ten copies of it."""
    row = {}
    for copies in (1, 10):
        with temporary_directory() as directory:
            formats.WRITERS[name](episodes * copies, directory)
            result = run_command("inspect", directory)
        row[copies * sum(map(len, episodes))] = [result.seconds, result.peak_megabytes]
    return {"seconds and megabytes by steps": row}


def measure_large_hdf5() -> Row:
    env, size = Environment(load_settings("rotation").env), 0
    with temporary_directory() as directory:
        with h5py.File(directory / "log.h5", "w") as file:
            for index, episode in enumerate(env.episodes(0, RandomStream.TRAIN)):
                file.create_group(str(index)).update(formats.whole(episode))
                if (size := size + episode.nbytes) > 5e9:
                    break
        return train_and_evaluate(["--data", directory], ["--env", GAME])


def write_large_csv(file: Path, byte_count: float) -> None:
    """Write interleaved episodes of 8 steps: a noisy walk on 0 to 8, whose goal is position 8."""
    rng, env_count = np.random.default_rng(0), 20_000
    with file.open("wb") as stream:
        for first_episode in itertools.count(0, env_count):
            episodes = first_episode + np.arange(env_count)
            positions = rng.integers(1, 8, env_count)
            for step in range(8):
                actions = rng.integers(2, size=len(episodes))
                next_positions = positions + 2 * actions - 1
                terminated = np.isin(next_positions, (0, 8))
                columns = {
                    "episode": episodes,
                    "step": np.full(len(episodes), step),
                    **{f"obs_{i}": rng.normal(positions, 0.05) for i in range(4)},
                    "action": actions,
                    "reward": (next_positions == 8) * rng.uniform(1, 2, len(episodes)),
                    "terminated": terminated,
                    "truncated": ~terminated & (step == 7),
                }
                options = pyarrow.csv.WriteOptions(include_header=not stream.tell())
                pyarrow.csv.write_csv(pyarrow.table(columns), stream, options)
                episodes, positions = episodes[~terminated], next_positions[~terminated]
            if stream.tell() >= byte_count:
                return


def measure_large_csv() -> Row:
    """Measure the time and the peak memory of `inspect` and `train` on a CSV file of 1 GB."""
    with temporary_directory() as directory:
        file = directory / "log.csv"
        write_large_csv(file, 1e9)
        results = {
            "inspect": run_command("inspect", file),
            "train": run_command(
                "train", "--data", file, "--out", directory / "run", "--set", "steps=1000"
            ),
        }
    return {
        name: {"seconds": result.seconds, "peak_megabytes": result.peak_megabytes}
        for name, result in results.items()
    }


def measure_feeding(preset: str) -> Row:
    """Alternate between streamed, augmented batches and one cached batch."""
    model, streamed = prepare_training(preset)
    update, steps = make_update_function(model), model.settings.round_steps
    cached = tf.data.Dataset.from_tensors(next(iter(streamed))).repeat(steps)
    times: dict[str, list[float]] = {"streamed_ms": [], "cached_ms": []}
    for _ in range(10):
        for name, dataset in zip(times, (streamed, cached), strict=True):
            start = time.perf_counter()
            list(iterate_update_groups(update, dataset, range(steps)))
            times[name].append((time.perf_counter() - start) * 1000 / steps)
    return {name: round(statistics.median(values[1:]), 2) for name, values in times.items()}


if __name__ == "__main__":
    record_case("logs", "1 GB CSV", measure_large_csv)
    episodes = collect_random_episodes(GAME, EPISODES)
    for preset in ("linear", "rotation"):
        record_case("logs", f"feeding {preset}", partial(measure_feeding, preset))
    record_case("logs", "5 GB", measure_large_hdf5)
    for name in READ_FROM:
        record_case("logs", f"read {name}", partial(measure_reading, name, episodes[:100]))
    for name in formats.WRITERS:
        record_case("logs", f"learn {name}", partial(measure_learning, name, episodes))
