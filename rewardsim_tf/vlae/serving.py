"""A trained VLAE as serving signatures, and as an embedding of observations."""

import logging

import keras
from keras import ops

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spaces import Spaces
from rewardsim_tf.envs import atari
from rewardsim_tf.models.resizing import Shrink, find_image_leaf, shrink
from rewardsim_tf.runs.checkpoint import read_checkpoint
from rewardsim_tf.saved_model.input_validation import (
    Input,
    Signature,
    Tensors,
    make_describe_signature,
)
from rewardsim_tf.vlae.codec import VlaeDescription
from rewardsim_tf.vlae.config import IMAGE_SIZE, NUM_LEVELS
from rewardsim_tf.vlae.model import quantize_pixels
from rewardsim_tf.vlae.run import VlaeRun

log = logging.getLogger(__name__)


class VlaeSignatures:
    """The signatures `encode`, `decode` and `describe` of `run`."""

    def __init__(self, run: VlaeRun) -> None:
        record, settings, self.model = run.record(), run.settings(), read_checkpoint(run)
        self._path = run.path
        self._encoder, self._decoder = map(self.model.get_layer, ("encoder", "decoder"))
        self.parts = [self._encoder, self._decoder]
        self.description = description = VlaeDescription(
            classes=record.classes,
            channels=record.channels,
            stack=settings.stack,
            latent_size=NUM_LEVELS * settings.latent,
        )
        stack_shape = (description.stack,) if description.stack > 1 else ()
        frames = {"frames": Input((*stack_shape, None, None, description.channels), "uint8")}
        latent = {"latent": Input((description.latent_size,), "float32")}
        label = {"label": Input((), "int32", ([0], [len(description.classes) - 1]))}
        self.by_name = {
            "encode": Signature(frames | label, self._encode),
            "decode": Signature(latent | label, self._decode),
            "describe": make_describe_signature(description),
        }

    def build_embedder(
        self, spaces: Spaces, env_id: str | None, seed: int
    ) -> tuple[str, keras.Model]:
        """Return the name of an image leaf, and a model from its `[B, stack, ...]` to `[B, D]`.

        Args:
            spaces: the observation spaces, of which the first image leaf is used.
            env_id: selects the class, which is a constant of the model.
            seed: selects the class if the VLAE has none for `env_id`.
        """
        description, env_name = self.description, env_id or "the environment"
        leaf_name, num_channels = find_image_leaf(spaces, env_name)
        if num_channels != description.channels:
            raise RewardSimError(
                f"{self._path} encodes frames with {description.channels} channels, and "
                f"{env_name} has {num_channels}. Train a VLAE on it with `vlae train --env ID`."
            )
        shape = spaces.leaves[leaf_name].shape or ()
        frames = keras.Input((description.stack, *shape), dtype="uint8")
        resized = Shrink(IMAGE_SIZE)(
            ops.reshape(frames, (-1, description.stack, *shape[:2], num_channels))
        )
        # A functional graph has no symbolic batch size, so the labels take it from a slice.
        labels = ops.cast(resized[:, 0, 0, 0, 0], "int32") * 0 + self._select_class(env_id, seed)
        means = self._encoder([resized, labels])["mean"]
        return leaf_name, keras.Model(frames, means, name="embedder")

    def _select_class(self, env_id: str | None, seed: int) -> int:
        name, classes = atari.class_name(env_id) if env_id else None, self.description.classes
        index = self.description.get_class_index(name, seed)
        if name not in classes and len(classes) > 1:
            log.info("The VLAE has no class for this environment, and uses %s.", classes[index])
        return index

    def _encode(self, inputs: Tensors) -> Tensors:
        shape = -1, self.description.stack, IMAGE_SIZE, IMAGE_SIZE, self.description.channels
        frames = ops.reshape(shrink(inputs["frames"], IMAGE_SIZE), shape)
        posterior = self._encoder([frames, inputs["label"]])
        return {"latent": posterior["mean"], "deviation": ops.exp(posterior["log_variance"] / 2)}

    def _decode(self, inputs: Tensors) -> Tensors:
        frames = quantize_pixels(self._decoder([inputs["latent"], inputs["label"]]))
        return {"frames": frames if self.description.stack > 1 else frames[:, 0]}
