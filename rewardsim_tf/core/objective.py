"""The objective that the Q heads, the planners and collection all maximize."""

from typing import Any, Literal

from rewardsim_tf.core.spec import Record

type Tensor = Any


class Objective(Record):
    """A scaled reward for each transition, in units that make an ordinary step's about 1.

    Attributes:
        kind: `goal` gives every step a reward of -1, so that a value is minus the discounted
            number of steps to the goal. `return` uses the environment's rewards.
        has_goal: whether a plan must end at a goal.
        reward_scale: the environment reward that counts as 1.
        failure_cost: the cost of a termination that is not the goal, besides its reward.
    """

    kind: Literal["goal", "return"] = "goal"
    has_goal: bool = True
    reward_scale: float = 1.0
    failure_cost: float = 100.0
    discount: float = 0.99

    @property
    def effective_horizon(self) -> float:
        """The discounted sum of a reward of 1 at every step."""
        return 1 / (1 - self.discount)

    def scale_reward(self, reward: Tensor, failure: Tensor) -> Tensor:
        """Return the scaled reward, from environment rewards and failure probabilities."""
        step_reward = reward / self.reward_scale if self.kind == "return" else -1.0
        return step_reward - self.failure_cost * failure

    def compute_q_value(
        self, reward: Tensor, goal: Tensor, failure: Tensor, next_value: Tensor
    ) -> Tensor:
        """Return the one-step Bellman backup. All arguments have one shape."""
        continuation = self.discount * (1 - goal - failure)
        return self.scale_reward(reward, failure) + continuation * next_value

    def compute_value_bounds(
        self, min_reward: float, max_step_reward: float, max_terminal_reward: float
    ) -> tuple[float, float]:
        """Return the minimum and the maximum value that rewards within these extremes allow."""
        horizon, min_reward = self.effective_horizon, min(min_reward, 0)
        low = min(horizon * self.scale_reward(min_reward, 0), self.scale_reward(min_reward, 1))
        high = (horizon * max(max_step_reward, 0) + max(max_terminal_reward, 0)) / self.reward_scale
        return low, high if self.kind == "return" else 0.0
