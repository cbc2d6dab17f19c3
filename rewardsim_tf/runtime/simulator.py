"""The object that `load` and `train` return, the same whether the model is local or remote."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import Arrays, concatenate
from rewardsim_tf.runtime.policy import Policy
from rewardsim_tf.saved_model.description import Backend, Description, call_in_batches


@dataclass(frozen=True)
class Plan:
    """The best plan within the horizon.

    Attributes:
        actions: in the environment's own numbering.
        names: the same actions by name.
        probability: the model's probability that they reach the goal or, where there is no goal,
            that they end in no failure.
        found: whether that is at least one half.
        value: the expected sum of their rewards. A plan for the goal alone counts it as 1.
    """

    actions: list[int]
    names: list[str]
    probability: float
    found: bool
    value: float


class Simulator:
    """A trained simulator. Observations and actions are passed as the environment uses them.

    Args:
        backend: runs the signatures.
        location: the path or URL of the model.
    """

    def __init__(self, backend: Backend, location: str) -> None:
        self.location = location
        self._backend = backend

    @property
    def description(self) -> Description:
        """The spec, the goal and the sizes of the model that answered the last call."""
        return self._backend.description

    def plan(self, observation: Any, target: Any = None) -> Plan:
        """Plan from `observation` to the trained goal, or else to the observation `target`."""
        return self.plan_many([observation], None if target is None else [target])[0]

    def plan_to(self, observation: Any, target: Any) -> Plan:
        """Plan from `observation` to the observation `target`. Only their latents must match."""
        return self.plan_many([observation], [target])[0]

    def plan_many(
        self, observations: Iterable[Any], targets: Iterable[Any] | None = None
    ) -> list[Plan]:
        """Return a plan for each of `observations`, from batched calls.

        Args:
            targets: one observation to reach for each, in place of the trained goal.
        """
        spec = self.description.spec
        rows = [spec.add_batch_dimension(observation) for observation in observations]
        if targets is None:
            self.description.check_has_own_goal()
        elif len(targets := list(targets)) == len(rows):
            rows = [
                row | spec.add_target_batch_dimension(target)
                for row, target in zip(rows, targets, strict=True)
            ]
        else:
            raise RewardSimError(
                f"targets: expected one for each of {len(rows)} observations, "
                f"got {len(targets)} targets."
            )
        if not rows:
            return []
        outputs = self.call("plan" if targets is None else "plan_to", concatenate(rows))
        # Read again, because a server may have loaded another model for that call.
        action_spec = self.description.spec.actions
        names_by_action = dict(zip(action_spec.values, action_spec.names, strict=True))
        plans = []
        for index, length in enumerate(outputs["length"]):
            actions = outputs["actions"][index, :length].tolist()
            names = [names_by_action[action] for action in actions]
            scores = (outputs[key][index].item() for key in ("probability", "found", "value"))
            plans.append(Plan(actions, names, *scores))
        return plans

    def policy(self, target: Any = None, *, search: bool = True) -> Policy:
        """Return a function from observation to action, for one episode.

        Args:
            target: an observation of the state to reach, in place of the trained goal.
            search: if false, every action comes from the signature `act`, with no simulation.
        """
        return Policy(self._backend, target, search=search)

    def encode(self, observation: Any) -> np.ndarray:
        """Return the latent `[D]` of `observation`."""
        leaves = self.description.spec.add_batch_dimension(observation)
        return self.call("encode", leaves)["latent"][0]

    def observe(self, latent: np.ndarray, action: int, observation: Any) -> np.ndarray:
        """Return the latent `[D]` after `action` led from `latent` `[D]` to `observation`.

        Unless the model uses a memory, that equals `encode(observation)`.
        """
        leaves = self.description.spec.add_batch_dimension(observation)
        return self.call("observe", _make_step_inputs(latent, action) | leaves)["latent"][0]

    def transition(self, latent: np.ndarray, action: int) -> np.ndarray:
        """Return the likeliest successor `[D]` of `latent` `[D]` under `action`."""
        return self.call("transition", _make_step_inputs(latent, action))["latent"][0]

    def outcomes(self, latent: np.ndarray, action: int) -> Arrays:
        """Return the K outcomes of `action` from `latent` `[D]`.

        They are `latents` `[K, D]`, and `weight`, `reward`, `goal`, `failure` and `worth`, `[K]`.
        `allowed` and `supported` are scalars: whether the model's action mask has `action`, and
        whether the training data has it in such a state.
        """
        outputs = self.call("outcomes", _make_step_inputs(latent, action))
        return {name: rows[0] for name, rows in outputs.items()}

    def goal(self, latent: np.ndarray) -> float:
        """Return the probability that `latent` `[D]` is at the goal."""
        return self.call("goal", {"latent": np.asarray([latent], np.float32)})["probability"].item()

    def rollout(self, observation: Any, actions: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the latents `[T, D]` and goal probabilities `[T]` after `actions` `[T]`."""
        leaves = self.description.spec.add_batch_dimension(observation)
        outputs = self.call("rollout", leaves | {"actions": _cast_actions([actions])})
        return outputs["latents"][0], outputs["probabilities"][0]

    def call(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """Run `signature` on `inputs`, each `[B, ...]`, in as many calls as its limits require."""
        return call_in_batches(self._backend, signature, inputs)


def _make_step_inputs(latent: np.ndarray, action: int) -> Arrays:
    return {"latent": np.asarray([latent], np.float32), "action": _cast_actions([action])}


def _cast_actions(batch: Any) -> np.ndarray:
    array = np.asarray(batch)
    if array.dtype.kind not in "iuf" or not np.array_equal(array, array.astype(np.int32)):
        raise RewardSimError(f"Actions must be the environment's numbers, got {batch[0]!r:.80}.")
    return array.astype(np.int32)
