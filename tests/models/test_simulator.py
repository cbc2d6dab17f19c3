"""The architectures of `LatentSimulator`, its train step and its serialization."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from rewardsim_tf.core.features import Feature
from rewardsim_tf.core.grid_shape import GridShape
from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.spec import Leaf
from rewardsim_tf.data.pipeline import BatchPipeline
from rewardsim_tf.data.replay_buffer import ReplayBuffer
from rewardsim_tf.data.window_sampler import WindowSampler
from rewardsim_tf.models.building import compile_simulator
from rewardsim_tf.models.dynamics import LearnedDynamics
from rewardsim_tf.models.losses import LOSS_FUNCTIONS
from tests.builders import (
    IMAGE_LEAF,
    SCHEDULE,
    make_batch,
    make_episode,
    make_image_episode,
    make_model,
    make_task,
)

IMAGE_TASK, IMAGE_EPISODE = make_task((IMAGE_LEAF,)), make_image_episode(5)
SMALL_GRID, LARGE_GRID = (GridShape(leaf="observation", rows=n, columns=n) for n in (3, 6))


def make_image_model(overrides, grid_shape=None):
    return make_model(overrides, IMAGE_TASK, [IMAGE_EPISODE], grid_shape)


def make_sampler(model, episodes):
    buffer = ReplayBuffer(model.settings.buffer)
    for episode in episodes:
        buffer.add_episode(episode)
    return WindowSampler(buffer, model.settings, model.objective)


def get_losses(model, batch):
    return {name: float(loss) for name, loss in model.compute_losses(batch).items()}


def test_thesis_recipe_has_thesis_architecture():
    leaf = IMAGE_LEAF.model_copy(update={"shape": (28, 28, 1)})
    episode = make_episode(0, 1, observations={"observation": np.zeros((2, 28, 28, 1), np.uint8)})
    model = make_model({"recipe": "thesis"}, make_task((leaf,)), [episode], base={})
    convolutions = (25 * 1 + 1) * 32 + 2 * (25 * 32 + 1) * 32
    assert model.encoder.count_params() == convolutions + (4 * 4 * 32 + 1) * 128
    (cell,) = (
        layer for layer in model.transition.layers if isinstance(layer, keras.layers.GRUCell)
    )
    assert cell.count_params() == 3 * 128 * (2 + 128 + 2)
    assert model.goaler.count_params() == (128 + 1) * 256 + 256 + 1
    assert (model.critic, model.memory, model.auxiliary) == (None, None, {})


def test_thesis_loss_matches_equations_3_4_and_3_5():
    episodes = [make_episode(0, 2), make_episode(1, 5, "truncation")]
    model = make_model({"recipe": "thesis", "loss.boost": 0.5}, episodes=episodes, base={})
    batch = make_sampler(model, episodes).sample_batch(np.random.default_rng(0), SCHEDULE)
    dynamics, goal_losses, consistency_losses = LearnedDynamics(model), [], []
    for window, frames in enumerate(batch.observation["observation"]):
        encoded = model.encode({"observation": frames}).numpy()
        latent = encoded[:1]
        for depth in range(np.argmin(batch.has_next[window])):
            step = dynamics.step(tf.constant(latent), tf.constant([batch.action[window, depth]]))
            latent, probability = step.next_latent[:, 0], float(step.goal[0, 0])
            is_goal = batch.goal[window, depth + 1]
            goal_losses.append(-np.log(probability if is_goal else 1 - probability))
            consistency_losses.append(np.mean((latent - encoded[depth + 1]) ** 2))
    goal_latent = model.encode({"observation": np.float32([[0, 2]])})
    boost_loss = -np.log(dynamics.evaluate(goal_latent).goal[0])
    expected = np.mean(goal_losses) + np.mean(consistency_losses) + boost_loss / 2
    assert get_losses(model, batch)["loss"] == pytest.approx(expected, rel=1e-4)


def test_stacked_gru_cells_start_from_zero_and_carry_state():
    model = make_model({"model.gru_layers": 3, "model.outcomes": 2})
    latent = model.encode({"observation": np.float32([[0, 1]])}).numpy()
    assert (latent.shape, latent[:, :16].any()) == ((1, 24), False)
    state = model.predict_outcomes(latent, np.int32([1])).state.numpy()[0]
    np.testing.assert_allclose(np.square(state.reshape(2, 3, 8)).mean(axis=2), 1, rtol=1e-4)
    without_lower_states = state * (np.arange(24) >= 16).astype(np.float32)
    successors = [
        model.predict_outcomes(x, np.int32([1, 1])).state for x in (state, without_lower_states)
    ]
    assert not np.allclose(*(model.get_observation_latent(x) for x in successors), atol=1e-3)


@pytest.mark.parametrize("grid_shape", [None, SMALL_GRID])
@pytest.mark.parametrize("bound", ["sphere", "cube"])
def test_encoded_and_simulated_latents_are_bounded(bound, grid_shape):
    model = make_image_model({"model.bound": bound, "model.outcomes": 2}, grid_shape)
    for weight in model.trainable_weights:
        weight.assign(weight * 30)
    encoded = model.encode(IMAGE_EPISODE.observations)
    for latent in (encoded, model.predict_outcomes(encoded, tf.zeros(6, tf.int32)).state):
        size = np.abs(latent).max() if bound == "cube" else np.square(latent).mean(axis=-1)
        np.testing.assert_allclose(size, 1, atol=1e-3)


def test_grid_encoder_gives_same_vector_for_same_tile_in_any_cell():
    model = make_image_model({}, SMALL_GRID)
    frames = np.zeros((2, 12, 12), np.uint8)
    frames[0, 1, 6], frames[1, 9, 2] = 120, 120
    latents = model.encode({"observation": frames}).numpy()
    cells = latents[:, : 9 * 4].reshape(2, 3, 3, 4)
    assert not np.allclose(cells[0, 0, 1], cells[0, 0, 0])
    np.testing.assert_allclose(np.roll(cells[0], (2, -1), (0, 1)), cells[1], atol=1e-5)


def test_static_background_does_not_change_latents():
    background = np.random.default_rng(0).integers(100, size=(12, 12), dtype=np.uint8)
    latents = [
        make_model(None, IMAGE_TASK, [episode]).encode(episode.observations)
        for episode in (IMAGE_EPISODE, make_image_episode(5, background))
    ]
    np.testing.assert_allclose(*latents, atol=1e-3)


def make_composite_case():
    """Return a model with every kind of leaf and every loss term, and a batch for it."""
    rng, leaves, observations = np.random.default_rng(0), [], {}
    for name, shape, dtype, options in [
        ("image", (3, 12, 12), "float32", {"kind": "image", "channels_first": True}),
        ("stack", (2, 12, 12, 1), "uint8", {"kind": "image"}),
        ("grid", (4, 4, 2), "uint8", {"kind": "codes"}),
        ("category", (), "int64", {"kind": "codes"}),
        ("vector", (2, 2), "float64", {"kind": "vector"}),
    ]:
        leaves.append(Leaf(name=f"observation.{name}", shape=shape, dtype=dtype, **options))
        observations[leaves[-1].name] = rng.integers(3, size=(6, *shape)).astype(dtype)
    features = (
        Feature(name="label", size=1, classes=3, relative=False),
        Feature(name="offset", size=1, classes=None, relative=True),
    )
    values = np.float32([[0], [1], [np.nan], [2], [1], [0]])
    episode = make_episode(
        0,
        5,
        observations=observations,
        features={"label": values, "offset": values},
        alternative_observations={name: leaf[:-1] for name, leaf in observations.items()},
    )
    overrides = {
        "model": {"outcomes": 2, "memory": 2, "gru_layers": 2, "q_heads": 2},
        "batch.unroll": 2,
        "loss": dict.fromkeys(LOSS_FUNCTIONS, 1) | {"negatives": ["episode", "random", "actions"]},
    }
    task = make_task(leaves, objective=Objective(kind="return"), features=features)
    extras = {f"boost.{name}": leaf[-1:] for name, leaf in observations.items()}
    batch = make_batch([episode], 2, extras=extras | {"boost": np.ones(1, np.float32)})
    return make_model(overrides, task, [episode]), batch


def make_grid_case():
    overrides = {"model.outcomes": 2, "model.memory": 1, "loss.contrast": 1, "loss.noise": 0.4}
    return make_image_model(overrides, LARGE_GRID), make_batch([IMAGE_EPISODE], 2)


@pytest.mark.parametrize("make_case", [make_composite_case, make_grid_case])
def test_training_updates_every_weight_and_continues_after_reload(make_case, tmp_path):
    model, batch = make_case()
    compile_simulator(model)
    parts = [*model.parts, *model.auxiliary.values()]
    initial = [(weight, weight.numpy()) for part in parts for weight in part.trainable_weights]
    # The second step reaches the layers behind those that start at zero.
    for _ in range(2):
        model.train_step(batch)
    assert [weight.path for weight, value in initial if np.array_equal(weight, value)] == []

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.task, loaded.settings) == (model.task, model.settings)
    for instance in (model, loaded):
        instance.train_step(batch)
    assert get_losses(loaded, batch) == pytest.approx(get_losses(model, batch), rel=1e-5)


def test_target_network_is_moving_average_of_critic():
    model = compile_simulator(make_model({"loss.target_rate": 0.25}))
    initial = model.critic.get_weights()
    model.train_step(make_batch([make_episode(0, 3)]))
    assert model.critic.get_weights()[-1].any()
    for old, new, target in zip(
        initial, model.critic.weights, model.target_critic.weights, strict=True
    ):
        np.testing.assert_allclose(target, 0.75 * old + 0.25 * new.numpy(), atol=1e-7)


def test_fit_and_evaluate_accept_dataset_of_batches():
    model = compile_simulator(make_model({"lr": 0.01, "batch.windows": 4}))
    sampler = make_sampler(model, [make_episode(0, 3), make_episode(1, 3, "failure")])
    pipeline = BatchPipeline(lambda n: sampler.sample_batch(np.random.default_rng(n), SCHEDULE))
    batch = sampler.sample_batch(np.random.default_rng(0), SCHEDULE)
    initial_loss = get_losses(model, batch)["loss"]
    model.fit(pipeline.make_dataset(range(60)), shuffle=False, verbose=0)
    losses = model.evaluate(pipeline.make_dataset(range(1)), verbose=0, return_dict=True)
    assert int(model.optimizer.iterations) == 60
    assert losses["loss"] == pytest.approx(get_losses(model, batch)["loss"], rel=1e-4)
    assert losses["loss"] < initial_loss / 2


def test_train_step_compiles_with_xla():
    model = compile_simulator(make_model({"model.outcomes": 2, "model.value": 4}))
    batch = make_batch([make_episode(0, 3)], 2)
    expected = get_losses(model, batch)
    train_step = tf.function(model.train_step, autograph=False, jit_compile=True)
    losses = [train_step(batch) for _ in range(10)]
    # XLA has its own random numbers, and the other terms depend on sampled outcomes or actions.
    for name in ("consistency", "outcome"):
        assert float(losses[0][name]) == pytest.approx(expected[name], rel=1e-3, abs=1e-6)
    assert losses[-1]["loss"] < losses[0]["loss"]


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_train_step_supports_mixed_precision(precision):
    # Small weights, so that the initial loss scale does not overflow and skip the first updates.
    weights = {"goal": 0.01, "consistency": 0.01, "value": 0, "contrast": 0}
    model = make_image_model({"hardware.precision": precision, "loss": weights})
    batch = make_batch([IMAGE_EPISODE])
    float32_loss = get_losses(model, batch)["loss"]
    compile_simulator(model)
    convolution = next(x for x in model.encoder.layers if isinstance(x, keras.layers.Conv2D))
    kernel = convolution.kernel.numpy()
    losses = [float(model.train_step(batch)["loss"]) for _ in range(3)]
    assert convolution.compute_dtype == precision.removeprefix("mixed_")
    assert model.encode(IMAGE_EPISODE.observations).dtype == tf.float32
    assert losses[0] == pytest.approx(float32_loss, rel=0.02)
    assert losses[-1] < losses[0]
    assert not np.array_equal(convolution.kernel, kernel)
