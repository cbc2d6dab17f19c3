"""Check that two replicas, with one batch each, make the update of one device on both batches.

It runs as a program, because the devices are fixed once TensorFlow starts.
"""

import sys
from contextlib import ExitStack
from unittest import mock

import numpy as np
import tensorflow as tf

from rewardsim_tf.autoconfig.defaults import apply_defaults
from rewardsim_tf.data.batch import Schedule
from rewardsim_tf.data.window_sampler import WindowSampler
from rewardsim_tf.models.building import build_simulator, compile_simulator
from rewardsim_tf.settings.loading import load_settings
from rewardsim_tf.training.cluster import find_cluster
from rewardsim_tf.training.environment_source import EnvironmentSource
from rewardsim_tf.training.experience import make_replay_buffer
from rewardsim_tf.training.mirror import Mirror, list_variables
from tests.training.tasks import MINIMAL, make_vector_corridor

SETTINGS = MINIMAL | {
    "batch.unroll": 2,
    "clip_norm": 0.1,
    "loss.contrast": 1,
    "loss.negatives": ["episode", "random"],
    "loss.noise": 0.3,
    "loss.spread": 1,
    "model.outcomes": 2,
    "model.value": 8,
}
# Not the `lr` of the settings, and with every scheduled term active.
SCHEDULE = Schedule(*np.float32([0.004, 0.3, 1, 1]))


def join_batches(first, second):
    """Return one batch with the windows of both, and the bounds that cover both."""
    names = set(first._fields) - {"value_bounds", "goal_logit_adjustment", "seed", "schedule"}
    fields = {
        name: tf.nest.map_structure(
            lambda *parts: np.concatenate(parts), getattr(first, name), getattr(second, name)
        )
        for name in names
    }
    bounds = np.stack([first.value_bounds, second.value_bounds])
    return first._replace(
        **fields, value_bounds=np.float32([bounds[:, 0].min(), bounds[:, 1].max()])
    )


def patch_random_function(name, seed_offset):
    """Make the second half of the rows of a stateless random op use the second batch's seed."""
    function = getattr(tf.random, name)

    def sample_halves(shape, seed, *args):
        half = [shape[0] // 2, *shape[1:]]
        return tf.concat([function(half, seed + offset, *args) for offset in (0, seed_offset)], 0)

    return mock.patch.object(tf.random, name, sample_halves)


def compare_updates(num_replicas):
    settings = load_settings(None, SETTINGS, {"hardware.replicas": num_replicas})
    settings = apply_defaults(settings, "vector")
    cluster = find_cluster(settings.hardware)
    with ExitStack() as stack:
        source = EnvironmentSource(settings, make_vector_corridor, {}, stack)
        prefill = source.load_prefill(None, np.inf)
    sample = [episode.observations for episode in prefill.episodes]
    distributed, single = (
        compile_simulator(build_simulator(prefill.task, settings, sample)) for _ in range(2)
    )
    buffer = make_replay_buffer(single, settings.buffer)
    for episode in prefill.episodes:
        buffer.add_episode(episode)
    sampler, rng = WindowSampler(buffer, settings, single.objective), np.random.default_rng(0)
    batches = [sampler.sample_batch(rng, SCHEDULE) for _ in range(2)]
    batches[1] = batches[1]._replace(value_bounds=np.float32([-0.1, 0]))

    local_batches = batches[cluster.index :][: cluster.num_local_replicas]
    stacked = tf.nest.map_structure(lambda *parts: np.stack(parts), *local_batches)
    mirror = Mirror(cluster, distributed)
    mirror.copy_from_model()
    actual_losses = mirror.apply_update(iter(tf.data.Dataset.from_tensor_slices(stacked)))
    mirror.copy_to_model()

    initial_target = single.target_critic.get_weights()
    single.optimizer.learning_rate, seed_offset = (
        SCHEDULE.learning_rate,
        batches[1].seed - batches[0].seed,
    )
    with (
        patch_random_function("stateless_uniform", seed_offset),
        patch_random_function("stateless_normal", seed_offset),
    ):
        expected_losses = single.train_step(
            tf.nest.map_structure(tf.constant, join_batches(*batches))
        )

    assert (
        {"contrast", "spread", "outcome", "value"} <= actual_losses.keys() == expected_losses.keys()
    )
    for name, expected in expected_losses.items():
        np.testing.assert_allclose(actual_losses[name], expected, 1e-4, 1e-7, err_msg=name)
    for actual, expected in zip(
        distributed.optimizer.variables, single.optimizer.variables, strict=True
    ):
        np.testing.assert_allclose(
            actual.numpy(), expected.numpy(), 1e-3, 1e-7, err_msg=actual.path
        )
    # Adam moves a weight by about the learning rate, and the target network by a tenth of that.
    for actual, expected in zip(list_variables(distributed), list_variables(single), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-4, err_msg=actual.path)
    pairs = zip(distributed.target_critic.get_weights(), initial_target, strict=True)
    assert max(np.abs(after - before).max() for after, before in pairs) > 2e-4
    print("equal")


if __name__ == "__main__":
    compare_updates(int(sys.argv[1]))
