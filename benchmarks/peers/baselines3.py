"""Train Stable-Baselines3's DQN or PPO until the target or the timeout, and print JSON.

Usage: python -m benchmarks.peers.baselines3 TASK DQN|PPO SEED SECONDS
"""

import json
import sys

import gymnasium
import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.peers import referee

_TOTAL_TIMESTEPS, _CHECK_SECONDS = 10**9, 2
# A one-hot grid of categories is too small for the convolutions.
_CATEGORY_COUNT = 11


def encode_observation(observation):
    if isinstance(observation, dict):
        return np.eye(_CATEGORY_COUNT, dtype=np.float32)[observation["image"]].ravel()
    return observation


def wrap_observations(env: gymnasium.Env) -> gymnasium.Env:
    if not isinstance(env.observation_space, gymnasium.spaces.Dict):
        return env
    space = gymnasium.spaces.Box(
        0, 1, (np.prod(env.observation_space["image"].shape) * _CATEGORY_COUNT,)
    )
    return gymnasium.wrappers.TransformObservation(env, encode_observation, space)


def build_model(name: str, task: str, meter: referee.Meter, seed: int):
    envs = make_vec_env(
        lambda: wrap_observations(meter.make_env()), 4 if name == "DQN" else 8, seed
    )
    policy = "CnnPolicy" if len(envs.observation_space.shape) == 3 else "MlpPolicy"
    common_options = {"gamma": 0.9 if task in referee.SHORT_TASKS else 0.99, "seed": seed}
    if name == "PPO":
        return sb3.PPO(policy, envs, 2.5e-4, 128, 256, 4, ent_coef=0.01, **common_options)
    return sb3.DQN(
        policy,
        envs,
        learning_rate=2.5e-4,
        buffer_size=100_000,
        learning_starts=2000,
        train_freq=1,
        target_update_interval=1000,
        exploration_fraction=30_000 / _TOTAL_TIMESTEPS,
        exploration_final_eps=0.1,
        **common_options,
    )


def main(task: str, name: str, seed: int, seconds: float) -> None:
    # PyTorch imports much of itself only when a model is first built, and imports are not timed.
    build_model(name, task, referee.Meter(task), seed)
    meter = referee.Meter(task)
    model, result, checked_at = build_model(name, task, meter, seed), {}, 0.0

    def select_action(observation) -> int:
        return int(model.predict(encode_observation(observation), deterministic=True)[0])

    def should_continue(*_) -> bool:
        nonlocal checked_at
        has_timed_out = meter.seconds >= seconds
        if has_timed_out or (
            task in referee.SHORT_TASKS and meter.seconds >= checked_at + _CHECK_SECONDS
        ):
            result.update(meter.get_counters())
            with meter.pause():
                result["success"] = referee.measure_success(
                    task, lambda: select_action, stop_early=not has_timed_out
                )
            checked_at = meter.seconds
        return not has_timed_out and result.get("success", 0) < referee.TARGET_SUCCESS

    model.learn(_TOTAL_TIMESTEPS, should_continue)
    print(json.dumps(result | {"version": sb3.__version__}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
