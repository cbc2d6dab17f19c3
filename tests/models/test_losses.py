"""Each loss term, on heads whose outputs are set to constants or on latents that are replaced."""

import math
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import logit

from rewardsim_tf.core.features import Feature
from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.spec import Actions, Leaf
from rewardsim_tf.models.functional import VALUE_SCALE
from rewardsim_tf.models.losses import LOSS_FUNCTIONS
from rewardsim_tf.models.losses.representation import gather_candidates
from rewardsim_tf.models.unroll import unroll_batch
from rewardsim_tf.settings.simulator import LossSettings
from tests.builders import (
    SCHEDULE,
    make_batch,
    make_episode,
    make_model,
    make_task,
    set_constant_output,
    set_outcomes,
)

# In a window of one episode of 3 steps, the rows stand for frames 0 to 3, and then 1 to 3.
ROW_FRAMES = [0, 1, 2, 3, 1, 2, 3]


def compute_term(name, model, batch):
    return pytest.approx(float(LOSS_FUNCTIONS[name](unroll_batch(model, batch, False))), rel=1e-4)


def compute_mean_log_loss(probabilities):
    return -np.log(probabilities).mean()


def test_loss_functions_and_weights_have_same_names():
    hyperparameters = {
        *("encoded_goal", "outcome_temperature", "negatives", "temperature"),
        *("td_lambda", "caution", "target_rate", "noise", "consistency_warmup"),
        *("readout_noise", "target_gradient", "revive_outcomes"),
    }
    assert LossSettings.model_fields.keys() - hyperparameters == LOSS_FUNCTIONS.keys()


def test_total_is_weighted_sum_of_active_terms():
    weights = dict.fromkeys(LOSS_FUNCTIONS, 0) | {"goal": 2, "consistency": 3, "reward": 5}
    losses = make_model({"loss": weights}).compute_losses(make_batch([make_episode(0, 3)]))
    assert losses.keys() == {"loss", "goal", "consistency"}
    assert float(losses["loss"]) == pytest.approx(
        float(2 * losses["goal"] + 3 * losses["consistency"])
    )


def test_goal_loss_adds_logit_adjustment_and_conditions_failure_on_no_goal():
    model = make_model()
    set_constant_output(model.goaler, logit(0.2))
    set_outcomes(model, failure=logit(0.1))
    episodes = [make_episode(0, 1), make_episode(1, 2, "failure", has_final_observation=False)]
    batch = make_batch(episodes, goal_logit_adjustment=np.float32(math.log(12)))
    # The adjusted probability is 0.75. Of 4 observed frames and 3 steps, 2 rows are goals.
    goal_loss = compute_mean_log_loss([0.75] * 2 + [0.25] * 5)
    assert compute_term("goal", model, batch) == goal_loss + compute_mean_log_loss([0.9, 0.1])


def test_goal_loss_includes_action_masks_of_nonterminal_frames():
    model = make_model(task=make_task(actions=Actions(names=("a", "b"), masked=True)))
    set_outcomes(model)
    set_constant_output(model.goaler.get_layer("goal"), 0)
    set_constant_output(model.goaler.get_layer("allowed"), logit(0.8))
    batch = make_batch(
        [make_episode(0, 3, action_masks=np.array([[True, False]] * 3 + [[False] * 2]))]
    )
    assert compute_term("goal", model, batch) == -math.log(0.5) - math.log(0.8 * 0.2)


def test_outcome_loss_is_divergence_from_posterior_in_uniform_windows():
    model = make_model({"model.outcomes": 2})
    set_outcomes(model, failure=logit([0.8, 0.2]))
    episodes = [make_episode(0, 1, end, has_final_observation=False) for end in ("goal", "failure")]
    batch = make_batch(episodes, num_windows=2, is_uniform=np.float32([[0], [1]]))
    assert compute_term("outcome", model, batch) == 0.8 * math.log(1.6) + 0.2 * math.log(0.4)


def test_reward_loss_compares_scaled_reward_of_each_step():
    model = make_model(task=make_task(objective=Objective(kind="return", reward_scale=10)))
    set_outcomes(model, reward=math.log(2), goal_reward=math.log(4))
    batch = make_batch([make_episode(0, 2, rewards=np.float32([10, 50])), make_episode(1, 1)])
    # The predictions are 1, 3 and 3, so the relative errors to 1, 5 and 0 are 0, 0.5 and 0.75.
    assert compute_term("reward", model, batch) == 0.5 * (0 + 0.5**2 + 0.75**2) / 3


