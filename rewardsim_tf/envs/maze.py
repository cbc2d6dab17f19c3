"""A maze with fixed walls, and a random start and objective."""

from functools import cache, partial

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from rewardsim_tf.envs.digit_rules import DIRECTIONS
from rewardsim_tf.envs.digits import Split
from rewardsim_tf.envs.game import Game
from rewardsim_tf.envs.rules import Rules, State

_SIZES = range(3, 64, 2)
_CELL_PIXELS = 2
_WALL_COLOR = (70, 70, 200)
_AGENT_CHANNEL, _OBJECTIVE_CHANNEL, _MARKER_INTENSITY = 0, 1, 200
_NOISE_LEVELS = 32


class Maze(Game):
    """A state is the row-major cell indices of the agent and of the objective.

    Every cell has independent noise in every frame, so that no frame repeats.

    Args:
        size: the number of cells along a side, walls included. It must be odd.
        split: `train` or `test`. Both have the same distribution.
        render_mode: `rgb_array` or None.
    """

    def __init__(
        self, *, size: int = 15, split: Split = "train", render_mode: str | None = None
    ) -> None:
        if not isinstance(size, int) or size not in _SIZES:
            raise ValueError(f"size must be an odd number from 3 to 63, got {size!r}")
        self.size = size
        super().__init__((size * _CELL_PIXELS, size * _CELL_PIXELS, 3), split, render_mode)

    @property
    def rules(self) -> Rules:
        return _make_rules(self.size)

    def render_state(self, state: State) -> np.ndarray:
        cells = self.np_random.integers(_NOISE_LEVELS, size=(self.size**2, 3), dtype=np.uint8)
        cells += _render_walls(self.size)
        cells[state[0], _AGENT_CHANNEL] += _MARKER_INTENSITY
        cells[state[1], _OBJECTIVE_CHANNEL] += _MARKER_INTENSITY
        grid = cells.reshape(self.size, self.size, 3)
        return grid.repeat(_CELL_PIXELS, 1).repeat(_CELL_PIXELS, 0)


@cache
def _generate_floor_mask(size: int) -> np.ndarray:
    """Return bool `[size, size]`: Kruskal's spanning tree of the cells at even coordinates."""
    row, column = np.indices((size, size))
    is_floor = (row % 2 == 0) & (column % 2 == 0)
    components = DisjointSet(np.flatnonzero(is_floor).tolist())
    # NumPy guarantees the stream of RandomState across versions, so the walls never change.
    for edge in np.random.RandomState(size).permutation(np.flatnonzero((row + column) % 2)):
        offset = size if edge // size % 2 else 1
        is_floor.flat[edge] = components.merge(edge - offset, edge + offset)
    return is_floor


@cache
def _render_walls(size: int) -> np.ndarray:
    return np.outer(~_generate_floor_mask(size), _WALL_COLOR).astype(np.uint8)


@cache
def _make_rules(size: int) -> Rules:
    floor_cells = np.flatnonzero(_generate_floor_mask(size)).tolist()
    floor_positions = {divmod(cell, size) for cell in floor_cells}

    def move_agent(direction: tuple[int, int], state: State) -> State:
        row, column = state[0] // size + direction[0], state[0] % size + direction[1]
        return (row * size + column, state[1]) if (row, column) in floor_positions else state

    def sample_start(rng: np.random.Generator) -> State:
        return tuple(floor_cells[rng.integers(len(floor_cells))] for _ in range(2))

    return Rules(
        {name: partial(move_agent, direction) for name, direction in DIRECTIONS.items()},
        lambda state: state[0] == state[1],
        sample_start,
        replans=True,
    )
