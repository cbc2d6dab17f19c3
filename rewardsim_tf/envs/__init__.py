"""Environments. Importing this registers the games with Gymnasium as `RewardSim/<Name>-v0`."""

import gymnasium

from rewardsim_tf.envs.digit_rules import GAMES, GRID_SHAPES

DIGIT_GAME_ENTRY_POINT = "rewardsim_tf.envs.digit_game:DigitGame"
MAZE_ENTRY_POINT = "rewardsim_tf.envs.maze:Maze"

for _name in GAMES:
    gymnasium.register(
        f"RewardSim/{_name.title().replace('-', '')}-v0",
        entry_point=DIGIT_GAME_ENTRY_POINT,
        max_episode_steps=100 if _name in GRID_SHAPES else 1000,
        kwargs={"game": _name},
    )
gymnasium.register("RewardSim/Maze-v0", MAZE_ENTRY_POINT, max_episode_steps=200)
