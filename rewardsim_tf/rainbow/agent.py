"""The Keras model that a Rainbow run stores: a preprocessor, three Q-networks and the update."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, Self

import keras
import tensorflow as tf

# A stored preprocessor may contain any layer of the package, and an import registers them.
import rewardsim_tf.models.resizing
import rewardsim_tf.models.simulator
import rewardsim_tf.vlae.layers  # noqa: F401
from rewardsim_tf.rainbow.network import NUM_NOISY_LAYERS, QNetwork
from rewardsim_tf.rainbow.replay import ACTION_MASK

Tensor = Any
_ATTRIBUTE_BY_CONFIG_KEY = {
    "view": "preprocessor",
    "online": "online_network",
    "target": "target_network",
    "kept": "selected_network",
}


@keras.saving.register_keras_serializable("rewardsim_tf")
class Agent(keras.Model):
    """A distributional double Q-learning agent.

    Args:
        preprocessor: the result of `build_preprocessor`.
        online_network: the network that is trained.
        target_network: the network that targets bootstrap from.
        selected_network: the copy that is evaluated and exported, chosen by the setting `keep`.
        feature_names: the names of the preprocessor's outputs, which are the networks' inputs.
    """

    # Keras stores a sublayer's weights under the alphabetically first attribute that holds it.
    # This is the key in model.keras. The other parts are stored under `layers`.
    kept = property(attrgetter("selected_network"))

    def __init__(
        self,
        preprocessor: keras.Model,
        online_network: QNetwork,
        target_network: QNetwork,
        selected_network: QNetwork,
        feature_names: Sequence[str],
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.preprocessor, self.online_network = preprocessor, online_network
        self.target_network, self.selected_network = target_network, selected_network
        # Loading leaves the sublayers of a frozen custom layer trainable, and Keras then discards
        # the optimizer state. Only an assignment that changes `trainable` reaches sublayers.
        for frozen_part in (preprocessor, target_network, selected_network):
            frozen_part.trainable = True
            frozen_part.trainable = False
        self.feature_names = tuple(feature_names)
        self.built = True

    @property
    def stack_size(self) -> int:
        """The number of consecutive observations that the preprocessor reads."""
        return self.preprocessor.inputs[0].shape[1]

    def preprocess(self, stacks: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return `[B, ...]` per feature, for `[B, stack_size, ...]` per leaf in name order."""
        outputs = tf.nest.flatten(self.preprocessor(list(stacks)))
        return dict(zip(self.feature_names, outputs, strict=True))

    def get_inputs(self, state: Mapping[str, Tensor]) -> list[Tensor]:
        """Return the networks' inputs from `state`, which holds `[B, history, ...]` per feature."""
        return [state[name] for name in self.feature_names]

    def apply_update(self, batch: Mapping[str, Any], seed: Tensor) -> Tensor:
        """Apply one gradient step, and return the unweighted cross-entropy losses `[B]`.

        Args:
            batch: the batch of `ReplayBuffer.sample_batch`.
            seed: `[2]`, for the noisy layers.
        """
        online, target = self.online_network, self.target_network
        next_inputs = self.get_inputs(batch["next_state"])
        next_mask = batch["next_state"][ACTION_MASK]
        # Double Q-learning: the online network selects the action, and the target evaluates it.
        next_actions = select_greedy_actions(online.compute_q_values(next_inputs, seed), next_mask)
        next_logits = target(next_inputs, tf.add(seed, [0, NUM_NOISY_LAYERS]))
        next_probabilities = tf.nn.softmax(tf.gather(next_logits, next_actions, batch_dims=1))
        returns = batch["n_step_return"][:, None] + batch["discount"][:, None] * target.support
        targets = project_distribution(returns, next_probabilities, online.support)
        with tf.GradientTape() as tape:
            logits = online(self.get_inputs(batch["state"]), seed)
            one_hot_actions = tf.one_hot(batch["action"], logits.shape[1])
            action_logits = tf.einsum("ban,ba->bn", logits, one_hot_actions)
            losses = tf.nn.softmax_cross_entropy_with_logits(targets, action_logits)
            loss = tf.reduce_mean(losses * batch["weight"])
        weights = online.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return losses

    def load_own_variables(self, store: Any) -> None:
        # Format 1 stores one support here for all three networks.
        if "0" in store.keys():  # noqa: SIM118
            for network in (self.online_network, self.target_network, self.selected_network):
                network.support.assign(store["0"])

    def get_config(self) -> dict[str, Any]:
        parts = {
            key: keras.saving.serialize_keras_object(getattr(self, attribute))
            for key, attribute in _ATTRIBUTE_BY_CONFIG_KEY.items()
        }
        return parts | {"outputs": self.feature_names}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        parts = {
            attribute: keras.saving.deserialize_keras_object(config[key])
            for key, attribute in _ATTRIBUTE_BY_CONFIG_KEY.items()
        }
        return cls(**parts, feature_names=config["outputs"])


def select_greedy_actions(q_values: Tensor, action_mask: Tensor) -> Tensor:
    """Return int32 `[B]`: the argmax of `q_values` `[B, A]` where `action_mask` is true."""
    masked = tf.where(action_mask, q_values, q_values.dtype.min)
    return tf.argmax(masked, axis=1, output_type=tf.int32)


def project_distribution(values: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Project categorical distributions onto `support` as in C51, and return `[B, N]`.

    The probability of a value is split between the two nearest atoms, which preserves the mean.

    Args:
        values: `[B, M]`. Values outside the support are clipped to it.
        probabilities: `[B, M]`.
        support: `[N]`, increasing, with any spacing.
    """
    offsets = tf.clip_by_value(values, support[0], support[-1])[..., None] - support
    spacing = support[1:] - support[:-1]
    left_spacing = tf.concat([spacing[:1], spacing], axis=0)
    right_spacing = tf.concat([spacing, spacing[-1:]], axis=0)
    weights = tf.nn.relu(1 - tf.maximum(-offsets / left_spacing, offsets / right_spacing))
    return tf.reduce_sum(probabilities[..., None] * weights, axis=1)
