"""The rules of the digit games. A state starts with the digits of the cells, in row-major order."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from rewardsim_tf.envs.rules import Rules, State

DIRECTIONS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
COLORS = ((200, 0, 0), (220, 110, 0), (200, 200, 0), (0, 160, 0), (0, 0, 200), (130, 0, 180))
"""Red, orange, yellow, green, blue and violet."""

_SCRAMBLE_STEPS = 5
_MAX_PUZZLE_SCRAMBLE_STEPS = 400
_SOLVED_PUZZLE = tuple(range(9))
# By direction index and cell, the adjacent cell of the 3x3 board, or the same cell at an edge.
_PUZZLE_NEIGHBORS = [
    [
        3 * min(max(cell // 3 + row_offset, 0), 2) + min(max(cell % 3 + column_offset, 0), 2)
        for cell in range(9)
    ]
    for row_offset, column_offset in DIRECTIONS.values()
]
_CELLS_BY_ACTION = {
    "row 0": (0, 1, 2),
    "row 1": (3, 4, 5),
    "column 0": (0, 3),
    "column 1": (1, 4),
    "column 2": (2, 5),
}


def _apply_operation(operation: Callable[[int], int], state: State) -> State:
    return (operation(state[0]) % 10, *state[1:])


def _make_single_digit_rules(operations: Mapping[str, Callable[[int], int]]) -> Rules:
    moves = {name: partial(_apply_operation, operation) for name, operation in operations.items()}
    return Rules(moves, lambda state: state[0] == 0, lambda rng: (int(rng.integers(10)),))


def _add_color(rules: Rules) -> Rules:
    """Extend the state by a background color, which `+1` cycles and the goal ignores."""

    def add_one(state: State) -> State:
        return rules.moves["+1"](state)[0], (state[1] + 1) % len(COLORS)

    return replace(
        rules,
        moves={**rules.moves, "+1": add_one},
        sample_start=lambda rng: (int(rng.integers(10)), int(rng.integers(len(COLORS)))),
    )


def _make_fibonacci_rules() -> Rules:
    """The state is the visible digit, then the previous digit, which is not observed."""

    def apply_operation(operation: Callable[[int, int], int], state: State) -> State:
        return operation(state[1], state[0]) % 10, state[0]

    operations = {"+": operator.add, "-": operator.sub, "x": operator.mul}
    return Rules(
        {name: partial(apply_operation, operation) for name, operation in operations.items()},
        lambda state: state[0] == 0,
        _sample_two_digits,
        replans=True,
    )


def _make_stochastic_rules() -> Rules:
    """Action `n` adds `n`, or subtracts it on a slip."""
    rules = _make_single_digit_rules({str(n): partial(operator.add, n) for n in range(4)})
    slips = {
        str(n): (probability, partial(_apply_operation, partial(operator.add, -n)))
        for n, probability in {1: 0.5, 2: 0.3, 3: 0.1}.items()
    }
    return replace(rules, slips=slips, replans=True)


def _add_target(rules: Rules) -> Rules:
    """Extend the state by a goal digit, which no cell shows."""
    return replace(
        rules,
        is_goal=lambda state: state[0] == state[1],
        has_target=True,
        sample_start=_sample_two_digits,
    )


def _sample_two_digits(rng: np.random.Generator) -> State:
    return int(rng.integers(10)), int(rng.integers(10))


# The six-digit games have at most 3 ** 6 states, so their transitions are memoized.
@cache
def _increment_cells(cells: tuple[int, ...], amount: int, state: State) -> State:
    return tuple((digit + amount * (cell in cells)) % 3 for cell, digit in enumerate(state))


@cache
def _rotate_cells(cells: tuple[int, ...], amount: int, state: State) -> State:
    digits = list(state)
    for index, cell in enumerate(cells):
        digits[cell] = state[cells[(index - amount) % len(cells)]]
    return tuple(digits)


def _make_six_digit_rules(transform: Callable[..., State], goal: State) -> Rules:
    cell_groups = list(_CELLS_BY_ACTION.values())

    def scramble_goal(rng: np.random.Generator) -> State:
        state = goal
        for action in rng.integers(len(cell_groups), size=_SCRAMBLE_STEPS).tolist():
            state = transform(cell_groups[action], -1, state)
        return state

    moves = {name: partial(transform, cells, 1) for name, cells in _CELLS_BY_ACTION.items()}
    return Rules(moves, goal.__eq__, scramble_goal)


def _move_blank(actions: list[int], state: State) -> State:
    tiles, blank = list(state), state.index(0)
    for action in actions:
        neighbor = _PUZZLE_NEIGHBORS[action][blank]
        tiles[blank], blank = tiles[neighbor], neighbor
    tiles[blank] = 0
    return tuple(tiles)


def _scramble_puzzle(rng: np.random.Generator) -> State:
    """The number of moves is log-uniform, so that a large fraction of starts is near the goal."""
    step_count = int(_MAX_PUZZLE_SCRAMBLE_STEPS ** rng.uniform(0.2, 1))
    return _move_blank(rng.integers(len(DIRECTIONS), size=step_count).tolist(), _SOLVED_PUZZLE)


def _sample_solvable_puzzle(rng: np.random.Generator) -> State:
    """Sample uniformly among the permutations with an even number of inversions."""
    while True:
        permutation = rng.permutation(9)
        tiles = permutation[permutation > 0]
        if np.triu(tiles[:, None] > tiles).sum() % 2 == 0:
            return tuple(permutation.tolist())


_COMPLEX_RULES = _make_single_digit_rules(
    {
        "+0": lambda digit: digit,
        "+1": lambda digit: digit + 1,
        "x2": lambda digit: digit * 2,
        "x3": lambda digit: digit * 3,
    }
)
GAMES = {
    "linear": _make_single_digit_rules(
        {"+1": lambda digit: digit + 1, "-1": lambda digit: digit - 1}
    ),
    "complex": _COMPLEX_RULES,
    "colored": _add_color(_COMPLEX_RULES),
    "fibonacci": _make_fibonacci_rules(),
    "stochastic": _make_stochastic_rules(),
    "multigoal": _add_target(_COMPLEX_RULES),
    "increment": _make_six_digit_rules(_increment_cells, (0, 0, 0, 0, 0, 0)),
    "rotation": _make_six_digit_rules(_rotate_cells, (0, 1, 2, 0, 1, 2)),
    "eight-puzzle": Rules(
        {name: partial(_move_blank, [action]) for action, name in enumerate(DIRECTIONS)},
        _SOLVED_PUZZLE.__eq__,
        _scramble_puzzle,
        sample_test_start=_sample_solvable_puzzle,
        replans=True,
    ),
}
GRID_SHAPES = {"increment": (2, 3), "rotation": (2, 3), "eight-puzzle": (3, 3)}
"""The (rows, columns) of the games that have more than one cell."""
