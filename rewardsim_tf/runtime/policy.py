"""Acting in an environment: following a plan while it predicts what is seen, or looking ahead."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spec import Arrays
from rewardsim_tf.core.visit_counter import VisitCounter, normalize_latents
from rewardsim_tf.saved_model.description import Backend, call_in_batches

# Below this, errors accumulate too fast for an open-loop plan to beat the closed-loop lookahead.
_MIN_STEP_RELIABILITY = 0.9
_MIN_PLAN_PROBABILITY = 0.01
_MAX_SEARCH_INTERVAL = 16
_MAX_ACTION_USES = 2
_TERMINATION_COST, _TARGET_VISIT_COST = 100.0, 2.0


class Policy:
    """A function from observation to action, for one episode.

    Where a model is deterministic and accurate, it follows plans to the goal, and plans again when
    an observation does not match its prediction. Otherwise, and when it finds no plan, it takes the
    action with the best expectimax value, as collection does.

    Args:
        target: an observation of the state to reach, in place of the trained goal.
        search: if false, every action comes from the signature `act`, with no simulation.
    """

    def __init__(self, backend: Backend, target: Any = None, *, search: bool = True) -> None:
        self._backend, self._target, self._search = backend, None, search
        if not search and target is not None:
            raise RewardSimError("search: a policy with a target needs search=True, got False.")
        if target is None:
            backend.description.check_has_own_goal()
        else:
            self._target = backend.description.spec.add_target_batch_dimension(target)
        self._rng = np.random.default_rng(0)
        self._last_step: Arrays = {}
        self._reset_state()

    def __call__(self, observation: Any, action_mask: Any = None) -> int:
        """Return an action in the environment's numbering.

        Args:
            action_mask: `[A]`, true for each action allowed now, such as `info["action_mask"]`. By
                default, the observation's own `action_mask`, or else what the model has learned.
        """
        while True:
            # Latents mean nothing to another version, which a server may load at any call.
            if self._backend.version != self._version:
                self._reset_state()
            description = self._backend.description
            leaves = description.spec.add_batch_dimension(observation, allow_unseen=True)
            mask = resolve_action_mask(observation, action_mask, description.spec.actions.size)
            signature = "observe" if self._last_step else "encode"
            latent = self._backend.call(signature, leaves | self._last_step)["latent"]
            if self._backend.version != self._version:
                continue
            index = self._choose_action(leaves, latent, mask)
            if self._backend.version == self._version:
                self._visits.add_step(latent[0], index)
                action = self._values[index]
                if description.memory_size:
                    self._last_step = {"latent": latent, "action": np.array([action], np.int32)}
                return int(action)

    def _reset_state(self) -> None:
        description = self._backend.description
        self._version, self._actions = self._backend.version, description.spec.actions
        self._values = np.array(self._actions.values, np.int32)
        self._visits = VisitCounter(description.latent_size, description.match_radius)
        self._follows_plans = self._target is not None or (
            description.has_goal
            and not description.chance
            and description.step_reliability >= _MIN_STEP_RELIABILITY
            # A continuous state leaves any plan within a few steps.
            and not any(leaf.kind == "vector" for leaf in description.spec.leaves)
        )
        self._last_step = {}
        self._steps_without_plan = 0
        self._plan: deque[int] = deque()
        self._expected_latent = np.zeros((1, description.latent_size), np.float32)

    def _choose_action(self, leaves: Arrays, latent: np.ndarray, mask: np.ndarray) -> int:
        if not self._search:
            inputs = {"latent": latent, "action_mask": mask[None]}
            return int(self._actions.get_indices(self._backend.call("act", inputs)["action"])[0])
        if not self._follows_plans:
            return self._look_ahead(latent, mask)
        description = self._backend.description
        # An action that was taken twice in this state has led in a cycle, whatever the model says.
        is_cyclic = self._visits.count_uses(latent[0], len(mask)) >= _MAX_ACTION_USES
        plan_mask = mask if description.chance else mask & ~is_cyclic
        cosine = normalize_latents(self._expected_latent[0]) @ normalize_latents(latent[0])
        if not (self._plan and plan_mask[self._plan[0]] and cosine > 1 - description.match_radius):
            self._plan, self._expected_latent = (
                self._search_if_due(leaves, latent, plan_mask),
                latent,
            )
        if not self._plan:
            return self._look_ahead(latent, mask)
        index = self._plan.popleft()
        if self._plan:
            inputs = {"latent": self._expected_latent, "action": self._values[[index]]}
            self._expected_latent = self._backend.call("transition", inputs)["latent"]
        return index

    def _search_if_due(self, leaves: Arrays, latent: np.ndarray, mask: np.ndarray) -> deque[int]:
        """Search after 1, 2, 4, ... steps without a plan, as failed searches cost the most."""
        self._steps_without_plan += 1
        count = self._steps_without_plan
        if not mask.any() or (count.bit_count() > 1 and count % _MAX_SEARCH_INTERVAL):
            return deque()
        inputs = {"latent": latent, "action_mask": mask[None]}
        if self._target is None:
            plan = self._backend.call("plan_from", inputs)
        elif self._backend.description.format > 1:
            plan = self._backend.call("plan_from_to", inputs | self._target)
        else:
            plan = self._backend.call("plan_to", leaves | self._target)
        indices = self._actions.get_indices(plan["actions"][0, : plan["length"][0]]).tolist()
        if not indices or not mask[indices[0]] or plan["probability"][0] <= _MIN_PLAN_PROBABILITY:
            return deque()
        self._steps_without_plan = 0
        return deque(indices)

    def _look_ahead(self, latent: np.ndarray, mask: np.ndarray) -> int:
        """Return the index of the action with the best Q-value, less the cost of revisits."""
        description = self._backend.description
        is_tried = ~np.isin(np.arange(len(mask)), description.spec.actions.untried)
        indices = np.flatnonzero(mask & is_tried if (mask & is_tried).any() else mask)
        indices = self._rng.permutation(indices)
        inputs = {"latent": latent.repeat(len(indices), 0), "action": self._values[indices]}
        outcomes = call_in_batches(self._backend, "outcomes", inputs)
        values = outcomes["worth"]
        if self._target is not None:
            # The Q heads know only the trained goal, so for a target only terminations count.
            values = -_TERMINATION_COST * (outcomes["failure"] + outcomes["goal"])
        scores = (outcomes["weight"] * values).sum(axis=1)
        if visit_cost := _TARGET_VISIT_COST if self._target else description.visit_cost:
            by_action = [
                np.zeros((len(mask), *outcomes[name].shape[1:]), np.float32)
                for name in ("latents", "weight")
            ]
            by_action[0][indices], by_action[1][indices] = outcomes["latents"], outcomes["weight"]
            scores -= visit_cost * self._visits.count_revisits(latent[0], *by_action)[indices]
        # As `StateEstimate.combine_masks`. A format-1 export has neither output.
        is_allowed = outcomes.get("allowed" if mask.all() else "supported")
        if is_allowed is not None and is_allowed.any():
            scores[~is_allowed] = -np.inf
        return int(indices[scores.argmax()])


def resolve_action_mask(observation: Any, action_mask: Any, size: int) -> np.ndarray:
    """Return `[size]`: `action_mask`, or else the observation's own mask, or else all true."""
    if action_mask is None and isinstance(observation, Mapping):
        action_mask = observation.get("action_mask")
    mask = np.ones(size, bool) if action_mask is None else np.asarray(action_mask, bool)
    if mask.shape != (size,) or not mask.any():
        raise RewardSimError(
            f"action_mask: expected {size} entries that allow an action, got {action_mask!r:.80}."
        )
    return mask