@pytest.mark.parametrize(
    ("end", "min_value", "targets"),
    [
        ("goal", -1000, [-1 - 0.4 - 0.16, -1 - 0.4, -1]),
        ("failure", -1000, [-1 - 0.4 - 0.16 * 11, -1 - 0.4 * 11, -11]),
        ("failure", -5, [-1 - 0.4 - 0.16 * 11, -5, -5]),
    ],
)
def test_value_loss_uses_bounded_td_lambda_targets(end, min_value, targets):
    """All Q-values start at 0, so every TD error is the scaled reward. They decay by 0.4."""
    task = make_task(objective=Objective(discount=0.8, failure_cost=10))
    model = make_model({"loss.td_lambda": 0.5}, task)
    set_outcomes(model)
    batch = make_batch([make_episode(0, 3, end)], value_bounds=np.float32([min_value, 0]))
    logged_error = np.square(np.array(targets)[[0, 1, 2, 1, 2]]).mean()
    # The other action's simulated target is -1 in every row.
    assert compute_term("value", model, batch) == 0.5 * (logged_error + 1) / VALUE_SCALE**2


def test_behavior_loss_is_cross_entropy_of_logged_actions():
    model = make_model({"data.path": "log.npz"})
    set_constant_output(model.auxiliary["behavior"], [0, math.log(3)])
    # The rows with an action stand for frames 0, 1, 2, 1 and 2, whose actions alternate from 0.
    expected = compute_mean_log_loss([0.25, 0.75, 0.25, 0.75, 0.25])
    assert compute_term("behavior", model, make_batch([make_episode(0, 3)])) == expected


def replace_latents(unroll, encoded, outcomes):
    steps = unroll.steps._replace(outcomes=tf.constant(outcomes, tf.float32))
    return replace(unroll, encoded=tf.constant(encoded, tf.float32), steps=steps)


@pytest.mark.parametrize(
    ("negatives", "warmup", "num_negatives"),
    # The episode's other frame is the step's start, which counts only once the warm-up begins.
    [(["episode"], 1, 1), (["episode", "random"], 1, 3), (["episode", "random"], 0, 0)],
)
def test_infonce_uses_cosines_to_offered_negatives(negatives, warmup, num_negatives):
    model = make_model({"loss.negatives": negatives, "loss.temperature": 0.5})
    schedule = SCHEDULE._replace(warmup=np.float32(warmup))
    batch = make_batch([make_episode(0, 1), make_episode(1, 1)], 2, schedule=schedule)
    encoded = 3 * np.eye(8)[:4].reshape(2, 2, 8)
    unroll = replace_latents(unroll_batch(model, batch, False), encoded, 5 * encoded[:, 1:])
    loss = float(LOSS_FUNCTIONS["contrast"](unroll))
    assert loss == pytest.approx(math.log(1 + num_negatives * math.exp(-2)), rel=1e-5)


def test_infonce_sums_scores_over_outcomes_by_prior():
    model = make_model({"model.outcomes": 2, "loss.temperature": 0.5})
    set_outcomes(model, logit=np.log([0.25, 0.75]))
    unroll = unroll_batch(model, make_batch([make_episode(0, 1)]), False)
    source, target = np.eye(8)[:2]
    unroll = replace_latents(unroll, [[source, target]], [[[*target, *source]]])
    positive, negative = 0.25 * math.exp(2) + 0.75, 0.25 + 0.75 * math.exp(2)
    loss = float(LOSS_FUNCTIONS["contrast"](unroll))
    assert loss == pytest.approx(math.log(1 + negative / positive), rel=1e-5)


def test_negatives_come_from_episode_other_episodes_and_alternative_action():
    model = make_model({"loss.negatives": ["episode", "random", "actions"]})
    episodes = [
        make_episode(
            0,
            2,
            alternative_observations={"observation": np.float32([[5, 5], [6, 6]])},
            has_final_observation=False,
        ),
        make_episode(1, 1, alternative_observations={"observation": np.float32([[7, 7]])}),
    ]
    candidates = gather_candidates(unroll_batch(model, make_batch(episodes), False))
    masks = {"positive": candidates.positive, **candidates.negatives}
    first_step = {name: np.flatnonzero(mask[0]).tolist() for name, mask in masks.items()}
    assert first_step == {"positive": [1], "episode": [0], "random": [3, 4], "actions": [6]}
    expected = model.encode({"observation": np.float32([[5, 5], [7, 7]])})
    np.testing.assert_allclose(candidates.latent.numpy()[[6, 9]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "warmup", "expected"),
    [
        pytest.param("spread", 0, 0, id="between windows before the warm-up"),
        pytest.param("spread", 1, (0 + 0.5) / 2, id="between windows"),
        pytest.param("separation", 0, (1 + 0.5) / 2, id="within episodes"),
        pytest.param("separation", 1, 0, id="within episodes after the warm-up"),
    ],
)
def test_spread_and_separation_are_squared_cosines_of_their_pairs(name, warmup, expected):
    model = make_model()
    schedule = SCHEDULE._replace(warmup=np.float32(warmup))
    batch = make_batch([make_episode(0, 1), make_episode(1, 1)], 2, schedule=schedule)
    unit = np.eye(8)
    encoded = np.array([[unit[0], unit[0]], [unit[1], unit[0] + unit[1]]])
    unroll = replace_latents(unroll_batch(model, batch, False), encoded, encoded[:, 1:])
    assert float(LOSS_FUNCTIONS[name](unroll)) == pytest.approx(expected)


