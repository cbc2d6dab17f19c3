import pickle
import zlib

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rewardsim_tf.envs.digit_rules import GAMES
from rewardsim_tf.envs.digits import load_digits


def make_game(game, **options):
    return gymnasium.make(f"RewardSim/{game.title().replace('-', '')}-v0", **options).unwrapped


@pytest.mark.parametrize(
    ("game", "options"),
    [
        *((game, {}) for game in GAMES),
        *((game, {"background": True, "distractor": True}) for game in GAMES),
        ("maze", {"size": 7}),
    ],
)
def test_game_passes_gymnasium_checker(game, options):
    env = make_game(game, **options, render_mode="rgb_array")
    check_env(env)
    assert pickle.loads(pickle.dumps(env)).state == env.state


@pytest.mark.parametrize(
    ("game", "state", "successors"),
    [
        ("linear", "9", ["0", "8"]),
        ("complex", "8", ["8", "9", "6", "4"]),
        ("increment", "012210", ["120210", "012021", "112010", "022220", "010211"]),
        ("rotation", "012120", ["201120", "012012", "112020", "022110", "010122"]),
        ("colored", "85", ["85", "90", "65", "45"]),
        ("fibonacci", "26", ["82", "42", "22"]),
        ("multigoal", "83", ["83", "93", "63", "43"]),
        ("eight-puzzle", "102345678", ["102345678", "142305678", "012345678", "120345678"]),
    ],
)
def test_successors_in_action_order(game, state, successors):
    rules, digits = GAMES[game], tuple(map(int, state))
    next_states = [rules.move(digits, action) for action in range(len(rules.moves))]
    assert ["".join(map(str, next_state)) for next_state in next_states] == successors


@pytest.mark.parametrize(
    ("game", "state_count", "max_distance"),
    [("linear", 10, 5), ("complex", 10, 3), ("increment", 81, 4), ("rotation", 90, 5)],
)
def test_state_counts_and_distances(game, state_count, max_distance):
    rules = GAMES[game]
    rng = np.random.default_rng(0)
    states = {rules.start(rng)}
    for _ in range(12):
        states |= {rules.move(state, a) for state in states for a in range(len(rules.moves))}
    assert (len(states), max(map(rules.distance, states))) == (state_count, max_distance)
    assert all(rules.distance(rules.start(rng)) > 0 for _ in range(500))


def test_eight_puzzle_starts_are_uniform_only_in_test_split():
    rules, rng = GAMES["eight-puzzle"], np.random.default_rng(0)
    train, test = (
        [rules.distance(rules.start(rng, test=test)) for _ in range(500)] for test in (False, True)
    )
    # The published mean and one of the two hardest positions.
    assert np.mean(test) == pytest.approx(21.97, abs=0.5)
    assert rules.distance((8, 7, 6, 0, 4, 1, 2, 5, 3)) == 31
    assert min(train) == 1 < 20 < max(train)


@pytest.mark.parametrize("size", [3, 15, 21])
def test_maze_is_spanning_tree_and_renders_its_state(size):
    env = make_game("maze", size=size)
    first, second = (env.reset(seed=seed)[0][::2, ::2].reshape(-1, 3) > 128 for seed in (0, 1))
    agent, objective = env.state
    assert (first[:, 2] == second[:, 2]).all()
    assert [np.flatnonzero(second[:, c]).tolist() for c in (0, 1)] == [[agent], [objective]]
    floor = np.flatnonzero(~second[:, 2])
    assert len(floor) == 2 * ((size + 1) // 2) ** 2 - 1
    assert sorted(env.rules.distance((cell, objective)) for cell in floor)[:2] == [0, 1]


def test_multigoal_returns_target_in_info():
    env = make_game("multigoal")
    frame, info = env.reset(seed=3)
    images = load_digits("sample", "train")
    for digit, image in zip(env.state, (frame, info["target_observation"]), strict=True):
        assert (images[digit] == image[..., 0]).all((1, 2)).any()
    env.state = (2, 6)
    assert [env.step(action)[1:3] for action in (0, 3)] == [(0.0, False), (1.0, True)]


def test_cells_render_state_in_row_major_order():
    env = make_game("rotation")
    frame, info = env.reset(seed=1)
    cells = frame.reshape(2, 28, 3, 28).transpose(0, 2, 1, 3).reshape(6, 28, 28)
    images = load_digits("sample", "train")
    assert all(
        (images[digit] == cell).all((1, 2)).any()
        for digit, cell in zip(env.state, cells, strict=True)
    )
    assert info == {}


def test_stochastic_game_has_documented_probabilities():
    env = make_game("stochastic")
    env.reset(seed=0)
    for action, probability in enumerate([1, 0.5, 0.7, 0.9]):
        next_digits = []
        for _ in range(1000):
            env.state = (5,)
            env.step(action)
            next_digits.append(env.state[0])
        assert set(next_digits) == {5 + action, 5 - action}
        assert next_digits.count(5 + action) / 1000 == pytest.approx(probability, abs=0.04)


def test_fibonacci_has_unobserved_digit_and_colored_renders_color():
    fibonacci, colored = make_game("fibonacci"), make_game("colored")
    assert fibonacci.reset(seed=0)[1] == colored.reset(seed=0)[1] == {}
    starts = {fibonacci.rules.start(fibonacci.np_random) for _ in range(1000)}
    assert starts == {(digit, previous) for digit in range(1, 10) for previous in range(10)}
    corners = [colored.render_state((1, color))[0, 0].tolist() for color in (0, 4)]
    assert corners == [[200, 0, 0], [0, 0, 200]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"feature_cells": 2}, [1, 0]),
        ({"feature_cells": 4}, [0, 1, 2, 0]),
        ({"feature_cells": 6, "feature_modulus": 2}, [0, 0, 1, 1, 0, 0]),
    ],
)
def test_features_are_rightmost_cells(options, expected):
    env = make_game("rotation", **options)
    env.reset(seed=0)
    env.state = (0, 1, 2, 1, 2, 0)
    assert env.step(0)[4]["features"].tolist() == expected


