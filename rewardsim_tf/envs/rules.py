"""A game's dynamics, and the true distances to its goal, which only evaluation may use."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

State = tuple[int, ...]
Transition = Callable[[State], State]
StartSampler = Callable[[np.random.Generator], State]


@dataclass(frozen=True)
class Rules:
    """The dynamics of a game, independent of its rendering.

    Attributes:
        moves: by action name, in index order, the transition function.
        is_goal: whether a state is a goal.
        sample_start: samples a candidate start state, which may be a goal.
        sample_test_start: replaces `sample_start` in evaluation, if training has easier starts.
        replans: whether evaluation is closed-loop, because one open-loop plan is insufficient.
        slips: by action name, the probability of an alternative transition, and its function.
        has_target: whether the state ends with the goal, which is rendered separately.
    """

    moves: Mapping[str, Transition]
    is_goal: Callable[[State], bool]
    sample_start: StartSampler
    sample_test_start: StartSampler | None = None
    replans: bool = False
    slips: Mapping[str, tuple[float, Transition]] = field(default_factory=dict)
    has_target: bool = False
    _distances: dict[State, int] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _transitions(self) -> list[Transition]:
        return list(self.moves.values())

    @cached_property
    def _slips_by_index(self) -> list[tuple[float, Transition] | None]:
        return [self.slips.get(name) for name in self.moves]

    def move(self, state: State, action: int) -> State:
        """Return the successor of `state` under `action`, without a slip."""
        return self._transitions[action](state)

    def outcomes(self, state: State, action: int) -> list[tuple[float, State]]:
        """Return every successor of `state` under `action`, as (probability, state)."""
        if (slip := self._slips_by_index[action]) is None:
            return [(1.0, self.move(state, action))]
        probability, transition = slip
        return [(1 - probability, self.move(state, action)), (probability, transition(state))]

    def sample_next_state(self, state: State, action: int, rng: np.random.Generator) -> State:
        """Sample a successor of `state`. `rng` is advanced only if `action` can slip."""
        slip = self._slips_by_index[action]
        if slip is not None and rng.random() >= 1 - slip[0]:
            return slip[1](state)
        return self._transitions[action](state)

    def start(self, rng: np.random.Generator, *, test: bool = False) -> State:
        """Sample a start state that is not a goal, from the evaluation distribution if `test`."""
        sample_state = (test and self.sample_test_start) or self.sample_start
        while self.is_goal(state := sample_state(rng)):
            pass
        return state

    def distance(self, state: State) -> int:
        """Return the minimum number of steps from `state` to a goal, without slips."""
        if state not in self._distances:
            self._compute_distances(state)
        return self._distances[state]

    def _compute_distances(self, root: State) -> None:
        """Enumerate the states reachable from `root`, then search breadth-first from the goals."""
        predecessors: defaultdict[State, list[State]] = defaultdict(list, {root: []})
        states = [root]
        for state in states:
            for transition in self._transitions:
                if (successor := transition(state)) not in predecessors:
                    states.append(successor)
                predecessors[successor].append(state)
        queue = [state for state in states if self.is_goal(state)]
        distances = dict.fromkeys(queue, 0)
        for state in queue:
            for predecessor in predecessors[state]:
                if predecessor not in distances:
                    distances[predecessor] = distances[state] + 1
                    queue.append(predecessor)
        self._distances.update(distances)
