"""Stochasticity and partial observability are detected and learned without a setting for them."""

import pytest

import rewardsim_tf as rs
from tests.helpers import Corridor

SETTINGS = {"steps": 750, "buffer.refresh": 2000, "model.latent": 16}


class StochasticCorridor(Corridor):
    """A step moves in the opposite direction with probability 0.3."""

    def step(self, action):
        return super().step(1 - action if self.np_random.random() < 0.3 else action)


class HiddenHeadingCorridor(Corridor):
    """Action 0 keeps the heading, and action 1 reverses it. The heading is not observed."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heading, self.position = int(self.np_random.integers(2)), 3
        return self.position, {}

    def step(self, action):
        self.heading ^= action
        return super().step(self.heading)


def test_outcome_probabilities_are_learned_and_exported(tmp_path):
    settings = SETTINGS | {"plan.horizon": 3}
    rs.train(env=StochasticCorridor(), out=tmp_path / "run", settings=settings)
    simulator = rs.load(rs.export(tmp_path / "run", tmp_path / "export"))
    assert (simulator.description.chance, simulator.description.memory_size) == (True, 0)
    outcomes = simulator.outcomes(simulator.encode(5), 1)
    assert outcomes["weight"] @ outcomes["goal"] == pytest.approx(0.7, abs=0.06)
    assert simulator.goal(simulator.transition(simulator.encode(5), 1)) > 0.9
    assert simulator.rollout(4, [1, 1])[1] == pytest.approx([0, 0.49], abs=0.07)
    plan = simulator.plan(5)
    assert (plan.actions, plan.probability) == ([1] * 3, pytest.approx(0.7 + 0.3 * 0.49, abs=0.06))
    assert [simulator.policy()(position) for position in range(1, 6)] == [1] * 5


def test_served_policy_remembers_unobserved_state(tmp_path):
    rs.train(env=HiddenHeadingCorridor(), out=tmp_path / "run", settings=SETTINGS)
    server = rs.serve(rs.export(tmp_path / "run", tmp_path / "export").parent, port=0)
    try:
        simulator = rs.load(f"grpc://{server.address}/rewardsim")
        assert simulator.description.memory_size
        for second_position, expected_action in {2: 1, 4: 0}.items():
            policy = simulator.policy()
            policy(3)
            assert policy(second_position) == expected_action
        # Both steps arrive at 4, but only the first one is heading for the goal.
        for position, action, expected_probability in [(3, 0, 1), (5, 1, 0)]:
            latent = simulator.observe(simulator.encode(position), action, 4)
            assert simulator.rollout(4, [0])[0].shape == (1, len(latent))
            latent = simulator.transition(simulator.transition(latent, 0), 0)
            assert simulator.goal(latent) == pytest.approx(expected_probability, abs=0.1)
    finally:
        server.stop()
