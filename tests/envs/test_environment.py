import re

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from hypothesis import given
from hypothesis import strategies as st

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import infer_leaves
from rewardsim_tf.core.spec import Actions
from rewardsim_tf.envs import environment
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.settings.env import EnvSettings
from tests.helpers import Corridor

BYTES = spaces.Box(0, 255, (2,), np.uint8)


def collect_episode(env, select_action=None, **settings):
    env = Environment(EnvSettings(**settings), env)
    return env.collect_episode(0, RandomStream.TRAIN, 0, select_action)


def reset_with_observation(space, observation):
    return Environment(EnvSettings(), Corridor(space, lambda _: observation)).reset(7).leaves


def step_with_result(result, wrap=lambda env: env):
    corridor = Corridor()
    corridor.step = lambda action: result
    env = Environment(EnvSettings(), wrap(corridor))
    env.reset(7)
    return env.step(0)


class EndlessCorridor(Corridor):
    def step(self, action):
        return 3, 0.0, False, False, {}


def test_episode_limit_truncates_without_terminating():
    assert len(collect_episode(EndlessCorridor())) == 500
    episode = collect_episode(EndlessCorridor, max_episode_steps=7)
    assert (len(episode), episode.frames, episode.terminated) == (7, 8, False)
    env = Environment(EnvSettings(max_episode_steps=2), EndlessCorridor)
    env.reset(0)
    assert [env.step(0).truncated for _ in range(2)] == [False, True]


def test_episode_is_truncated_at_memory_limit(monkeypatch, caplog):
    monkeypatch.setattr(environment, "MAX_EPISODE_BYTES", 80)
    episode = collect_episode(EndlessCorridor)
    assert (len(episode), episode.terminated) == (80 // np.dtype(np.int64).itemsize, False)
    assert "truncated at 10 steps" in caplog.text


def test_episode_depends_only_on_seed_stream_and_index():
    env = Environment(EnvSettings(id="RewardSim/Linear-v0"))
    keys = [
        (0, RandomStream.TRAIN, 5),
        (1, RandomStream.TRAIN, 5),
        (0, RandomStream.TEST, 5),
        (0, RandomStream.TRAIN, 6),
    ]
    episodes = [env.collect_episode(*key) for key in keys + keys]
    assert len({episode.observations["observation"].tobytes() for episode in episodes}) == 4


def test_reused_observation_array_is_copied():
    buffer = np.zeros(1, np.float32)
    env = Corridor(spaces.Box(0, 6, (1,)), lambda position: buffer.fill(position) or buffer)
    assert set(np.abs(np.diff(collect_episode(env).observations["observation"][:, 0]))) == {1}


def test_random_policy_respects_action_mask():
    episode = collect_episode(None, id="Taxi-v4")
    assert episode.action_masks[np.arange(len(episode)), episode.actions].all()
    assert not episode.action_masks.all()


def test_missing_masks_allow_every_action_and_missing_successes_are_false():
    corridor, infos = Corridor(), iter([{"action_mask": [0, 1], "is_success": 1}, {}])
    corridor.step = lambda action: (1, 0, False, False, next(infos))
    episode = collect_episode(corridor, max_episode_steps=2)
    assert episode.action_masks.tolist() == [[True, True], [False, True], [True, True]]
    assert episode.successes.tolist() == [True, False]


def test_actions_and_masks_are_remapped_by_name():
    corridor = Corridor(first_action=5)
    corridor.action_names, corridor.action_masks = ("left", "right"), lambda: [False, True]
    env = Environment(EnvSettings(), corridor)
    env.remap_actions(Actions(names=("Right", "Left")))
    start = env.reset(0)
    assert start.mask.tolist() == [True, False]
    assert env.step(0).leaves["observation"] == start.leaves["observation"] + 1
    with pytest.raises(RewardSimError, match="action must be from 0 to 1, got -1"):
        env.step(-1)
    with pytest.raises(RewardSimError, match="not among"):
        env.remap_actions(Actions(names=("up", "down")))


def test_environment_exception_names_step_and_seed():
    corridor = Corridor()
    env = Environment(EnvSettings(), corridor)
    env.reset(7)
    env.step(0)
    corridor.make_observation = {}.__getitem__
    with pytest.raises(RewardSimError, match=r"Corridor, step 2 after reset\(seed=7\): KeyError"):
        env.step(1)
    with pytest.raises(RewardSimError, match=r"Corridor, reset\(seed=8\): KeyError"):
        env.reset(8)


def test_policy_exception_is_not_attributed_to_environment():
    with pytest.raises(ZeroDivisionError):
        collect_episode(Corridor, lambda *_: 1 // 0)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Discrete(5), 5, "observation is 5; expected the space Discrete(5)."),
        (spaces.Discrete(5, start=1), np.int64(0), "is 0; expected the space Discrete(5, start=1)"),
        (spaces.Discrete(5), 2.5, "is 2.5;"),
        (spaces.Discrete(5), "3", "is '3', which is not numeric"),
        (spaces.Discrete(5), None, "is None, which is not numeric"),
        (BYTES, [0, 0.5], "is 0.5 at index [1]; expected the space Box(0, 255, (2,), uint8)"),
        (BYTES, [256, 0], "is 256 at index [0]"),
        (BYTES, np.int8([0, -1]), "is -1 at index [1]"),
        (BYTES, [1, 2, 3], "has shape (3,) instead of (2,)"),
        (BYTES, [1, [2, 3]], "ragged"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), "has shape (3, 2) instead of (2, 3)"),
        (spaces.Box(0, 1, ()), np.nan, "is nan; expected finite values"),
        (spaces.Box(0, 1, (1,)), [1e300], "is 1e+300 at index [0]"),
        (spaces.MultiDiscrete([2, 9]), [2, 8], "is 2 at index [0]; expected the space MultiDis"),
        (spaces.MultiBinary(2), [1, 2], "is 2 at index [1]"),
        (spaces.Dict(a=BYTES), {"b": [0, 0]}, "observation.a is missing"),
        (spaces.Tuple([BYTES, spaces.Discrete(2)]), ([0, 0], 2), "observation.1 is 2"),
    ],
)
def test_observation_outside_space_is_rejected(space, observation, message):
    with pytest.raises(RewardSimError, match=re.escape(message)):
        reset_with_observation(space, observation)


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (spaces.Discrete(5), np.float32([3]), np.array(3)),
        (BYTES, [255.0, 0.0], np.uint8([255, 0])),
        (spaces.Box(0, 1, (1,)), 7.5, np.float32([7.5])),
        (spaces.MultiBinary(2), [True, False], np.int8([1, 0])),
    ],
)
def test_equivalent_observation_is_cast(space, observation, expected):
    actual = reset_with_observation(space, observation)["observation"]
    np.testing.assert_array_equal(actual, expected, strict=True)


