"""Learning from an environment: the built-in games, and small ones of the kinds that users have."""

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces

import rewardsim_tf as rs
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.evaluation.report import Evaluation
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.training.schedules import COOLDOWN_FRACTION
from tests.helpers import SHORT_RUN, TINY, Corridor, Lock, reaches_rotation_goal, render_pixel
from tests.training.tasks import read_metrics


def run_policy(simulator, env, seed=0, max_steps=100):
    """Return the rewards of one episode of `simulator.policy()`."""
    policy, rewards, is_done = simulator.policy(), [], False
    observation, _ = env.reset(seed=seed)
    while not is_done and len(rewards) < max_steps:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        rewards.append(reward)
        is_done = terminated or truncated
    return rewards


def test_rotation_is_learned_from_reward_alone(rotation_run, rotation_games):
    frames, states = rotation_games
    plans = rs.load(rotation_run).plan_many(frames)
    # Every start is within 5 steps of the goal.
    # 44 is 2.9 standard deviations below the mean count at a success rate of 0.96.
    actions = [plan.actions[:5] for plan in plans]
    assert sum(map(reaches_rotation_goal, states, actions, strict=True)) >= 44
    assert Run(rotation_run).record().decisions["batch.jitter"] == "always"


def test_image_whose_state_is_one_pixel_is_learned_without_augmentation(tmp_path):
    env = Corridor(spaces.Box(0, 255, (16, 16), np.uint8), render_pixel, first_action=-1)
    simulator = rs.train(env=env, out=tmp_path, settings=SHORT_RUN)
    assert Run(tmp_path).record().decisions["batch.jitter"] == "never"
    plans = simulator.plan_many(map(render_pixel, range(1, 7)))
    assert [plan.actions for plan in plans] == [[0] * length for length in range(5, -1, -1)]


def test_run_without_steps_stops_on_plateau_and_solves_frozen_lake(tmp_path):
    settings = {
        "env.args.is_slippery": False,
        "round_steps": 100,
        "buffer.refresh": 500,
        "validation": {"interval": 100, "plateau_steps": 200},
        "max_steps": 3000,
    }
    simulator = rs.train(env="FrozenLake-v1", out=tmp_path, settings=settings)
    state = Run(tmp_path).progress()
    assert (state.finished, state.limiting_budget) == (True, None)
    assert 200 / (1 - COOLDOWN_FRACTION) < state.step == state.last_step < 3000
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    assert run_policy(simulator, env) == [0] * 5 + [1]
    assert (len(simulator.plan(0).actions), simulator.plan(0).found) == (6, True)
    # State 5 is a hole.
    assert simulator.outcomes(simulator.encode(4), 2)["failure"] == pytest.approx(1, abs=0.1)
    with pytest.raises(RewardSimError, match="observation must be from 0 to 15"):
        simulator.plan(16)


def test_goal_that_random_actions_never_reach_is_explored_and_planned_to(tmp_path):
    plan = rs.train(env=Lock(), out=tmp_path, settings=SHORT_RUN | {"steps": 500}).plan(0)
    assert (tuple(plan.actions), plan.found) == (Lock.code, True)


class StepCostCorridor(Corridor):
    """The goal gives 10 and a step costs 1. Action 2 moves two positions, and costs 5.

    Action 3 moves to the goal, and is allowed only at position 3.
    """

    def __init__(self):
        super().__init__(
            spaces.Dict({"Où am I": spaces.Discrete(7), "action_mask": spaces.MultiBinary(4)}),
            lambda position: {"Où am I": position, "action_mask": [1, 1, 1, position == 3]},
        )
        self.action_space = spaces.Discrete(4)

    def step(self, action):
        if action == 3:
            assert self.position == 3
            self.position = 5
        self.position += action == 2 and self.position < 5
        observation, is_goal, *rest = super().step(action)
        return observation, 10 * is_goal - (5 if action == 2 else 1), *rest


