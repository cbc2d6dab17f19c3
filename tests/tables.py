"""Dynamics that are given as tables, and a backend that runs the real planners on them."""

import numpy as np
import pytest
import tensorflow as tf

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.core.spaces import make_numbered_actions
from rewardsim_tf.core.spec import Leaf, Spec
from rewardsim_tf.planning.expectimax import Expectimax
from rewardsim_tf.planning.protocol import StateEstimate, Transition
from rewardsim_tf.planning.pruning import Beam, Exhaustive
from rewardsim_tf.planning.targets import Targets
from rewardsim_tf.planning.tree_search import TreeSearch
from rewardsim_tf.saved_model.description import Description


class TabularDynamics:
    """`Dynamics` with one-hot latents. Every table but `successors` may be broadcast.

    Args:
        successors: `[S, A]`, or `[S, A, K]` with `probabilities` of that shape.
        goal, failure: `[S]`, the probabilities that arriving in a state terminates in that way.
        action_mask, rewards, q_values: `[S, A]`.
        value: `[S]`.
    """

    def __init__(
        self,
        successors,
        goal=0,
        failure=0,
        *,
        action_mask=True,
        rewards=0,
        value=0,
        q_values=0,
        probabilities=1,
    ):
        self.successors = np.atleast_3d(successors)
        self.num_states, self.num_actions = shape = self.successors.shape[:2]
        self.probabilities = np.full(self.successors.shape, probabilities, np.float32)
        self.goal, self.failure, self.value = (
            np.full(self.num_states, table, np.float32) for table in (goal, failure, value)
        )
        self.rewards, self.q_values = (
            np.full(shape, table, np.float32) for table in (rewards, q_values)
        )
        self.action_mask = np.full(shape, action_mask)

    def encode(self, states):
        return tf.constant(np.eye(self.num_states, dtype=np.float32)[np.asarray(states)])

    def step(self, latent, action):
        index = np.argmax(latent, 1), np.asarray(action)
        states = self.successors[index]
        rewards = np.broadcast_to(self.rewards[index][:, None], states.shape)
        fields = (self.probabilities[index], rewards, self.goal[states], self.failure[states])
        return Transition(self.encode(states), *map(tf.constant, fields))

    def evaluate(self, latent):
        tables = (self.goal, self.failure, self.value, self.q_values, self.action_mask)
        return StateEstimate(*(tf.constant(table[np.argmax(latent, 1)]) for table in tables))

    def search(self, states, action_mask=None, targets=None, width=None, **options):
        """Return (actions, probability, return) by state: of a beam if `width`, else exhaustive."""
        objective = options.setdefault("objective", Objective())
        beam = Beam(width, 0.02, allows_revisits=not objective.has_goal)
        options.setdefault("pruning", beam if width else Exhaustive())
        search = TreeSearch(num_actions=self.num_actions, **options)
        targets = targets and Targets(self.encode(targets), radius=0.25)
        plans = search.plan(self, self.encode(states), action_mask, targets)
        rows = zip(*(tensor.numpy().tolist() for tensor in plans), strict=True)
        return [
            (actions[:length], *(pytest.approx(score, abs=1e-5) for score in scores))
            for actions, length, *scores in rows
        ]

    def plan(self, *arguments, **options):
        """Return (actions, probability) by state. The arguments are those of `search`."""
        return [row[:2] for row in self.search(*arguments, **options)]

    def compute_success_probability(self, state, actions):
        """Return the probability that `actions` reach the goal, along first outcomes."""
        success, survival = self.goal[state], 1 - self.goal[state] - self.failure[state]
        for action in actions:
            state = self.successors[state, action, 0]
            success += survival * self.goal[state]
            survival *= 1 - self.goal[state] - self.failure[state]
        return success


class TabularBackend:
    """A `Backend` over `dynamics`, whose observation is a state index.

    Args:
        actions: the `Actions` of the spec. By default they are numbered from 0.
        fields: those of the `Description` that differ from a deterministic goal task.

    Attributes:
        calls: the signature of each call so far.
    """

    version = None

    def __init__(self, dynamics, actions=None, **fields):
        self.dynamics, self.calls = dynamics, []
        leaf = Leaf(name="observation", shape=(), dtype="int64", kind="codes")
        actions = actions or make_numbered_actions(0, dynamics.num_actions)
        defaults = {
            "spec": Spec(leaves=(leaf,), actions=actions),
            "goal": "a table",
            "objective": "goal",
            "has_goal": True,
            "needs_target": False,
            "match_radius": 0.2,
            "visit_cost": 2.0,
            "latent_size": dynamics.num_states,
            "horizon": 6,
            "target_horizon": 6,
        }
        self.description = Description(**defaults | fields)

    def call(self, signature, inputs):
        self.calls.append(signature)
        inputs, actions = dict(inputs), self.description.spec.actions
        for name in inputs.keys() & {"action", "actions"}:
            inputs[name] = actions.get_indices(inputs[name])
            assert (inputs[name] >= 0).all()
        if "latent" not in inputs:
            inputs["latent"] = self.dynamics.encode(inputs.pop("observation"))
        method = self._plan if signature.startswith("plan") else getattr(self, f"_{signature}")
        outputs = {name: np.asarray(tensor) for name, tensor in method(**inputs).items()}
        for name in outputs.keys() & {"action", "actions"}:
            outputs[name] = np.array(actions.values)[outputs[name]]
        return outputs

    def _encode(self, latent):
        return {"latent": latent}

    def _transition(self, latent, action):
        return {"latent": self.dynamics.step(latent, action).next_latent[:, 0]}

    def _observe(self, latent, action, observation):
        """The memory identifies the state, whatever the observation shows."""
        return self._transition(latent, action)

    def _goal(self, latent):
        return {"probability": self.dynamics.evaluate(latent).goal}

    def _rollout(self, latent, actions):
        latents = [latent := self._transition(latent, action)["latent"] for action in actions.T]
        probabilities = [self.dynamics.evaluate(latent).goal for latent in latents]
        return {"latents": np.stack(latents, 1), "probabilities": np.stack(probabilities, 1)}

    def _act(self, latent, action_mask):
        q_values = self.dynamics.evaluate(latent).q_values
        return {"action": np.where(action_mask, q_values, -np.inf).argmax(1)}

    def _outcomes(self, latent, action):
        expectimax = Expectimax(Objective(kind=self.description.objective))
        step, q_values = expectimax.expand_action(self.dynamics, latent, action)
        renamed = {"latents": step.next_latent, "weight": step.probability, "worth": q_values}
        return step._asdict() | renamed

    def _plan(self, latent, action_mask=None, target=None):
        search = TreeSearch(
            objective=Objective(),
            pruning=Beam(4, 0.02),
            num_actions=self.dynamics.num_actions,
            horizon=self.description.horizon,
        )
        targets = None if target is None else Targets(self.dynamics.encode(target), 0.25)
        plans = search.plan(self.dynamics, tf.constant(latent), action_mask, targets)
        return plans._asdict() | {"found": plans.probability >= 0.5, "value": plans.expected_return}
