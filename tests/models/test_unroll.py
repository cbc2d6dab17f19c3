"""The masks, the memory and the outcome posterior of an unrolled batch."""

import math

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import logit, softmax

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.models.losses import LOSS_FUNCTIONS
from rewardsim_tf.models.unroll import unroll_batch
from tests.builders import SCHEDULE, make_batch, make_episode, make_model, make_task, set_outcomes

RETURN_TASK = make_task(objective=Objective(kind="return"))


def test_step_masks_stop_at_episode_boundary_and_unobserved_frame():
    model = make_model({"batch.unroll": 3})
    batch = make_batch([make_episode(0, 2, has_final_observation=False), make_episode(1, 2)])
    unroll = unroll_batch(model, batch, False)
    assert unroll.num_starts == [5, 2, 2]
    assert unroll.at_targets(np.arange(6)[None]).numpy().tolist() == [[1, 2, 3, 4, 5, 2, 3, 3, 4]]
    assert unroll.steps.mask.numpy().tolist() == [[1, 1, 0, 1, 1, 1, 0, 0, 0]]
    assert unroll.consistency_mask.numpy().tolist() == [[1, 0, 0, 1, 1, 0, 0, 0, 0]]


def test_long_rollout_applies_logged_actions_to_end_of_window():
    model, batch = make_model({"batch.long_rollouts": True}), make_batch([make_episode(0, 4)])
    unroll = unroll_batch(model, batch, False)
    latent = unroll.encoded[:, 0]
    for index in range(4):
        latent = model.predict_outcomes(latent, batch.action[:, index]).state[:, 0]
    assert unroll.num_starts == [4, 2, 2, 1]
    np.testing.assert_allclose(unroll.steps.latent[:, -1], latent, atol=1e-5)


def test_memory_holds_context_length_steps_of_own_episode():
    model = make_model({"model.memory": 2})
    batch = make_batch([make_episode(0, 1), make_episode(1, 4)])
    encoded = unroll_batch(model, batch, False).encoded.numpy()[0]
    has_memory = encoded[:, : model.memory_size].any(axis=1)
    assert has_memory.tolist() == [False, True, False, True, True, True, True]
    without_memory = model.encode({"observation": batch.observation["observation"][0]}).numpy()
    expected = without_memory[4:5]
    for index in (4, 5):
        memory = model.memory([expected, batch.action[:, index].numpy()])
        expected = np.hstack([memory, without_memory[index + 1 : index + 2, model.memory_size :]])
    np.testing.assert_allclose(encoded[6:], expected, atol=1e-5)


def test_every_fourth_window_has_no_memory():
    model = make_model({"model.memory": 1})
    batch = make_batch([make_episode(index, 1) for index in range(6)], num_windows=6)
    memory = unroll_batch(model, batch, False).encoded.numpy()[:, 1, : model.memory_size]
    assert np.flatnonzero(~memory.any(axis=1)).tolist() == [1, 5]


@pytest.mark.parametrize("end", ["goal", "failure", "truncation"])
def test_losses_ignore_unobserved_frame_and_padding_action(end):
    names = ("contrast", "separation", "spread", "validity", "action")
    weights = {f"loss.{name}": 1 for name in names}
    overrides = {"model.outcomes": 2, "model.memory": 2, "batch.unroll": 3, **weights}
    overrides |= {"loss.negatives": ["episode", "random"], "data.path": "log.npz"}
    model = make_model(overrides, RETURN_TASK)
    # Zero-initialized Q heads would hide a dependence on the frame.
    for critic in (model.critic, model.target_critic):
        critic.set_weights(
            [np.random.default_rng(0).normal(0, 0.3, w.shape) for w in critic.weights]
        )
    episodes = [make_episode(0, 2, end, has_final_observation=False), make_episode(1, 6)]
    # Only in mid-warm-up are both `spread` and `separation` nonzero.
    schedule = SCHEDULE._replace(warmup=np.float32(0.5))
    batch = make_batch(episodes, num_windows=2, schedule=schedule)
    expected = model.compute_losses(batch)
    assert expected.keys() - {"loss"} == LOSS_FUNCTIONS.keys() - {
        "boost",
        "features",
        "reconstruction",
    }

    frames, action = batch.observation["observation"].numpy(), batch.action.numpy()
    frames[0, 2], action[0, 2] = 9, 1
    changed = make_batch(
        episodes, 2, observation={"observation": frames}, action=action, schedule=schedule
    )
    for name, loss in model.compute_losses(changed).items():
        assert float(loss) == pytest.approx(float(expected[name]), rel=1e-5), name
    frames[0, 1] = 9
    changed = make_batch(episodes, 2, observation={"observation": frames}, schedule=schedule)
    assert model.compute_losses(changed)["consistency"] != expected["consistency"]


def test_posterior_weighs_prior_by_distance_to_encoded_frame():
    model = make_model({"model.outcomes": 2})
    set_outcomes(model, logit=np.log([0.25, 0.75]))
    schedule = SCHEDULE._replace(outcome_temperature=np.float32(0.05))
    batch = make_batch([make_episode(0, 1)], schedule=schedule)
    unroll = unroll_batch(model, batch, False)
    source, target = unroll.encoded.numpy()[0]
    states = model.predict_outcomes(source[None], np.int32([0])).state.numpy()[0]
    distances = np.square(states - target).mean(axis=1) / np.square(source - target).mean()
    expected = softmax(np.log([0.25, 0.75]) - distances / 0.05)
    assert abs(expected[0] - 0.25) > 0.01
    np.testing.assert_allclose(unroll.steps.posterior[0, 0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("end", "expected"), [("failure", 0.8), ("truncation", 0.2), ("goal", 0.5)]
)
def test_posterior_of_unobserved_frame_follows_failure_likelihood(end, expected):
    model = make_model({"model.outcomes": 2})
    set_outcomes(model, failure=logit([0.8, 0.2]))
    unroll = unroll_batch(
        model, make_batch([make_episode(0, 1, end, has_final_observation=False)]), False
    )
    np.testing.assert_allclose(unroll.steps.posterior[0, 0], [expected, 1 - expected], atol=1e-5)


def test_posterior_separates_outcomes_by_reward_and_rollout_follows_it():
    model = make_model({"model.outcomes": 2}, RETURN_TASK)
    set_outcomes(model, goal_reward=[0, math.log(1001)])
    episodes = [
        make_episode(0, 1, rewards=np.float32([reward]), has_final_observation=False)
        for reward in (0, 1000)
    ]
    unroll = unroll_batch(model, make_batch(episodes, num_windows=2), False)
    np.testing.assert_allclose(unroll.steps.posterior[:, 0], np.eye(2), atol=1e-4)
    states = model.predict_outcomes(unroll.encoded[:1, 0], tf.constant([0])).state[0]
    np.testing.assert_allclose(unroll.steps.latent[:, 0], states, atol=1e-5)


def test_latent_noise_applies_only_in_training_during_cooldown():
    model = make_model({"loss.noise": 0.5})

    def simulate(training, cooldown):
        schedule = SCHEDULE._replace(cooldown=np.float32(cooldown))
        batch = make_batch([make_episode(0, 2)], schedule=schedule)
        return unroll_batch(model, batch, training).steps.latent.numpy().tolist()

    assert simulate(False, 1) == simulate(True, 0) != simulate(True, 1)