def test_structured_export_plans_for_best_return_within_learned_masks(tmp_path):
    env, run = StepCostCorridor(), tmp_path / "run"
    rs.train(env=env, out=run, settings=SHORT_RUN | {"steps": 500})
    simulator, observe = rs.load(rs.export(run, tmp_path / "export")), env.make_observation
    # Action 2 would take fewer steps from both positions.
    plans = simulator.plan_many([observe(1), observe(4)])
    assert plans[0].actions == [1, 1, 3]
    # Both have the best return, 8.
    assert plans[1].actions in ([1, 1], [0, 3])
    assert [plan.value for plan in plans] == pytest.approx([7, 8], abs=0.5)
    outcomes = simulator.outcomes(simulator.encode(observe(2)), 2)
    assert outcomes["weight"] @ outcomes["reward"] == pytest.approx(-5, abs=0.3)
    assert simulator.policy()(observe(3)) == simulator.policy(search=False)(observe(3)) == 3
    assert simulator.policy()(observe(3), action_mask=[1, 1, 1, 0]) == 1
    report = rs.evaluate(run, env=env, episodes=5)
    assert report["planning"]["success"] == 1
    assert report["reward"]["error"] < 0.2 < 10 < report["reward"]["base_rate_error"]
    with pytest.raises(RewardSimError, match="given in Python"):
        rs.evaluate(run)


def test_custom_encoder_learns_cart_pole_until_stop_at(tmp_path):
    encoder = keras.Sequential([keras.Input((4,)), keras.layers.Dense(64, activation="elu")])
    initial_kernel = encoder.get_weights()[0]
    settings = {"env.max_episode_steps": 100, "stop_at": 80, "validation.interval": 250}
    simulator = rs.train(
        env="CartPole-v1", encoder=encoder, out=tmp_path, settings=settings | {"max_steps": 3000}
    )
    run = Run(tmp_path)
    *earlier_returns, last_return = (row["held_out/return"] for row in read_metrics(run))
    assert run.progress().limiting_budget == "stop_at"
    assert max(earlier_returns, default=0) < 80 <= last_return
    assert not np.array_equal(initial_kernel, encoder.get_weights()[0])
    assert not simulator.description.has_goal
    # Random actions have a mean return of 22.
    env = gymnasium.make("CartPole-v1")
    assert np.mean([sum(run_policy(simulator, env, seed)) for seed in range(3)]) > 50


def test_custom_encoder_that_cannot_be_reloaded_is_refused(tmp_path):
    encoder, out = keras.layers.Lambda(lambda frames: frames), tmp_path / "run"
    with pytest.raises(RewardSimError, match="no Lambda layer"):
        rs.train("linear", encoder=encoder, out=out, settings=TINY)
    assert not Run(out).exists()


def test_goal_of_each_episode_is_planned_for_by_its_target(tmp_path):
    simulator = rs.train("multigoal", out=tmp_path, settings={"steps": 750})
    run = Run(tmp_path)
    report = Evaluation(run, simulator, run.settings(), episodes=100).compute_summary()
    assert report["planning"]["success"] > 0.75
    with pytest.raises(RewardSimError, match="target_observation"):
        simulator.plan(np.zeros((28, 28, 1), np.uint8))


class CategoryGrid(gymnasium.Env):
    """An agent, of category 1, moves on 4 by 4 cells to the last one, of category 2."""

    observation_space = spaces.MultiDiscrete(np.full((4, 4), 3))
    action_space = spaces.Discrete(4)
    moves = ((-1, 0), (1, 0), (0, -1), (0, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = divmod(int(self.np_random.integers(15)), 4)
        return self.render_cells(self.cell), {}

    def step(self, action):
        self.cell = tuple(np.clip(np.add(self.cell, self.moves[action]), 0, 3))
        is_goal = self.cell == (3, 3)
        return self.render_cells(self.cell), float(is_goal), is_goal, False, {}

    @staticmethod
    def render_cells(cell):
        cells = np.zeros((4, 4), np.int64)
        cells[3, 3] = 2
        cells[cell] = 1
        return cells


def test_grid_latent_learns_shortest_paths(tmp_path):
    simulator = rs.train(env=CategoryGrid(), out=tmp_path, settings=SHORT_RUN | {"plan.horizon": 6})
    shape = Run(tmp_path).record().grid_shape
    assert (shape.rows, shape.columns) == (4, 4)
    cells = list(np.ndindex(4, 4))
    plans = simulator.plan_many(map(CategoryGrid.render_cells, cells))
    expected = [[1] * (3 - row) + [3] * (3 - column) for row, column in cells]
    assert [sorted(plan.actions) for plan in plans] == expected
