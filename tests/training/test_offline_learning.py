"""Learning from logged episodes."""

import numpy as np
import pytest

import rewardsim_tf as rs
from rewardsim_tf.core.errors import RewardSimError
from tests import formats
from tests.helpers import SHORT_RUN, Lock, collect_random_episodes, make_raw_episode
from tests.training.tasks import make_vector_corridor


def test_log_with_outlier_and_no_final_observations_is_learned_and_evaluated(tmp_path):
    episodes = collect_random_episodes(make_vector_corridor(), 300)
    columns = formats.join(map(formats.transitions, episodes))
    del columns["next_observations"]
    columns["actions"] = np.array(["West", "east"])[columns["actions"]]
    # The first episode is in the training split.
    columns["observations"][0] = 1e6
    path, run = tmp_path / "log.npz", tmp_path / "run"
    np.savez(path, **columns)
    simulator = rs.train(data=path, out=run, settings=SHORT_RUN | {"steps": 500})
    assert simulator.plan(np.float32([3])).names == ["east"] * 3
    report = rs.evaluate(run)
    one_step = report["by_depth"][1]
    assert one_step["log_loss"] < one_step["base_rate_log_loss"] / 10
    assert one_step["rollouts"] == pytest.approx(len(columns["actions"]) / 10, rel=0.4)
    assert report["calibration"]["expected_error"] < 0.02

    np.savez(path, **{name: column[9:] for name, column in columns.items()})
    with pytest.raises(RewardSimError, match="has changed since training"):
        rs.evaluate(run)
    with pytest.raises(RewardSimError, match="trained on other episodes"):
        rs.train(data=path, out=run, settings=SHORT_RUN | {"steps": 500})


def test_plans_from_log_of_shortest_paths_take_only_logged_actions(tmp_path):
    """Every action is in the log, but only one in each state."""
    code = list(Lock.code[:6])
    episodes = [
        make_raw_episode(
            [0] * (5 - start) + [1],
            observations={"observation": np.arange(start, 7)},
            actions=np.array(code[start:]),
        )
        for start in np.random.default_rng(0).integers(6, size=200)
    ]
    np.savez(tmp_path / "log.npz", **formats.join(map(formats.transitions, episodes)))
    simulator = rs.train(data=tmp_path / "log.npz", out=tmp_path / "run", settings=SHORT_RUN)
    plans = simulator.plan_many(range(6))
    assert [plan.actions for plan in plans] == [code[start:] for start in range(6)]
    assert all(plan.found for plan in plans)
    assert [simulator.policy(search=False)(state) for state in range(6)] == code
