"""Training, validation, `evaluate` and the export compute the same function of the observations."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import rewardsim_tf as rs
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs import atari
from rewardsim_tf.rainbow import builders, report
from rewardsim_tf.rainbow.actor import Actor
from rewardsim_tf.rainbow.run import RainbowRun
from rewardsim_tf.runtime.local import ExportBackend, RunBackend

GAME, NUM_STEPS = "ALE/SpaceInvaders-v5", 40


def read_replay_frames(run):
    (shard,) = run.replay_directory.iterdir()
    return list(np.load(shard).values())


def record_outputs(monkeypatch, owner, method_name):
    """Return a list to which every call of the method appends its arguments and its result."""
    calls, method = [], getattr(owner, method_name)

    def call_and_record(*arguments):
        calls.append((arguments, result := method(*arguments)))
        return result

    monkeypatch.setattr(owner, method_name, call_and_record)
    return calls


def collect_observations(run, stream, episode_index, actions):
    remaining_actions = iter(actions)
    with atari.open_environment(run.settings().env) as env:
        time_steps = env.iterate_time_steps(
            0, stream, episode_index, lambda *_: next(remaining_actions, None)
        )
        return np.stack([time_step.leaves["observation"] for time_step in time_steps])


def test_atari_with_vlae_has_same_q_values_in_every_path(tmp_path, monkeypatch):
    monkeypatch.setattr(builders, "_NUM_SAMPLE_FRAMES", 10)
    vlae_settings = {"widths": [4] * 5, "latent": 3, "batch": 4, "lr": 0.1, "schedule": "constant"}
    vlae_settings |= {"games": ["Pong", "space invaders"], "frames": 10, "stack": 2, "steps": 2}
    vlae = rs.vlae.train(out=tmp_path / "vlae", settings=vlae_settings)
    assert vlae.description.classes == ("Pong", "SpaceInvaders")
    actor_calls = record_outputs(monkeypatch, Actor, "select_action")
    settings = {"steps": 30, "learn_from": 28, "capacity": 100, "hidden": 16}
    settings |= {"validation_steps": NUM_STEPS, "validation_episodes": 1}
    run = RainbowRun(tmp_path / "agent")
    rs.rainbow.train(
        "data-efficient", env=GAME, embedding=tmp_path / "vlae", out=run.path, settings=settings
    )
    actions, values = zip(*(result for _, result in actor_calls[-NUM_STEPS:]), strict=True)
    tolerance = 5e-6
    assert np.ptp(values) > 100 * tolerance

    # Training stores the VLAE's latent vector of the last two frames, for the class of the game.
    training_actions = actor_calls[0][0][0]._replay.transitions["action"][:30].tolist()
    observations = collect_observations(run, RandomStream.TRAIN, 1, training_actions)
    stacks = observations[np.maximum(np.arange(31)[:, None] + [-1, 0], 0)]
    grayscale_frames, embeddings, _ = read_replay_frames(run)
    assert (grayscale_frames.shape, grayscale_frames.dtype) == ((31, 84, 84, 1), np.uint8)
    np.testing.assert_allclose(embeddings, vlae.encode(stacks, "SpaceInvaders"), atol=1e-4)
    assert np.abs(embeddings - vlae.encode(stacks, "Pong")).max() > 1e-2

    # `evaluate` loads the run from disk. Here it is directed to the validation episode.
    streams = SimpleNamespace(TEST=RandomStream.VALIDATION, PLAY=RandomStream.PLAY)
    monkeypatch.setattr(report, "RandomStream", streams)
    run_calls = record_outputs(monkeypatch, RunBackend, "call")
    rs.rainbow.evaluate(run.path, episodes=1, max_steps=NUM_STEPS)
    exported_agent = rs.rainbow.load(rs.export(run.path, tmp_path / "export"))
    assert exported_agent.description.window == 5
    export_calls = record_outputs(monkeypatch, ExportBackend, "call")
    policy = exported_agent.policy()
    for observation in collect_observations(run, RandomStream.VALIDATION, 0, actions)[:-1]:
        policy(observation)
    for calls in (run_calls, export_calls):
        assert tuple(outputs["action"].item() for _, outputs in calls) == actions
        actual_values = [outputs["values"].max() for _, outputs in calls]
        np.testing.assert_allclose(actual_values, values, atol=tolerance, rtol=0)


def test_new_process_registers_layers_of_stored_embeddings(stored_runs):
    script = "import sys, rewardsim_tf as rs; list(map(rs.rainbow.load, sys.argv[1:]))"
    paths = [stored_runs / name for name in ("rainbow-vlae", "rainbow-simulator")]
    result = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_simulator_embedding_is_observation_latent(stored_runs, tmp_path):
    simulator, run = stored_runs / "memory", RainbowRun(tmp_path)
    settings = {"steps": 20, "learn_from": 20, "capacity": 50, "filters": [2, 2, 2], "hidden": 4}
    settings |= {"validation_episodes": 1, "validation_steps": 1}
    rs.rainbow.train(
        env="RewardSim/Fibonacci-v0", embedding=simulator, out=run.path, settings=settings
    )
    frames, embeddings, _ = read_replay_frames(run)
    latents = rs.load(simulator).call("encode", {"observation": frames})["latent"]
    # The first 8 of the 24 elements are recurrent state, which no single observation determines.
    np.testing.assert_allclose(embeddings, latents[:, 8:], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "env_id", "message"),
    [
        ("features", "CartPole-v1", r"expects observation as uint8 \(28, 28, 1\), and CartPole"),
        ("vlae", "ALE/Pong-v5", "frames with 1 channels, and ALE/Pong-v5 has 3"),
    ],
)
def test_mismatched_embedding_is_refused(stored_runs, tmp_path, name, env_id, message):
    with pytest.raises(rs.RewardSimError, match=message):
        rs.rainbow.train(env=env_id, embedding=stored_runs / name, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
