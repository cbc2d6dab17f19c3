import re

import numpy as np
import pytest
from gymnasium import spaces

from rewardsim_tf.cli.options import parse_pairs
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.envs.wrappers import discretize_actions, shrink
from rewardsim_tf.models.resizing import find_image_leaf
from rewardsim_tf.settings.env import EnvSettings
from tests.helpers import Corridor

IMAGE_SPACE = spaces.Box(0, 255, (210, 160, 3), np.uint8)


def render_stripes(_):
    image = np.zeros(IMAGE_SPACE.shape, np.uint8)
    image[::3, :, 0] = 90
    return image


def make_env_with_actions(action_space):
    env = Corridor()
    env.action_space = action_space
    return env


def parse_hint(error):
    """Return the `env.*` settings that the options in an error message stand for."""
    arguments = parse_pairs(re.findall(r"--env-arg (\S+)", str(error)))
    return {"args": arguments, "wrappers": re.findall(r"--wrapper (\S+)", str(error))}


def test_shrink_averages_images_and_keeps_other_leaves():
    space = spaces.Dict(screen=IMAGE_SPACE, position=spaces.Discrete(7))
    image_env = shrink(Corridor(IMAGE_SPACE, render_stripes))
    dict_env = shrink(Corridor(space, lambda n: {"screen": render_stripes(n), "position": n}))
    image, observation = image_env.reset(seed=0)[0], dict_env.reset(seed=0)[0]
    assert np.array_equal(image, np.broadcast_to([30, 0, 0], (70, 54, 3)))
    assert np.array_equal(observation["screen"], image)
    assert observation in dict_env.observation_space
    with pytest.raises(RewardSimError, match="needs a uint8 image"):
        shrink(Corridor())


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(-2, 4, (1,)), [[-2], [1], [4]]),
        (spaces.Box(0, 1, (2,), np.int32), [[0, 0], [0, 1], [1, 0], [1, 1]]),
        (spaces.MultiDiscrete([2, 2], start=[5, -1]), [[5, -1], [5, 0], [6, -1], [6, 0]]),
        (spaces.MultiBinary(1), [[0], [1]]),
        (spaces.Tuple([spaces.Discrete(1), spaces.Discrete(2, start=3)]), [(0, 3), (0, 4)]),
        (spaces.Dict(a=spaces.MultiBinary(1)), [{"a": [0]}, {"a": [1]}]),
    ],
)
def test_discretize_actions_enumerates_space(space, expected):
    env = discretize_actions(make_env_with_actions(space))
    actions = [env.action(index) for index in range(env.action_space.n)]
    np.testing.assert_equal(actions, expected)
    assert all(action in space for action in actions)


def test_discretization_hint_works_when_followed():
    with pytest.raises(RewardSimError, match="only Discrete") as error:
        Environment(EnvSettings(id="Pendulum-v1"))
    env = Environment(EnvSettings(id="Pendulum-v1", **parse_hint(error.value)))
    assert set(env.collect_episode(0, RandomStream.TRAIN, 0).actions) == {0, 1, 2}


@pytest.mark.parametrize("space", [spaces.Box(-np.inf, np.inf), spaces.Box(0, 1, (17,))])
def test_discretization_is_not_suggested_where_it_would_fail(space):
    with pytest.raises(RewardSimError, match="Write a function"):
        Environment(EnvSettings(), make_env_with_actions(space))


def test_render_hint_works_when_followed(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    with pytest.raises(RewardSimError) as error:
        find_image_leaf(Environment(EnvSettings(id="CartPole-v1")).spaces, "CartPole-v1")
    with Environment(EnvSettings(id="CartPole-v1", **parse_hint(error.value))) as env:
        assert find_image_leaf(env.spaces, env.name) == ("observation", 3)
        assert env.reset(0).leaves["observation"].shape == (400, 600, 3)
