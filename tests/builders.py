"""Tiny untrained models, and episodes and batches with known contents."""

import keras
import numpy as np
import tensorflow as tf

from rewardsim_tf.autoconfig.defaults import apply_defaults
from rewardsim_tf.core.goal_rule import GoalRule
from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.spaces import make_numbered_actions
from rewardsim_tf.core.spec import Leaf, Spec
from rewardsim_tf.core.task import LabeledEpisode, Task
from rewardsim_tf.data.batch import Batch, Schedule
from rewardsim_tf.data.replay_buffer import OBSERVATION_PREFIX, convert_to_columns
from rewardsim_tf.models.building import build_simulator
from rewardsim_tf.models.simulator import Outcomes
from rewardsim_tf.settings.loading import load_settings

VECTOR_LEAF = Leaf(name="observation", shape=(2,), dtype="float32", kind="vector")
IMAGE_LEAF = Leaf(name="observation", shape=(12, 12), dtype="uint8", kind="image")
SCHEDULE = Schedule(*np.float32([1e-3, 0.5, 1, 0]))
# Every setting that a test's expected values depend on, so that tuning cannot change them.
SMALL = {
    "model": {"latent": 8, "head": 16, "mixer": 8, "value": 8, "filters": [4], "q_heads": 1},
    "model.outcomes": 1,
    "model.memory": 0,
    "model.bound": "sphere",
    "batch": {"unroll": 1, "rollouts": 2, "long_rollouts": False},
    "loss": {"negatives": ["episode"], "caution": 0, "noise": 0, "spread": 0, "readout": 1},
}


def make_task(leaves=(VECTOR_LEAF,), actions=None, **fields):
    """Return a goal task with two actions, unless the arguments say otherwise."""
    spec = Spec(leaves=leaves, actions=actions or make_numbered_actions(0, 2))
    return Task(spec=spec, **{"goal": GoalRule(kind="reward"), "objective": Objective()} | fields)


def make_episode(episode_index, num_steps, end="goal", **fields):
    """Return an episode whose frames hold `episode_index` and their own index.

    Args:
        end: `goal`, `failure` or `truncation`.
        fields: those of `LabeledEpisode` to replace.
    """
    frames = np.float32([[episode_index, index] for index in range(num_steps + 1)])
    defaults = {
        "observations": {"observation": frames},
        "actions": np.arange(episode_index, episode_index + num_steps, dtype=np.int32) % 2,
        "rewards": -np.arange(num_steps, dtype=np.float32),
        "action_masks": None,
        "has_final_observation": True,
    }
    return LabeledEpisode(
        is_success=end == "goal", is_failure=end == "failure", **defaults | fields
    )


def make_image_episode(num_steps, background=0):
    """Return an episode of `IMAGE_LEAF` in which frame n has a bright pixel in column n."""
    frames = np.zeros((num_steps + 1, 12, 12), np.uint8) + background
    frames[range(num_steps + 1), 6, range(num_steps + 1)] += 120
    return make_episode(0, num_steps, observations={"observation": frames})


def make_model(overrides=None, task=None, episodes=None, grid_shape=None, base=SMALL):
    """Return an untrained model whose input scales are those of `episodes`."""
    settings = apply_defaults(load_settings(None, base, overrides or {}), "vector")
    episodes = episodes or [make_episode(0, 3), make_episode(1, 3)]
    sample = [episode.observations for episode in episodes]
    return build_simulator(task or make_task(), settings, sample, grid_shape)


def make_batch(episodes, num_windows=1, **fields):
    """Return all frames of `episodes`, in order, as `num_windows` windows of tensors."""
    parts = [
        convert_to_columns(episode) | {"episode_index": np.full(len(episode) + 1, index, np.int32)}
        for index, episode in enumerate(episodes)
    ]
    columns = {}
    for name in parts[0]:
        column = np.concatenate([part[name] for part in parts])
        column = column.astype(np.float32) if column.dtype == bool else column
        columns[name] = column.reshape(num_windows, -1, *column.shape[1:])
    columns["has_next"][:, -1] = 0
    defaults = {
        "observation": {
            name: columns.pop(OBSERVATION_PREFIX + name) for name in episodes[0].observations
        },
        **{name: columns.pop(name) for name in Batch._fields if name in columns},
        "is_uniform": np.ones((num_windows, 1), np.float32),
        "extras": columns | fields.pop("extras", {}),
        "value_bounds": np.float32([-1000, 1000]),
        "goal_logit_adjustment": np.float32(0),
        "seed": np.int32([1, 2]),
        "schedule": SCHEDULE,
    }
    return tf.nest.map_structure(tf.constant, Batch(**defaults | fields))


def set_constant_output(head, bias):
    """Make `head`, a Dense layer or a model that ends with one, output `bias` for any input."""
    layers = getattr(head, "layers", [head])
    dense = [layer for layer in layers if isinstance(layer, keras.layers.Dense)][-1]
    dense.kernel.assign(np.zeros(dense.kernel.shape))
    dense.bias.assign(np.broadcast_to(bias, dense.bias.shape))


def set_outcomes(model, **outputs):
    """Make the transition of `model` output constants: by field of `Outcomes`, a scalar or `[K]`.

    The others are 0, except that a failure is impossible.
    """
    names, size = Outcomes._fields[2:], model.num_outcomes
    *_, dense = (x for x in model.transition.layers if getattr(x, "units", 0) == len(names) * size)
    set_constant_output(dense, 0)
    offsets = model.predict_outcomes(tf.ones([1, model.latent_size]), tf.zeros([1], tf.int32))
    outputs.setdefault("failure", -50)
    biases = [outputs.get(name, 0) - getattr(offsets, name).numpy() for name in names]
    set_constant_output(dense, np.ravel(biases))
