"""Decoding a model's heads for the planners."""

import math

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import logit

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.spec import Actions
from rewardsim_tf.models.dynamics import LearnedDynamics
from rewardsim_tf.models.functional import VALUE_SCALE, symexp
from tests.builders import make_model, make_task, set_constant_output, set_outcomes

OBSERVATION = {"observation": np.float32([[0, 1]])}
ACTION = tf.constant([1])


@pytest.fixture(scope="module")
def model():
    task = make_task(objective=Objective(kind="return", reward_scale=10))
    model = make_model({"model.outcomes": 2, "model.memory": 1}, task)
    set_constant_output(model.goaler, logit(0.2))
    rewards = {"reward": [-math.log(2), math.log(4)], "goal_reward": math.log(10)}
    set_outcomes(model, logit=np.log([1, 3]), failure=logit([0.5, 0.25]), **rewards)
    return model


def assert_transition(step, **expected):
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(step, name), [values], rtol=1e-4, err_msg=name)


def test_step_decodes_each_outcome(model):
    step = LearnedDynamics(model).step(model.encode(OBSERVATION), ACTION)
    assert step.next_latent.shape == (1, 2, model.latent_size)
    # The rewards are -10 and 30 without the goal, and 90 with it.
    assert_transition(step, probability=[0.25, 0.75], reward=[10, 42], failure=[0.4, 0.2])


@pytest.mark.parametrize(("radius", "weights"), [(2.0, [0.25, 0.75]), (0.0, [0, 0.75])])
def test_merged_step_averages_outcomes_near_likeliest(model, radius, weights):
    latent = model.encode(OBSERVATION)
    outcomes = LearnedDynamics(model).step(latent, ACTION).next_latent[0]
    step = LearnedDynamics(model, merge_radius=radius).step(latent, ACTION)
    assert_transition(step, probability=[sum(weights)], reward=[34], goal=[0.2], failure=[0.25])
    np.testing.assert_allclose(step.next_latent[0, 0], np.average(outcomes, 0, weights), atol=1e-5)


@pytest.mark.parametrize("use_memory", [False, True])
def test_observed_and_simulated_steps_have_same_memory(model, use_memory):
    dynamics, size = LearnedDynamics(model, use_memory=use_memory), model.memory_size
    latent, encoded = model.encode(OBSERVATION), model.encode({"observation": np.float32([[1, 2]])})
    observed = dynamics.observe(latent, ACTION, encoded).numpy()
    simulated = dynamics.step(latent, ACTION).next_latent[:, 1]
    np.testing.assert_array_equal(observed, np.hstack([simulated[:, :size], encoded[:, size:]]))
    assert observed[:, :size].any() == use_memory


def test_value_mixes_best_and_mean_of_allowed_tried_actions():
    actions = Actions(names=tuple("abcd"), masked=True, untried=(3,))
    model = make_model({"loss.caution": 0.5}, make_task(actions=actions))
    set_constant_output(model.goaler.get_layer("allowed"), [1, 1, -1, 1])
    set_constant_output(model.critic, [0, 1, 2, 3, 4])
    latent = model.encode(OBSERVATION)
    estimate = LearnedDynamics(model).evaluate(latent)
    q_values = VALUE_SCALE * symexp(model.critic(latent)).numpy()[0, 0]
    assert (np.diff(q_values) > 0).all()
    assert estimate.action_mask.numpy().tolist() == [[True, True, False, False]]
    np.testing.assert_allclose(estimate.value, [0.75 * q_values[1] + 0.25 * q_values[0]], rtol=1e-5)
    assert LearnedDynamics(model, use_target_network=True).evaluate(latent).value == 0


def test_support_excludes_untried_actions_and_those_that_logging_policy_avoids():
    task = make_task(actions=Actions(names=tuple("abcd"), untried=(3,)))
    model = make_model({"data.path": "log.npz"}, task)
    set_constant_output(model.auxiliary["behavior"], np.log([0.5, 1e-5, 0.1, 0.4]))
    estimate = LearnedDynamics(model).evaluate(model.encode(OBSERVATION))
    for mask in (estimate.support, estimate.action_mask):
        assert mask.numpy().tolist() == [[True, False, True, False]]
