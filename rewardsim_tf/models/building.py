"""Building a simulator for a task, and compiling it for the hardware."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from rewardsim_tf.core.errors import RewardSimError, wrap_errors
from rewardsim_tf.core.grid_shape import GridShape
from rewardsim_tf.core.imports import import_object
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.core.task import Task
from rewardsim_tf.models.adam import FusedAdam
from rewardsim_tf.models.auxiliary_heads import build_auxiliary_heads
from rewardsim_tf.models.encoder import build_encoder
from rewardsim_tf.models.grid_layout import GridLayout
from rewardsim_tf.models.heads import build_critic, build_goaler
from rewardsim_tf.models.layout import FlatLayout
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.models.transition import build_memory, build_transition
from rewardsim_tf.settings.simulator import Settings

type EncoderFactory = keras.Layer | Callable[[], keras.Layer]

CUSTOM_ENCODER_RULES = (
    "A custom encoder must have no Lambda layer, and its own layers must be registered with "
    "keras.saving.register_keras_serializable and imported."
)
_MIN_TENSOR_CORE_CAPABILITY = (7, 0)


def build_simulator(
    task: Task,
    settings: Settings,
    sample: Sequence[Arrays],
    grid_shape: GridShape | None = None,
    custom_encoder: EncoderFactory | None = None,
) -> LatentSimulator:
    """Return a new model.

    Args:
        settings: the resolved settings.
        sample: observations `[n, ...]` by leaf name, from which input scales are measured.
        grid_shape: the cells of a grid latent, or None for a flat one.
        custom_encoder: a layer or its factory. By default, what `model.encoder` names.
    """
    keras.utils.set_random_seed(settings.seed)
    layout = GridLayout(settings.model, grid_shape) if grid_shape else FlatLayout(settings.model)
    custom = _make_custom_encoder(settings, custom_encoder)
    encoder, actions = build_encoder(task.spec, layout, sample, custom=custom), task.spec.actions
    if custom is not None:
        # Checked now, instead of after training.
        with wrap_errors("Your encoder could not be loaded again", CUSTOM_ENCODER_RULES):
            config = keras.saving.serialize_keras_object(encoder)
            keras.saving.deserialize_keras_object(config, safe_mode=True)
    has_critic = settings.model.value and not task.goal.is_goal_conditioned
    parts = {
        "encoder": encoder,
        "transition": build_transition(actions.size, layout),
        "goaler": build_goaler(actions, layout),
        "memory": build_memory(actions.size, layout) if layout.memory_size else None,
        "critic": build_critic(actions.size, layout) if has_critic else None,
    }
    return assemble_simulator(parts, layout.observation_size, task, settings, sample)


def assemble_simulator(
    parts: Mapping[str, Any],
    observation_size: int,
    task: Task,
    settings: Settings,
    sample: Sequence[Arrays] | None,
) -> LatentSimulator:
    """Join `parts`, by name, with a new target network and new auxiliary heads.

    Args:
        sample: as for `build_simulator`, or None for a model that will not be trained.
    """
    critic, target_critic, auxiliary = parts["critic"], None, {}
    if task.objective.kind == "return" and critic is None:
        raise RewardSimError(
            "model.value: planning for return needs Q heads, got 0. Train a model with "
            "model.value above 0, or set goal.plan_for=goal."
        )
    if sample is not None:
        latent_size = parts["encoder"].output_shape[-1]
        auxiliary = build_auxiliary_heads(
            task, settings, sample, latent_size=latent_size, observation_size=observation_size
        )
    if sample is not None and critic is not None:
        target_critic = keras.Model.from_config(critic.get_config() | {"name": "target_critic"})
        target_critic.set_weights(critic.get_weights())
    return LatentSimulator(
        **parts,
        target_critic=target_critic,
        auxiliary=auxiliary,
        observation_size=observation_size,
        task=task,
        settings=settings,
    )


def compile_simulator(model: LatentSimulator) -> LatentSimulator:
    """Give `model` its optimizer and its training precision, and return it."""
    settings = model.settings
    has_tensor_cores = any(
        tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0))
        >= _MIN_TENSOR_CORE_CAPABILITY
        for gpu in tf.config.get_visible_devices("GPU")
    )
    precision = settings.hardware.precision or ("mixed_float16" if has_tensor_cores else "float32")
    model.set_precision(precision)
    optimizer = FusedAdam(settings.lr, global_clipnorm=settings.clip_norm)
    if precision == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    model.compile(optimizer, jit_compile=False)
    optimizer.build(model.trainable_weights)
    return model


def _make_custom_encoder(settings: Settings, factory: EncoderFactory | None) -> keras.Layer | None:
    if factory is None and settings.model.encoder:
        factory = import_object(settings.model.encoder)
    if factory is None or isinstance(factory, keras.Layer):
        return factory
    if not callable(factory):
        raise RewardSimError(
            f"encoder: expected a Keras layer or a function that returns one, got {factory!r:.80}."
        )
    with wrap_errors("Cannot create your encoder", "It must be a function of no arguments."):
        return factory()
