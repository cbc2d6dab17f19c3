"""The Keras model that is trained and saved: its functional graph and its training step."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from rewardsim_tf.core.task import Task
from rewardsim_tf.data.batch import Batch
from rewardsim_tf.models import adam, format1, layers  # noqa: F401  (a checkpoint names these)
from rewardsim_tf.models.functional import slice_axis
from rewardsim_tf.models.layers.preprocessing import Standardize
from rewardsim_tf.models.losses import LOSS_FUNCTIONS
from rewardsim_tf.models.replicas import all_reduce_sum, get_replica_count
from rewardsim_tf.models.unroll import unroll_batch
from rewardsim_tf.settings.simulator import Settings

type Tensor = Any

PART_NAMES = ("encoder", "transition", "goaler", "memory", "critic", "target_critic")
_IMPOSSIBLE_LOGIT = -100.0


class Outcomes(NamedTuple):
    """The transition's raw outputs for K outcomes.

    Attributes:
        state: `[B, K, S]`, the next latent without its memory.
        memory: `[B, M]`, the next memory, which all outcomes share.
        logit: `[B, K]`, of each outcome's probability.
        reward: `[B, K]`, the symlog of the scaled reward, given no goal.
        goal_reward: `[B, K]`, the same given the goal. With one output for both, a step that only
            resembles a goal would get part of its reward, and plans would repeat that step.
        failure: `[B, K]`, the logit of a failure, given no goal.
    """

    state: Tensor
    memory: Tensor
    logit: Tensor
    reward: Tensor
    goal_reward: Tensor
    failure: Tensor

    def join_latents(self, state: Tensor) -> Tensor:
        """Return the latents `[B, N, D]` of `state` `[B, N, S]`, with this memory."""
        if not self.memory.shape[1]:
            return state
        return tf.concat([tf.stack([self.memory] * state.shape[1], axis=1), state], axis=2)


@keras.saving.register_keras_serializable("rewardsim_tf")
class LatentSimulator(keras.Model):
    """A functional model from an observation and an action to the outputs of every part.

    Its inputs are a dict of the observation's leaves and `action`, an index. `fit` takes a dataset
    of `data.batch.Batch`.

    Args:
        encoder, transition, goaler, memory, critic: as their `build_*` functions return them.
        target_critic: the moving average of `critic`.
        auxiliary: the heads that only training uses, by name.
        observation_size: the number of trailing latent elements that the encoder computes.
        settings: the resolved settings.
    """

    def __init__(
        self,
        *,
        encoder: keras.Model,
        transition: keras.Model,
        goaler: keras.Model,
        memory: keras.Model | None,
        critic: keras.Model | None,
        target_critic: keras.Model | None,
        auxiliary: Mapping[str, keras.Model],
        observation_size: int,
        task: Task,
        settings: Settings,
    ) -> None:
        leaves = task.spec.leaves
        inputs = {
            leaf.name: keras.Input(leaf.shape, dtype=leaf.dtype, name=leaf.name) for leaf in leaves
        }
        latent, action = (
            encoder(list(inputs.values())),
            keras.Input((), dtype="int32", name="action"),
        )
        outputs = {"latent": latent, "transition": transition([latent, action])}
        outputs["goaler"] = goaler(latent)
        if memory is not None:
            outputs["memory"] = memory([latent, action])
        if critic is not None:
            outputs["critic"] = critic(latent)
        super().__init__(inputs | {"action": action}, outputs, name="simulator")
        self.encoder, self.transition, self.goaler, self.memory = (
            encoder,
            transition,
            goaler,
            memory,
        )
        self.critic, self.target_critic, self.auxiliary = critic, target_critic, dict(auxiliary)
        if target_critic is not None:
            target_critic.trainable = False
        self.observation_size, self.task, self.settings = observation_size, task, settings
        self.objective, self.features = task.objective, task.features
        self.leaves = tuple(leaf.name for leaf in leaves)
        self.num_actions, self.untried_actions = task.spec.actions.size, task.spec.actions.untried
        self.predicts_goal = task.objective.has_goal or "failure" in goaler.output
        self.latent_size = int(encoder.output_shape[-1])
        self.memory_size = int(memory.output_shape[-1]) if memory is not None else 0
        self.num_outcomes = int(transition.output["logit"].shape[1])

    @property
    def parts(self) -> list[keras.Model]:
        """The parts that planning needs."""
        behavior = self.auxiliary.get("behavior")
        parts = (self.encoder, self.transition, self.goaler, self.memory, self.critic, behavior)
        return [part for part in parts if part is not None]

    def encode(self, observation: Mapping[str, Tensor], training: bool = False) -> Tensor:
        """Return the latents `[B, D]`, with empty memories, of leaves `[B, ...]` by name."""
        return self.encoder([observation[name] for name in self.leaves], training=training)

    def get_observation_latent(self, latent: Tensor) -> Tensor:
        """Return the elements of latents `[..., D]` that an observation determines."""
        start = latent.shape[-1] - self.observation_size
        return slice_axis(latent, start, self.observation_size, -1)

    def predict_outcomes(self, latent: Tensor, action: Tensor, use_memory: bool = True) -> Outcomes:
        """Run the transition, and the memory if `use_memory`, on latents `[B, D]` and indices."""
        outputs = self.transition([latent, action])
        if self.memory is not None and use_memory:
            memory = self.memory([latent, action])
        else:
            memory = tf.zeros_like(latent[:, : self.memory_size])
        failure = outputs.get("failure", tf.zeros_like(outputs["logit"]) + _IMPOSSIBLE_LOGIT)
        return Outcomes(
            outputs["state"],
            memory,
            outputs["logit"],
            outputs["reward"],
            outputs.get("goal_reward", outputs["reward"]),
            failure,
        )

    def compute_losses(self, batch: Batch, training: bool = False) -> dict[str, Tensor]:
        """Return each active term, unweighted, and their weighted sum as `loss`."""
        unroll, weights = unroll_batch(self, batch, training), dict(self.settings.loss)
        terms = {
            name: term
            for name, compute_term in LOSS_FUNCTIONS.items()
            if weights[name] and (term := compute_term(unroll)) is not None
        }
        return {"loss": tf.add_n([weights[name] * term for name, term in terms.items()]), **terms}

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        """Update the weights and the target network on one batch, and return its losses."""
        with tf.GradientTape() as tape:
            losses = self.compute_losses(batch, training=True)
            regularization = sum(self.encoder.losses) / get_replica_count()
            scaled_loss = self.optimizer.scale_loss(losses["loss"] + regularization)
        weights = self.trainable_weights
        pairs = zip(tape.gradient(scaled_loss, weights), weights, strict=True)
        # A head that this task does not use has no gradient.
        gradients, variables = zip(*(pair for pair in pairs if pair[0] is not None), strict=True)
        # Summed here, because Keras would clip each replica's part before it summed them.
        self.optimizer.apply(all_reduce_sum(list(gradients)), list(variables))
        if self.critic is not None and self.target_critic is not None:
            rate = self.settings.loss.target_rate
            for target, online in zip(self.target_critic.weights, self.critic.weights, strict=True):
                target.assign(target + rate * (online - target))
        return losses

    def test_step(self, batch: Batch) -> dict[str, Tensor]:
        """Return the losses of one batch."""
        return self.compute_losses(batch)

    def set_precision(self, policy: str) -> None:
        """Set the dtype policy of the encoder's convolutions. Latents stay float32."""
        for layer in self.encoder.layers:
            if isinstance(layer, keras.layers.Conv2D):
                layer.dtype_policy = policy

    def get_standardize_layers(self) -> Sequence[Standardize]:
        """Return the layers whose statistics follow the replay buffer."""
        models = [self.encoder, *self.auxiliary.values()]
        return [layer for m in models for layer in m.layers if isinstance(layer, Standardize)]

    def get_config(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in PART_NAMES}
        parts["auxiliary"] = dict(self.auxiliary)
        return {
            **{name: keras.saving.serialize_keras_object(part) for name, part in parts.items()},
            "observation_size": self.observation_size,
            "task": self.task.model_dump_json(),
            "settings": self.settings.model_dump_json(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> LatentSimulator:
        return cls(
            **{
                name: keras.saving.deserialize_keras_object(config[name])
                for name in (*PART_NAMES, "auxiliary")
            },
            observation_size=config["observation_size"],
            task=Task.model_validate_json(config["task"]),
            settings=Settings.model_validate_json(config["settings"]),
        )
