import numpy as np
import pandas as pd
import pytest

import rewardsim_tf as rs
from tests import formats
from tests.helpers import Corridor, collect_random_episodes, make_raw_episode


@pytest.fixture(scope="module")
def corridor():
    columns = formats.join(map(formats.transitions, collect_random_episodes(Corridor(), 100)))
    return pd.DataFrame(columns).drop(columns="next_observations")


@pytest.fixture
def get_warnings(tmp_path):
    def inspect_table(table):
        table.to_csv(tmp_path / "log.csv", index=False)
        return " ".join(rs.inspect(tmp_path)["warnings"])

    return inspect_table


def test_report(tmp_path):
    episodes = [
        make_raw_episode([0, 0, 1]),
        make_raw_episode([0]),
        make_raw_episode([0] * 4, False),
    ]
    formats.write_flat_npz(episodes, tmp_path)
    assert rs.inspect(tmp_path) == {
        "format": "npz",
        "episodes": 3,
        "steps": 8,
        "lengths": {"min": 1, "median": 3, "max": 4},
        "observation": {"observation": {"shape": [], "dtype": "int64", "kind": "codes"}},
        "actions": {"discrete": True, "counts": {"0": 5, "1": 3}},
        "goal_rule": "a reward above 0",
        "goals": 1,
        "other_endings": 1,
        "truncated": 1,
        "without_final_observation": 0,
        "warnings": [],
    }


def test_continuous_actions_are_described(tmp_path):
    formats.write_flat_npz([make_raw_episode([0, 1], actions=np.full((2, 7), 0.3))], tmp_path)
    assert rs.inspect(tmp_path)["actions"] == {"discrete": False, "shape": [7]}


def test_valid_log_has_no_warning(corridor, get_warnings):
    assert get_warnings(corridor) == ""
    assert get_warnings(corridor.assign(observations=corridor.observations.map("s{}".format))) == ""


@pytest.mark.parametrize(
    ("name", "transform", "expected"),
    [
        ("rewards", lambda column: column * 0, "no goal"),
        ("terminals", lambda column: column & False, "boundary may be missing"),
        ("terminals", lambda column: column | np.roll(column, 1), "runs of terminals"),
        ("actions", lambda column: np.roll(column, 1), "the next row's action"),
        ("actions", lambda column: np.roll(column, -1), "the previous row's action"),
    ],
)
def test_corrupted_column_is_reported(corridor, get_warnings, name, transform, expected):
    assert expected in get_warnings(corridor.assign(**{name: transform(corridor[name])}))


def test_outlier_is_located(corridor, get_warnings):
    table = corridor.rename(columns={"observations": "x"}).assign(y=corridor.observations / 1000)
    table.loc[300, "y"] = -20
    assert 'line 302, column "y": the value -20 is an outlier' in get_warnings(table)


def test_single_jump_is_located(corridor, get_warnings):
    row = next(index for index in range(300, 400) if not corridor.terminals[index - 1])
    table = corridor.assign(observations=corridor.observations + 1000 * (corridor.index >= row))
    assert f'line {row + 2}, column "observations": the value jumps by' in get_warnings(table)
