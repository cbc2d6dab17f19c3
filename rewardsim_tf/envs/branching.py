"""Taking an alternative action in a copy of an environment."""

import copy
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rewardsim_tf.core.errors import RewardSimError, wrap_errors

_HINT = "Remove `actions` from loss.negatives."


def step_copy(env: Any, action: int) -> Any:
    """Return the observation that `action` produces in a deep copy of `env`."""
    with wrap_errors("The environment can't be copied to take alternative actions", _HINT):
        return copy.deepcopy(env).step(action)[0]


def check_copies_are_faithful(env: Any, seed: int, step_count: int = 20) -> None:
    """Raise a RewardSimError if a deep copy of `env` loses its state, as in many emulators.

    Args:
        env: a Gymnasium environment with a Discrete action space. It is reset.
        seed: seeds the episode and its random actions.
        step_count: the maximum number of steps to compare.
    """
    rng, space = np.random.default_rng(seed), env.action_space
    with wrap_errors("The environment failed while it was compared with its copy"):
        _, info = env.reset(seed=seed)
        for _ in range(step_count):
            allowed_indices = np.flatnonzero(info.get("action_mask", np.ones(space.n)))
            action = int(space.start + rng.choice(allowed_indices))
            expected = step_copy(env, action)
            observation, _, terminated, truncated, info = env.step(action)
            if not data_equivalence(expected, observation):
                raise RewardSimError(f"A copy of the environment does not behave like it. {_HINT}")
            if terminated or truncated:
                return
