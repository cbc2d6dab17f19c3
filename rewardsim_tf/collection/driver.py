"""Running whole episodes in a Gymnasium vector environment, with a batched policy."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.goal_rule import GoalRule
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.envs.environment import Environment, TimeStep

NO_ACTION = -1
"""The action index that ends an environment's episode, or leaves an idle one as it is."""


class BatchedPolicy(Protocol):
    """Chooses action indices for N environments."""

    def reset(self, row: int, rng: np.random.Generator, episode_index: int) -> None:
        """Start an episode in the environment at `row`."""

    def act(self, observations: Arrays, action_masks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return an action index for each of `rows`, given leaves `[N, ...]` and masks `[N, A]`."""


class _EpisodeRecorder(gymnasium.Env[Any, Any]):
    """Presents an `Environment` as numeric leaves and action indices, and records its steps."""

    def __init__(self, env: Environment, goal_rule: GoalRule) -> None:
        self.env, self.time_steps, self.is_running = env, list[TimeStep](), False
        self._goal_rule = goal_rule
        self.action_space = gymnasium.spaces.Discrete(env.actions.size + 1, start=NO_ACTION)
        self.observation_space = gymnasium.spaces.Dict(env.spaces.leaves)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Arrays, dict[str, Any]]:
        self.time_steps, self.is_running = [self.env.reset(seed or 0)], True
        return self.time_steps[-1].leaves, {}

    def step(self, action: int) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        if action == NO_ACTION:
            self.is_running = False
        else:
            self.time_steps.append(step := self.env.step(self.env.actions.values[action]))
            is_goal = self._goal_rule.is_goal_step(step.reward, bool(step.success))
            self.is_running = not (step.terminated or step.truncated or is_goal)
        # Never flagged as done, because the vector environment could not leave it idle then.
        return self.time_steps[-1].leaves, 0.0, False, False, {}


class VectorDriver:
    """Collects episodes from `envs` together. Episode n starts from a seed derived from n."""

    def __init__(self, envs: Sequence[Environment], goal_rule: GoalRule) -> None:
        self._recorders = [_EpisodeRecorder(env, goal_rule) for env in envs]
        self._vector_env = SyncVectorEnv(
            [lambda recorder=recorder: recorder for recorder in self._recorders],
            copy=False,
            autoreset_mode=AutoresetMode.DISABLED,
        )
        self._action_masks = np.ones((len(envs), envs[0].actions.size), bool)

    def run_episodes(
        self,
        policy: BatchedPolicy,
        seed: int,
        stream: RandomStream,
        episode_indices: range,
        *,
        min_steps: float = np.inf,
        max_steps: float = np.inf,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Iterator[Episode]:
        """Yield the episodes at `episode_indices`, in the order in which they end.

        Args:
            min_steps: no episode starts once this many steps have been taken.
            max_steps, should_stop: either truncates the episodes that are running.
        """
        recorders, pending = self._recorders, iter(episode_indices)
        indices: dict[int, int] = {}
        num_steps = 0
        while True:
            seeds: list[int | None] = [None] * len(recorders)
            for row in range(len(recorders)):
                if row not in indices and num_steps < min(min_steps, max_steps):
                    if (index := next(pending, None)) is None:
                        break
                    rng = np.random.default_rng([seed, stream, index])
                    indices[row], seeds[row] = index, int(rng.integers(2**31))
                    policy.reset(row, rng, index)
            if not indices:
                return
            observations = self._reset_rows(seeds)
            rows = np.array([row for row in sorted(indices) if self._update_action_mask(row)], int)
            if should_stop():
                max_steps = num_steps
            rows = rows[: int(min(max_steps - num_steps, len(rows)))]
            actions = np.full(len(recorders), NO_ACTION)
            if len(rows):
                actions[rows] = policy.act(observations, self._action_masks, rows)
            self._observations = self._vector_env.step(actions)[0]
            num_steps += max(len(rows), 1)
            for row in [row for row in indices if not recorders[row].is_running]:
                env = recorders[row].env
                origin = f"{env.name}, episode {indices.pop(row)}"
                yield env.build_episode(recorders[row].time_steps, origin)

    def _reset_rows(self, seeds: list[int | None]) -> Arrays:
        reset_mask = np.array([seed is not None for seed in seeds])
        # An environment that has never been reset has no observation to batch.
        reset_mask |= [not recorder.time_steps for recorder in self._recorders]
        if reset_mask.any():
            self._observations, _ = self._vector_env.reset(
                seed=seeds, options={"reset_mask": reset_mask}
            )
        return self._observations

    def _update_action_mask(self, row: int) -> bool:
        """Copy the latest mask of the environment at `row`, and return whether it allows any."""
        mask = self._recorders[row].time_steps[-1].mask
        self._action_masks[row] = True if mask is None else mask
        return mask is None or bool(mask.any())
