import json
import signal
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rewardsim_tf as rs
from rewardsim_tf.rainbow.run import RainbowRun
from rewardsim_tf.runs.checkpoint import read_checkpoint
from rewardsim_tf.training.interrupts import Interrupted
from tests.helpers import Corridor

SMALL = {
    "steps": 900,
    "learn_from": 200,
    "learn_every": 1,
    "target_every": 50,
    "round_steps": 300,
    "capacity": 500,
    "hidden": 32,
    "lr": 3e-3,
    "history": 2,
    "validation_steps": 20,
}


class MaskedCorridor(Corridor):
    """Actions are 5 and 6, and 5 is masked at position 3. Raises SIGINT after a step count."""

    steps_until_signal = None

    def __init__(self):
        space = spaces.Dict(position=spaces.Discrete(7), action_mask=spaces.MultiBinary(2))
        super().__init__(space, self.make_observation, 5)

    @staticmethod
    def make_observation(position):
        return {"position": position, "action_mask": np.array([position != 3, 1], np.int8)}

    def step(self, action):
        assert (self.position, action) != (3, 5)
        if MaskedCorridor.steps_until_signal:
            MaskedCorridor.steps_until_signal -= 1
            if not MaskedCorridor.steps_until_signal:
                signal.raise_signal(signal.SIGINT)
        return super().step(action)


class GrowingReward(gymnasium.Env):
    """One state and one action. The reward grows 50-fold after `initial_steps` steps in total."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(1)

    def __init__(self, reward, initial_steps=0):
        self.reward, self.remaining_steps = reward, initial_steps

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.remaining_steps -= 1
        return 0, self.reward * (1 if self.remaining_steps >= 0 else 50), False, False, {}


gymnasium.register("MaskedCorridor-v0", MaskedCorridor)
gymnasium.register("GrowingReward-v0", GrowingReward, max_episode_steps=25)


def read_rows(run):
    return [json.loads(line) for line in run.metrics_file.read_text().splitlines()]


def test_interrupted_run_resumes_learns_and_exports(tmp_path):
    run, options = RainbowRun(tmp_path / "run"), {"env": "MaskedCorridor-v0", "settings": SMALL}
    MaskedCorridor.steps_until_signal = 1000
    with pytest.raises(Interrupted):
        rs.rainbow.train(out=run.path, **options)
    assert 400 < run.progress().step < 900
    rs.rainbow.train(out=run.path, **options)
    assert [row["step"] for row in read_rows(run)] == [300, 600, 900]
    report = rs.rainbow.evaluate(run.path, episodes=20)
    assert report["mean_return"] == 1 > report["random"]["mean_return"]
    policy = rs.rainbow.load(rs.export(run.path, tmp_path / "export")).policy()
    assert policy({"position": 4, "action_mask": [1, 1]}) == 6
    assert policy({"position": 5, "action_mask": [1, 0]}) == 5
    for path in (run.path, tmp_path / "export"):
        with pytest.raises(rs.RewardSimError, match=r"rainbow.*simulator"):
            rs.load(path)


@pytest.mark.parametrize("reward", [1e-6, -300.0])
def test_support_grows_to_returns_unseen_before_first_update(tmp_path, reward):
    # `build_agent` takes about 480 steps, so the reward grows about 50 steps after `learn_from`.
    settings = SMALL | {"env.args": {"reward": reward, "initial_steps": 580}, "learn_from": 50}
    settings |= {"steps": 500, "capacity": 50, "discount": 0.5, "lr": 1e-2, "keep": "last"}
    settings |= {"validation_episodes": 1, "round_steps": 70}
    rs.rainbow.train(env="GrowingReward-v0", out=tmp_path, settings=settings)
    values = [row["held_out/value"] for row in read_rows(RainbowRun(tmp_path))]
    assert abs(values[0]) <= abs(2 * reward)
    assert values[-1] == pytest.approx(100 * reward, rel=0.05)


def test_untrained_network_is_not_selected_and_does_not_satisfy_stop_at(tmp_path):
    settings = SMALL | {"env.args.reward": 1.0, "steps": 90, "learn_from": 25, "round_steps": 10}
    settings |= {"stop_at": 0, "validation_episodes": 1, "support": [-3, 5], "atoms": 5}
    rs.rainbow.train(env="GrowingReward-v0", out=tmp_path, settings=settings)
    run = RainbowRun(tmp_path)
    assert [row["step"] for row in read_rows(run)] == [10, 20, 30]
    assert read_checkpoint(run).selected_network.support.numpy().tolist() == [-3, -1, 1, 3, 5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--env ALE/Seaqest-v5", "Did you mean 'seaquest'"),
        ("", "env.id is not set"),
        ("papr --env CartPole-v1", "Did you mean 'paper'"),
        ("--env CartPole-v1 --set hiden=3", "Did you mean 'hidden'"),
        ("--env CartPole-v1 --set kernels=[3]", "equal lengths, got [3, 1, 3]"),
        ("--env CartPole-v1 --set capacity=100000000000", "Lower the setting"),
        ("--env CartPole-v1 --embedding .", "embedding must be the run directory"),
        ("--env Pendulum-v1", "Discrete"),
        ("--env CartPole-v1 --set steps=1599", "first update, at step 1600 (learn_from=1600"),
        ("--env CartPole-v1 --set steps=11 --set learn_from=11", "first update, at step 12"),
        ("--env CartPole-v1 --set steps=4 --set learn_from=1", "first update, at step 6"),
    ],
)
def test_invalid_input_is_refused_without_writing(cli, tmp_path, arguments, message):
    result = cli(f"rainbow train {arguments}")
    assert result.exit_code == 1
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_reward_beyond_float32_range_is_refused(tmp_path):
    with pytest.raises(rs.RewardSimError, match=r"returned the reward 5e\+31"):
        rs.rainbow.train(env="GrowingReward-v0", out=tmp_path, settings={"env.args.reward": 1e30})


def test_missing_atari_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    assert "rewardsim-tf[atari]" in cli("rainbow train --env ALE/Pong-v5").stderr
