import numpy as np
import pytest
from gymnasium import spaces

from rewardsim_tf.autoconfig.grid_detection import choose_grid_shape
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spaces import infer_leaves
from rewardsim_tf.settings.simulator import ModelSettings
from tests.builders import make_task
from tests.helpers import Corridor, collect_random_episodes

DOOR_KEY = "minigrid:MiniGrid-DoorKey-8x8-v0"
NOISE = np.random.default_rng(0).integers(256, size=(32, 64), dtype=np.uint8)


def get_grid_sides(env, model=None, **env_settings):
    episodes = collect_random_episodes(env, 20, max_episode_steps=40, **env_settings)
    spec = make_task(infer_leaves(episodes, None)).spec
    observations = [episode.observations for episode in episodes]
    shape = choose_grid_shape(ModelSettings(**model or {}), spec, observations)
    return shape and (shape.rows, shape.columns)


@pytest.mark.parametrize(
    ("game", "args", "expected"),
    [
        ("Linear", {}, None),
        ("Linear", {"background": True}, None),
        ("Colored", {}, None),
        ("Rotation", {}, None),
        ("Rotation", {"background": True}, None),
        ("EightPuzzle", {"background": True}, (3, 3)),
        ("EightPuzzle", {}, (3, 3)),
        ("Maze", {"size": 9}, (9, 9)),
    ],
)
def test_grid_is_detected_from_frames(game, args, expected):
    assert get_grid_sides(f"RewardSim/{game}-v0", args=args) == expected


def test_full_map_is_grid_and_egocentric_view_is_not():
    assert get_grid_sides(DOOR_KEY, wrappers=["minigrid.wrappers:FullyObsWrapper"]) == (8, 8)
    assert get_grid_sides(DOOR_KEY) is None


def test_scrolling_tiles_are_grid_only_on_request():
    def render_view(position):
        return NOISE[:12, position : position + 12].repeat(4, 0).repeat(4, 1)

    env = Corridor(spaces.Box(0, 255, (48, 48), np.uint8), render_view)
    assert get_grid_sides(env) is None
    assert get_grid_sides(env, {"layout": "grid"}) == (8, 8)


@pytest.mark.parametrize("model", [{"layout": "flat"}, {"gru_layers": 2}, {"encoder": "a:b"}])
def test_incompatible_model_settings_give_flat_layout(model):
    assert get_grid_sides("RewardSim/Maze-v0", model) is None


@pytest.mark.parametrize(
    ("env", "model"), [(Corridor(), {}), ("RewardSim/Maze-v0", {"gru_layers": 2})]
)
def test_impossible_grid_request_is_refused(env, model):
    with pytest.raises(RewardSimError, match=r"model\.layout"):
        get_grid_sides(env, model | {"layout": "grid"})
