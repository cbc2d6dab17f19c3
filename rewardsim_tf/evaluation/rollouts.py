"""Test episodes, and the frames in them from which rollouts are simulated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.task import LabeledEpisode, Task
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.envs.game import Game

DEPTHS = (0, 1, 2, 3, 5, 10, 20)
SAMPLE_SIZE = 1024
"""The number of rollouts at one depth that are clustered and written to the projector."""
MAX_MEGABYTES, MAX_STEPS = 256, 20_000
"""The limits on the test episodes that are held in memory."""
# Most rollouts end before the greatest depth, so more are started than `SAMPLE_SIZE`.
_STARTS_PER_SAMPLE, _GAME_EPISODES_PER_SAMPLE = 8, 20


@dataclass(frozen=True)
class Rollout:
    """The rest of `episode` from the frame at index `start`.

    Attributes:
        state_labels: the true state at each depth, if the environment is a built-in game.
    """

    episode: LabeledEpisode
    start: int = 0
    state_labels: list[str] | None = None

    def __len__(self) -> int:
        return len(self.episode) - self.start

    def is_running(self, depth: int) -> bool:
        """Return whether the frame after `depth` steps was observed and is not terminal."""
        episode = self.episode
        excludes_last_frame = (
            episode.is_success or episode.is_failure or not episode.has_final_observation
        )
        return depth <= len(self) - excludes_last_frame

    def is_goal(self, depth: int) -> bool:
        """Return whether the frame after `depth` steps is at the goal."""
        return self.episode.is_success and depth == len(self)

    def get_label(self, depth: int) -> str:
        """Return the true state after `depth` steps, or else the episode's result."""
        if self.state_labels:
            return self.state_labels[depth]
        return "reaches the goal" if self.episode.is_success else "no goal"

    def get_frame(self, leaf_name: str, depth: int) -> np.ndarray:
        """Return the leaf `leaf_name` of the observation after `depth` steps."""
        return self.episode.observations[leaf_name][self.start + depth]


def sample_rollouts(episodes: Sequence[LabeledEpisode], seed: int) -> list[Rollout]:
    """Return rollouts from a uniform sample of the steps of `episodes`, in random order."""
    starts = [(episode, start) for episode in episodes for start in range(len(episode))]
    order = np.random.default_rng(seed).permutation(len(starts))
    return [Rollout(*starts[index]) for index in order[: _STARTS_PER_SAMPLE * SAMPLE_SIZE]]


def collect_rollouts(env: Environment, task: Task, seed: int) -> list[Rollout]:
    """Return rollouts from the random policy's test episodes in `env`, labeled for `task`."""
    if isinstance(game := env.env.unwrapped, Game):
        return _collect_game_rollouts(env, game, task, seed)
    episodes: list[LabeledEpisode] = []
    num_steps = num_bytes = 0
    while num_steps < MAX_STEPS and num_bytes < MAX_MEGABYTES * 1e6:
        raw_episode = env.collect_episode(
            seed, RandomStream.TEST, len(episodes), max_steps=MAX_STEPS
        )
        episodes.append(episode := task.label_episode(raw_episode))
        num_steps, num_bytes = num_steps + max(len(episode), 1), num_bytes + episode.nbytes
    return sample_rollouts(episodes, seed)


def _collect_game_rollouts(env: Environment, game: Game, task: Task, seed: int) -> list[Rollout]:
    """Start from first frames, until `SAMPLE_SIZE` rollouts are running at the greatest depth."""
    rollouts, num_running = [], 0
    for index in range(_GAME_EPISODES_PER_SAMPLE * SAMPLE_SIZE):
        episode = env.collect_episode(seed, RandomStream.TEST, index, max_steps=DEPTHS[-1])
        labels = list(map(game.label, game.states))
        rollouts.append(Rollout(task.label_episode(episode), state_labels=labels))
        num_running += rollouts[-1].is_running(DEPTHS[-1])
        if num_running == SAMPLE_SIZE:
            break
    return rollouts
