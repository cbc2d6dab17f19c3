import subprocess
import sys

import gymnasium
import pytest
from gymnasium.wrappers import TimeLimit

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.envs.factory import get_episode_limit, make_env
from rewardsim_tf.settings.env import EnvSettings
from tests.helpers import Corridor


@pytest.fixture
def register_env():
    env_ids = []

    def register(env_id, *args, **kwargs):
        env_ids.append(env_id)
        gymnasium.register(env_id, *args, **kwargs)

    yield register
    for env_id in env_ids:
        del gymnasium.registry[env_id]


def compute_limit(source=None, **values):
    settings = EnvSettings(**values)
    return get_episode_limit(make_env(settings, source, "train"), settings)


@pytest.mark.parametrize("env_id", ["MyRewardSim/Hall-v0", "RewardSim/Hall-v0"])
def test_user_environment_receives_no_game_arguments(register_env, env_id):
    register_env(env_id, Corridor)
    assert make_env(EnvSettings(id=env_id, digits="tfds:mnist"), None, "test").spec.kwargs == {}


@pytest.mark.filterwarnings("ignore:.*unversioned")
@pytest.mark.parametrize("env_id", ["RewardSim/Maze-v0", "rewardsim_tf:RewardSim/Linear"])
def test_game_receives_split_under_any_form_of_its_id(env_id):
    assert make_env(EnvSettings(id=env_id), None, "test").unwrapped.split == "test"


def test_atari_id_needs_no_module_prefix_and_keeps_its_frame_limit():
    code = (
        "from rewardsim_tf.envs.environment import Environment, EnvSettings;"
        "print(Environment(EnvSettings(id='ALE/Pong-v5')).max_steps)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == f"{108_000 // 4}\n", result.stderr


def test_episode_limit_follows_documented_precedence(register_env, caplog):
    register_env("Endless-v0", Corridor, max_episode_steps=10**9)
    assert compute_limit(Corridor) == 500
    assert compute_limit(TimeLimit(Corridor(), 900)) == 900
    assert compute_limit(id="minigrid:MiniGrid-DoorKey-8x8-v0") == 640
    assert compute_limit(id="FrozenLake-v1") == 100
    assert compute_limit(id="FrozenLake-v1", args={"max_episode_steps": 30}) == 30
    assert compute_limit(id="Endless-v0", max_episode_steps=7) == 7
    assert not caplog.text
    assert compute_limit(id="Endless-v0") == 100_000
    assert "1,000,000,000" in caplog.text


@pytest.mark.parametrize(("text", "outcome_count"), [("no", 1), ("Off", 1), ("yes", 3)])
def test_text_is_parsed_for_boolean_parameter(text, outcome_count):
    env = make_env(EnvSettings(id="FrozenLake-v1", args={"is_slippery": text}), None, "train")
    assert len(env.unwrapped.P[0][1]) == outcome_count


def test_text_stays_text_for_other_parameters():
    def make_corridor(mode="on", verbose: bool | str = False, wind=True):
        assert (mode, verbose, wind) == ("off", "full", False)
        return Corridor()

    arguments = {"mode": "off", "verbose": "full", "wind": "off"}
    assert isinstance(make_env(EnvSettings(args=arguments), make_corridor, "train"), Corridor)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"id": "Nowhere-v0"}, "module:Id"),
        ({"id": "not an id"}, "Can't make the environment not an id"),
        ({"args": {"slippy": 1}}, "slippy"),
        ({"args": {"is_slippery": "“false”"}}, "is_slippery must be true or false"),
        ({"wrappers": ["no.such:Wrapper"]}, "Can't import"),
        ({"wrappers": ["gymnasium.wrappers:TimeLimit"]}, "wrapper .*TimeLimit.*only argument"),
        ({"wrappers": ["builtins:id"]}, "wrapper builtins:id must be a single gymnasium.Env"),
    ],
)
def test_invalid_settings_are_rejected(values, message):
    with pytest.raises(RewardSimError, match=message):
        make_env(EnvSettings(**{"id": "FrozenLake-v1"} | values), None, "train")


def test_vector_environment_is_rejected():
    with pytest.raises(RewardSimError, match=r"single gymnasium\.Env, got .*VectorEnv"):
        make_env(EnvSettings(), gymnasium.make_vec("CartPole-v1"), "train")
