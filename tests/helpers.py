"""Small environments and settings that several test files use."""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.datasets import open_dataset
from rewardsim_tf.envs.digit_rules import GAMES
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.settings.env import EnvSettings
from rewardsim_tf.settings.loading import load_settings

COMMAND = [sys.executable, "-m", "rewardsim_tf.cli"]
TINY = {
    "steps": 40,
    "round_steps": 20,
    "buffer.fill": 500,
    "buffer.refresh": 100,
    "batch.windows": 2,
    "model.latent": 16,
    "collect.policy": "random",
    "model.filters": [4, 4],
    "plan.horizon": 4,
    "validation.episodes": 2,
}


def make_set_arguments(settings):
    """Return `settings` as `--set` arguments."""
    return [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]


def reaches_rotation_goal(state, actions):
    """Return whether `actions` reach the goal of the rotation game from `state`."""
    rules = GAMES["rotation"]
    for action in actions:
        state = rules.move(state, action)
        if rules.is_goal(state):
            return True
    return False


def make_raw_episode(rewards, terminated=True, **fields):
    """Return an episode whose observation is the frame index."""
    steps = len(rewards)
    fields = {
        "observations": {"observation": np.arange(steps + 1)},
        "actions": np.arange(steps) % 2,
    } | fields
    return Episode(rewards=np.array(rewards, float), terminated=terminated, **fields)


class Corridor(gymnasium.Env):
    """Positions 0 to 6, with a failure at 0 and the goal at 6. The first action moves left."""

    def __init__(self, space=None, make_observation=int, first_action=0):
        self.observation_space = space or spaces.Discrete(7)
        self.action_space = spaces.Discrete(2, start=first_action)
        self.make_observation = make_observation
        self.position = 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(1, 6))
        return self.make_observation(self.position), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.position += 1 if action > self.action_space.start else -1
        return (
            self.make_observation(self.position),
            float(self.position == 6),
            self.position in (0, 6),
            False,
            {},
        )


class Lock(gymnasium.Env):
    """The goal is the action sequence `code`. An incorrect action resets the state to 0."""

    code = (2, 0, 1, 1, 2, 0, 0, 1, 2, 2, 1, 0)
    observation_space = spaces.Discrete(13)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.match_count = 0
        return 0, {}

    def step(self, action):
        self.match_count = self.match_count + 1 if action == self.code[self.match_count] else 0
        is_goal = self.match_count == len(self.code)
        return self.match_count, float(is_goal), is_goal, False, {}


def render_pixel(position):
    """Return an image whose only nonzero pixel encodes `position`."""
    image = np.zeros((16, 16), np.uint8)
    image[8, 4 + position] = 255
    return image


def read_episodes(path, settings=None):
    """Return every episode of the dataset at `path`."""
    dataset = open_dataset(load_settings(None, {"data.path": str(path)}, settings or {}).data)
    return [episode for shard in dataset.shards for episode in shard()]


def serialize_episodes(episodes):
    """Return the fields of `episodes` in a form that compares with `==`."""
    return [
        (
            {
                name: (leaf.shape, leaf.astype(float).tobytes())
                for name, leaf in episode.observations.items()
            },
            episode.actions.tolist(),
            episode.rewards.tolist(),
            episode.terminated,
        )
        for episode in episodes
    ]


def collect_random_episodes(env, count, **settings):
    """Return `count` episodes of the random policy in `env`, an id, an instance or a factory."""
    source = None if isinstance(env, str) else env
    environment = Environment(EnvSettings(id=None if source else env, **settings), source)
    return [environment.collect_episode(0, RandomStream.TRAIN, index) for index in range(count)]
