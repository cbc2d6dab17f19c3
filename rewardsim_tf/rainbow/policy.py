"""The object that `rainbow.load` and `rainbow.train` return."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from rewardsim_tf.core.spec import Arrays, Spec
from rewardsim_tf.runtime.policy import resolve_action_mask
from rewardsim_tf.saved_model.description import Backend, BaseDescription

EVALUATION_EPSILON = 0.001
"""The probability of a random action in validation and evaluation, which breaks cycles."""


class RainbowDescription(BaseDescription):
    """`act` takes the last `window` observations, oldest first, on axis 1 if `window` > 1."""

    kind: str = "rainbow"
    spec: Spec
    window: int


class Rainbow:
    """A trained agent, from a run or an export."""

    def __init__(self, backend: Backend, location: str) -> None:
        self.location = location
        self.description: RainbowDescription = backend.description
        self._backend = backend

    def policy(self) -> Callable[..., int]:
        """Return a function from an observation, and an optional `action_mask` `[A]`, to an action.

        The function stores earlier observations, so create one per episode.
        """
        spec, window = self.description.spec, self.description.window
        observations: deque[Arrays] = deque(maxlen=window)

        def select_action(observation: Any, action_mask: Any = None) -> int:
            mask = resolve_action_mask(observation, action_mask, spec.actions.size)
            # Copied, because an environment may write every observation into one array.
            inputs = {
                name: leaf.copy() for name, leaf in spec.add_batch_dimension(observation).items()
            }
            observations.extend([inputs] * (1 if observations else window))
            if window > 1:
                inputs = {
                    name: np.stack([leaves[name] for leaves in observations], axis=1)
                    for name in inputs
                }
            outputs = self._backend.call("act_among", inputs | {"action_mask": mask[None]})
            return outputs["action"].item()

        return select_action
