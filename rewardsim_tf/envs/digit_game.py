"""A game whose state is rendered as handwritten digits."""

from typing import Any

import numpy as np

from rewardsim_tf.envs.digit_rules import COLORS, GAMES, GRID_SHAPES
from rewardsim_tf.envs.digits import CELL_SIZE, Split, load_digits
from rewardsim_tf.envs.game import Game
from rewardsim_tf.envs.rules import Rules, State

_BACKGROUND_BLOCK_SIZE = 4
_BACKGROUND_LEVELS = 128
# `[color, intensity, 3]`: the interpolation from each background color to white.
_PALETTES = np.array(
    [color + (255 - color) * np.arange(256)[:, None] // 255 for color in np.array(COLORS)], np.uint8
)


class DigitGame(Game):
    """Every cell of every frame is an independently sampled image of its digit.

    Args:
        game: a key of `GAMES`.
        digits: `sample`, `tfds:NAME` or a directory of IDX files.
        split: the image set. `train` and `test` are disjoint.
        background: add block noise behind the digits, constant within an episode.
        distractor: add a column on the right whose top cell shows a uniformly random digit,
            resampled in every frame and independent of the state.
        feature_cells: the number of cells, from the right, whose digits are `info["features"]`.
        feature_modulus: the modulus applied to those digits.
        render_mode: `rgb_array` or None.
    """

    def __init__(
        self,
        game: str,
        *,
        digits: str = "sample",
        split: Split = "train",
        background: bool = False,
        distractor: bool = False,
        feature_cells: int = 0,
        feature_modulus: int = 10,
        render_mode: str | None = None,
    ) -> None:
        for name, flag in (("background", background), ("distractor", distractor)):
            if not isinstance(flag, bool):
                raise ValueError(f"{name} must be true or false, got {flag!r}")
        self.game = game
        row_count, column_count = GRID_SHAPES.get(game, (1, 1))
        self._cell_count = cell_count = row_count * column_count
        if feature_cells not in range(cell_count + 1):
            raise ValueError(f"feature_cells must be 0 to {cell_count}, got {feature_cells!r}")
        if feature_modulus not in range(2, 11):
            raise ValueError(f"feature_modulus must be 2 to 10, got {feature_modulus!r}")
        cells_from_right = sorted(range(cell_count), key=lambda cell: -(cell % column_count))
        self._feature_cells = sorted(cells_from_right[: int(feature_cells)])
        self._feature_modulus = int(feature_modulus)
        positions = [divmod(cell, column_count) for cell in range(cell_count)]
        positions += [(0, column_count)] if distractor else []
        self._cell_slices = [(_get_slice(row), _get_slice(column)) for row, column in positions]
        self._frame_size = (row_count * CELL_SIZE, (column_count + distractor) * CELL_SIZE)
        self._is_colored = game == "colored"
        self._has_background, self._has_distractor = background, distractor
        self._background = np.zeros(self._frame_size, np.uint8)
        # Only the source's name is stored, so that a copy of the game does not copy the images.
        self._digit_source = digits
        load_digits(digits, split)
        super().__init__((*self._frame_size, 3 if self._is_colored else 1), split, render_mode)

    @property
    def rules(self) -> Rules:
        return GAMES[self.game]

    def render_state(self, state: State) -> np.ndarray:
        rng, images_by_digit = self.np_random, load_digits(self._digit_source, self.split)
        digits = state[: self._cell_count]
        if self._has_distractor:
            digits = (*digits, int(rng.random() * 10))
        frame = np.zeros(self._frame_size, np.uint8)
        samples = rng.random(len(digits)).tolist()
        for cell_slice, digit, sample in zip(self._cell_slices, digits, samples, strict=True):
            images = images_by_digit[digit]
            frame[cell_slice] = images[int(sample * len(images))]
        if self._has_background:
            np.maximum(frame, self._background, out=frame)
        if self._is_colored:
            return _PALETTES[state[1]].take(frame, axis=0)
        return frame.reshape(*self._frame_size, 1)

    def label(self, state: State) -> str:
        return "".join(map(str, state[: self._cell_count]))

    def _initialize_episode(self) -> dict[str, Any]:
        if self._has_background:
            block_size = _BACKGROUND_BLOCK_SIZE
            shape = [size // block_size for size in self._frame_size]
            blocks = self.np_random.integers(_BACKGROUND_LEVELS, size=shape, dtype=np.uint8)
            self._background = blocks.repeat(block_size, 1).repeat(block_size, 0)
        if not self.rules.has_target:
            return {}
        return {"target_observation": self.render_state(self.state[self._cell_count :])}

    def _get_info(self) -> dict[str, Any]:
        if not self._feature_cells:
            return {}
        digits = [self.state[cell] % self._feature_modulus for cell in self._feature_cells]
        return {"features": np.array(digits)}


def _get_slice(cell_index: int) -> slice:
    return slice(cell_index * CELL_SIZE, (cell_index + 1) * CELL_SIZE)
