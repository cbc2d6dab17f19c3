"""The base class of the games."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np

from rewardsim_tf.envs.digits import Split
from rewardsim_tf.envs.rules import Rules, State


class Game(gymnasium.Env[np.ndarray, Any], ABC):
    """Renders its state as a uint8 image. The goal terminates with reward 1; other steps give 0.

    Args:
        shape: `(H, W, C)` of an observation.
        split: `train` or `test`.
        render_mode: `rgb_array` or None.

    Attributes:
        states: the true states of the current episode, for evaluation.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, shape: tuple[int, int, int], split: Split, render_mode: str | None) -> None:
        self.render_mode = render_mode
        self.split = split
        self.state: State = ()
        self.states: list[State] = []
        self.action_names = tuple(self.rules.moves)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self.action_names))
        self._frame = np.zeros(shape, np.uint8)

    @property
    @abstractmethod
    def rules(self) -> Rules:
        """The game's dynamics."""

    @abstractmethod
    def render_state(self, state: State) -> np.ndarray:
        """Return a newly sampled uint8 image `[H, W, C]` of `state`."""

    def label(self, state: State) -> str:
        """Return the visible part of `state` as text."""
        return " ".join(map(str, state))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. `options` is ignored."""
        super().reset(seed=seed)
        self.state = self.rules.start(self.np_random, test=self.split == "test")
        self.states = [self.state]
        info = self._initialize_episode() | self._get_info()
        self._frame = self.render_state(self.state)
        return self._frame, info

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Take `action`, an index into `action_names`."""
        if not 0 <= action < len(self.action_names):
            raise ValueError(f"action must be in {self.action_space}, got {action!r}")
        rules = self.rules
        self.state = state = rules.sample_next_state(self.state, action, self.np_random)
        self.states.append(state)
        is_goal = rules.is_goal(state)
        self._frame = self.render_state(state)
        return self._frame, float(is_goal), is_goal, False, self._get_info()

    def render(self) -> Any:
        """Return the latest observation as RGB `[H, W, 3]` if `render_mode` is `rgb_array`."""
        rgb_frame = np.broadcast_to(self._frame, (*self._frame.shape[:2], 3))
        return rgb_frame.copy() if self.render_mode == "rgb_array" else None

    def _initialize_episode(self) -> dict[str, Any]:
        """Sample what is constant within an episode, and return the `info` specific to `reset`."""
        return {}

    def _get_info(self) -> dict[str, Any]:
        """Return the `info` of the current state."""
        return {}