def test_readout_loss_sums_vector_and_category_terms():
    leaves = (
        Leaf(name="observation.x", shape=(1,), dtype="float32", kind="vector"),
        Leaf(name="observation.c", shape=(), dtype="int64", kind="codes", bounds=([5], [7])),
    )
    observations = {
        "observation.x": np.float32([[0], [4], [0], [4]]),
        "observation.c": np.full(4, 6),
    }
    episode = make_episode(0, 3, observations=observations)
    model = make_model(task=make_task(leaves), episodes=[episode])
    for layer in model.auxiliary["readout"].layers:
        if bias := {1: [0.5], 3: [0, math.log(2), 0]}.get(getattr(layer, "units", 0)):
            set_constant_output(layer, bias)
    vector_loss = np.square(np.array([-1, 1, -1, 1])[ROW_FRAMES] - 0.5).mean()
    assert compute_term("readout", model, make_batch([episode])) == vector_loss - math.log(0.5)


@pytest.mark.parametrize("has_goal_frame", [0, 1])
def test_boost_loss_is_cross_entropy_of_goal_frame(has_goal_frame):
    model, frame = make_model(), np.float32([[1, 3]])
    probability = float(
        tf.sigmoid(model.goaler(model.encode({"observation": frame}))["goal"])[0, 0]
    )
    extras = {"boost": np.float32([has_goal_frame]), "boost.observation": frame}
    batch = make_batch([make_episode(0, 2)], extras=extras)
    assert compute_term("boost", model, batch) == -has_goal_frame * math.log(probability)


@pytest.mark.parametrize(
    ("options", "output", "values", "expected"),
    [
        ({}, 1, [0, np.nan, 4, 1], (1 + 2 * 9 + 2 * 0) / 5),
        ({}, 1, [np.nan] * 4, 0),
        ({"classes": 2}, [0, math.log(3)], [0, 1, np.nan, 1], -math.log(0.25 * 0.75**4) / 5),
        # The head predicts a change of 1. The steps change the value by 3, 1 and an unknown amount.
        ({"relative": True}, 1, [10, 13, 14, np.nan], (4 + 0) / 2),
        ({"relative": True}, 1, [np.nan, 13, 17, 18], (9 + 0) / 2),
        ({"relative": True, "classes": 2}, [0, math.log(3)], [np.nan, 1, 0, np.nan], math.log(4)),
    ],
)
def test_feature_loss_skips_missing_values(options, output, values, expected):
    feature = Feature(name="x", size=1, **{"classes": None, "relative": False} | options)
    model = make_model(task=make_task(features=(feature,)))
    head = model.auxiliary["feature_0"]
    set_constant_output(head, output)
    batch = make_batch([make_episode(0, 3, features={"x": np.float32(values)[:, None]})])
    with tf.GradientTape() as tape:
        loss = LOSS_FUNCTIONS["features"](unroll_batch(model, batch, False))
    assert float(loss) == pytest.approx(expected, rel=1e-5)
    assert all(np.isfinite(gradient).all() for gradient in tape.gradient(loss, head.weights))


def test_discriminator_loss_balances_true_frame_and_negative():
    model = make_model({"loss.validity": 1})
    batch = make_batch([make_episode(0, 1)])
    unroll = unroll_batch(model, batch, False)
    pairs = [tf.repeat(unroll.steps.latent[0], 2, axis=0), unroll.encoded[0]]
    negative, positive = tf.sigmoid(model.auxiliary["discriminator"](pairs)).numpy()[:, 0]
    assert compute_term("validity", model, batch) == compute_mean_log_loss([positive, 1 - negative])


def test_inverse_dynamics_loss_covers_observed_transitions():
    model = make_model({"loss.action": 1})
    set_constant_output(model.auxiliary["inverse_dynamics"], [0, math.log(3)])
    batch = make_batch([make_episode(1, 3), make_episode(0, 1, has_final_observation=False)])
    assert compute_term("action", model, batch) == compute_mean_log_loss([0.75, 0.25, 0.75])


def test_reconstruction_loss_is_fraction_of_variance():
    frames = np.float32([[0, 0], [2, 8], [0, 0], [2, 8]])
    episode = make_episode(0, 3, observations={"observation": frames})
    model = make_model({"loss.reconstruction": 1}, episodes=[episode])
    set_constant_output(model.auxiliary["decoder"], 1)
    # Standardized, the frames are -1 and 1, so the squared errors are 4 and 0.
    expected = np.array([4, 0, 4, 0])[ROW_FRAMES].mean()
    assert compute_term("reconstruction", model, make_batch([episode])) == expected
