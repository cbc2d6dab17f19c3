"""Tasks and settings whose runs take a few seconds, and readers of a run's results."""

import json

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces

from rewardsim_tf import arguments
from rewardsim_tf.models.loading import load_model
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.training.session import train_run
from tests.helpers import Corridor

VECTOR_CORRIDOR = f"{__name__}:VectorCorridor-v0"
# The graph of this model is small, and tracing it is most of the cost of a short run.
MINIMAL = {
    "steps": 20,
    "round_steps": 10,
    "buffer.fill": 200,
    "buffer.refresh": 40,
    "batch.windows": 2,
    "batch.frames": 3,
    "batch.unroll": 1,
    "loss.contrast": 0,
    "loss.readout": 0,
    "model.latent": 8,
    "model.head": 8,
    "model.mixer": 0,
    "model.value": 0,
    "model.outcomes": 1,
    "model.memory": 0,
    "validation.episodes": 2,
    "plan.horizon": 2,
}


def make_vector_corridor():
    return Corridor(spaces.Box(0, 6, (1,), np.float32), lambda position: np.float32([position]))


if "VectorCorridor-v0" not in gymnasium.registry:
    gymnasium.register("VectorCorridor-v0", make_vector_corridor, disable_env_checker=True)


def train(out, settings, env=None):
    """Do what `rewardsim_tf.train` does, but for loading the result, and return the run."""
    resolved = arguments.load_training_settings(None, settings, has_env=env is not None)
    train_run(run := Run(out), resolved, env, None, {})
    return run


def make_table(num_episodes=60):
    """Return random episodes of `Corridor`, one transition to a row, with named actions."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(num_episodes):
        state = int(rng.integers(1, 6))
        while 0 < state < 6:
            next_state = state + int(rng.choice([-1, 1]))
            action = "east" if next_state > state else "west"
            outcome = float(next_state == 6), next_state in (0, 6)
            rows.append((episode, state, next_state, action, *outcome))
            state = next_state
    columns = ["episode", "obs", "next_obs", "action", "reward", "terminated"]
    return pd.DataFrame(rows, columns=columns)


def read_weights(run):
    return np.concatenate([weight.ravel() for weight in load_model(run).get_weights()])


def read_metrics(run):
    return [json.loads(line) for line in run.metrics_file.read_text().split("\n")[:-1]]


def read_files(run):
    paths = (path for path in run.path.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in paths}
