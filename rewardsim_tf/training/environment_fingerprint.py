"""A checksum of an environment's first time steps, by which a run recognizes its environment."""

import itertools
import re
import zlib

import numpy as np

from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.training.sources import make_timeout_check

_MAX_TIME_STEPS, _TIMEOUT_SECONDS = 200, 1.0


def compute_fingerprint(
    env: Environment, max_time_steps: int = _MAX_TIME_STEPS, timeout: float = _TIMEOUT_SECONDS
) -> str:
    """Return `env:<count>:<checksum>` of the random policy's first time steps.

    Args:
        max_time_steps, timeout: the limits on the count, and on the seconds.
    """
    episodes = (env.iterate_time_steps(0, RandomStream.TRAIN, index) for index in itertools.count())
    checksum, count, has_timed_out = 0, 0, make_timeout_check(timeout)
    for step in itertools.chain.from_iterable(episodes):
        outcome = np.array([step.reward, step.terminated, bool(step.success)], np.float64)
        for array in (*(step.leaves[name] for name in sorted(step.leaves)), outcome):
            checksum = zlib.crc32(array.tobytes(), checksum)
        count += 1
        if count >= max_time_steps or has_timed_out():
            break
    return f"env:{count}:{checksum:08x}"


def matches_fingerprint(env: Environment, fingerprint: str) -> bool:
    """Return False only if `env` repeats its time steps, and they do not have `fingerprint`."""
    if not (match := re.fullmatch(r"env:(\d{1,4}):\w+", fingerprint)):
        return True
    actual = compute_fingerprint(env, int(match[1]), np.inf)
    return actual == fingerprint or actual != compute_fingerprint(env, int(match[1]), np.inf)