def test_goal_terminates_with_reward_one():
    env = make_game("linear")
    env.reset(seed=0)
    env.state = (2,)
    assert [env.step(1)[1:3] for _ in range(2)] == [(0.0, False), (1.0, True)]


def test_background_is_constant_within_episode():
    env = make_game("complex", background=True)

    def estimate_background(seed):
        return np.min([env.reset(seed=seed)[0], *(env.step(0)[0] for _ in range(5))], axis=0)

    first, second = estimate_background(0), estimate_background(1)
    assert first.mean() > 40
    assert (first != second).mean() > 0.9
    assert (env.step(0)[0] == second).mean() > 0.7


# Recorded from release 0.1.0. Stored runs and published results depend on these random streams.
EPISODE_CHECKSUMS = {
    "linear": 3481126592,
    "complex": 1064246221,
    "colored": 945749816,
    "fibonacci": 4267119086,
    "stochastic": 2793901071,
    "multigoal": 3895025271,
    "increment": 3451399877,
    "rotation": 1800713157,
    "eight-puzzle": 2406808028,
    "maze": 2993786988,
}


@pytest.mark.parametrize("game", EPISODE_CHECKSUMS)
def test_frames_and_states_match_recorded_checksum(game):
    checksum = 0
    for options in ({}, {"split": "test"} | ({} if game == "maze" else {"background": True})):
        env = make_game(game, **options)
        for seed in range(20):
            frame, info = env.reset(seed=seed)
            frames = [frame, info.get("target_observation", frame)]
            frames += [env.step(step**2 // 3 % len(env.action_names))[0] for step in range(15)]
            checksum = zlib.crc32(np.stack(frames).tobytes() + repr(env.states).encode(), checksum)
    assert checksum == EPISODE_CHECKSUMS[game]


def test_distractor_is_uniform_and_independent_of_state_and_history():
    digit_by_image = {
        image.tobytes(): digit
        for digit, images in enumerate(load_digits("sample", "train"))
        for image in images
    }
    env, rows = make_game("linear", distractor=True), []
    assert env.reset(seed=0)[0].shape == (28, 56, 1)
    for _ in range(3000):
        cells = np.split(env.step(0)[0], 2, axis=1)
        rows.append([digit_by_image[cell.tobytes()] for cell in cells])
    digits, distractors = np.transpose(rows)
    assert digits.tolist() == [state[0] for state in env.states[1:]]
    for condition in (digits[1:], distractors[:-1]):
        # 135 is the 0.99 quantile of chi-squared with 99 degrees of freedom.
        counts = np.bincount(10 * condition + distractors[1:], minlength=100)
        assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 135


def test_distractor_adds_one_cell_beside_grid():
    env = make_game("rotation", distractor=True, feature_cells=2)
    frame, info = env.reset(seed=0)
    assert frame.shape == (56, 112, 1)
    assert (frame[:28, 84:].any(), frame[28:, 84:].any()) == (True, False)
    assert info["features"].tolist() == [env.state[2], env.state[5]]
    with pytest.raises(ValueError, match="distractor must be true or false, got 2"):
        make_game("rotation", distractor=2)