@given(st.lists(st.integers(-3, 6), min_size=2, max_size=2), st.integers(-2, 2))
def test_categorical_validation_agrees_with_gymnasium(values, start):
    for space, observation in (
        (spaces.MultiDiscrete([3, 5], start=[start, 0]), np.array(values)),
        (spaces.Discrete(4, start=start), values[0]),
    ):
        if observation in space:
            assert np.all(reset_with_observation(space, observation)["observation"] == observation)
        else:
            with pytest.raises(RewardSimError, match="expected the space"):
                reset_with_observation(space, observation)


@pytest.mark.parametrize("reward", [np.array([1.5]), np.float32(1.5), [[1.5]]])
def test_one_element_arrays_are_read_as_scalars(reward):
    time_step = step_with_result((1, reward, np.array([True]), 0, {"is_success": np.float32(1)}))
    assert time_step[3:8] == (True, 0, 1.5, True, False)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((1, [1, 2], False, False, {}), r"reward must be one finite number, got \[1, 2\]"),
        ((1, np.inf, False, False, {}), "reward must be one finite number, got inf"),
        ((1, None, False, False, {}), "reward must be one finite number, got None"),
        ((1, 0, "False", False, {}), "terminated must be one boolean, got 'False'"),
        ((1, 0, False, {}, {}), "truncated must be one boolean"),
        ((1, 0, False, False, None), "info must be a dict, got None"),
        ((1, 0, False, False, {"action_mask": [1]}), "action_mask must hold 2 booleans"),
        ((1, 0, False, False, {"action_mask": [0, -np.inf]}), "action_mask must hold 2 booleans"),
    ],
)
def test_invalid_step_result_is_rejected(result, message):
    with pytest.raises(RewardSimError, match=message):
        step_with_result(result)


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TimeLimit(env, 9)])
def test_four_value_step_names_old_api(wrap):
    with pytest.raises(RewardSimError, match="old Gym API"):
        step_with_result((1, 0.0, True, {}), wrap)


@pytest.mark.parametrize("reset", [lambda: 1, lambda seed: 1, lambda seed: np.zeros(2)])
def test_old_reset_signature_names_old_api(reset):
    corridor = Corridor()
    corridor.reset = reset
    with pytest.raises(RewardSimError, match="old Gym API"):
        collect_episode(corridor)


@pytest.mark.parametrize(
    ("space", "kind", "channels_first"),
    [
        (spaces.Box(0, 255, (20, 30, 3), np.uint8), "image", False),
        (spaces.Box(0, 1, (3, 20, 30)), "image", True),
        (spaces.Box(0, 255, (4, 20, 30, 3), np.uint8), "image", False),
        (spaces.Box(0, 10, (9, 9, 3), np.uint8), "codes", False),
        (spaces.Box(-1e6, 1e6, (4,)), "vector", False),
        (spaces.Box(0, 1000, (4,), np.int64), "vector", False),
        (spaces.Discrete(500, start=-3), "codes", False),
        (spaces.MultiDiscrete([3, 70]), "codes", False),
        (spaces.MultiBinary(5), "codes", False),
    ],
)
def test_leaf_kind_is_inferred_from_space(space, kind, channels_first):
    space.seed(0)
    env = Environment(EnvSettings(), Corridor(space, lambda _: space.sample()))
    (leaf,) = infer_leaves([env.collect_episode(0, RandomStream.TRAIN, 0)], env.spaces)
    assert (leaf.kind, leaf.channels_first, leaf.shape) == (kind, channels_first, space.shape)


def test_minigrid_is_categorical_and_its_mission_is_ignored():
    env = Environment(EnvSettings(), gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0"))
    leaves = infer_leaves([env.collect_episode(0, RandomStream.TRAIN, 0)], env.spaces)
    assert {leaf.name: leaf.kind for leaf in leaves} == {
        "observation.direction": "codes",
        "observation.image": "codes",
    }


def test_sparse_action_codes_select_the_environment_actions_with_those_numbers():
    corridor = Corridor()
    corridor.action_space = spaces.Discrete(1001)
    env = Environment(EnvSettings(), corridor)
    env.remap_actions(Actions(names=("0", "500", "1000"), codes=(0, 500, 1000)))
    rng = np.random.default_rng(0)
    assert {env.sample_action(rng, None) for _ in range(50)} == {0, 500, 1000}
    assert env.sample_action(rng, np.array([False, True, False])) == 500
    assert env.get_env_action_index(1000) == 1000
    start = env.reset(0)
    assert env.step(500).leaves["observation"] == start.leaves["observation"] + 1
    with pytest.raises(RewardSimError, match="action must be one of 0, 500, 1000, got 1"):
        env.step(1)
