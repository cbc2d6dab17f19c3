"""What one pass over validation episodes measures about a trained model, for the planners."""

from rewardsim_tf.core.spec import Record

SHORT_HORIZON, RETURN_HORIZON, LONG_HORIZON = 5, 10, 100
_MAX_MERGE_RADIUS = 0.02


class Calibration(Record):
    """The defaults describe a model that has not been measured yet.

    Attributes:
        mean_step_distance: the mean cosine distance between the latents of consecutive frames.
        prediction_error: the median cosine distance between a frame that differs from the last
            and its nearest predicted outcome.
        is_stochastic: whether the outcomes of a transition are different states.
        is_migrated: whether the model is of format 1, and has not been trained since. It has no
            Q-value for each action, and planning keeps its outcomes apart even if they are equal.
        uses_memory: whether the memory improves predictions. If not, planning leaves it at zero.
        step_reliability: the probability that a rollout stays accurate for one more step.
        max_rewards: the greatest reward in the replay buffer of a step that does not reach the
            goal, and of one that does. Predictions are clipped to these, because a search would
            find the steps whose reward the model overestimates.
        horizon: the maximum plan length.
    """

    mean_step_distance: float = 1.0
    prediction_error: float = 1.0
    is_stochastic: bool = True
    is_migrated: bool = False
    uses_memory: bool = True
    step_reliability: float = 1.0
    max_rewards: tuple[float, float] | None = None
    horizon: int = SHORT_HORIZON

    @property
    def match_radius(self) -> float:
        """The maximum cosine distance between two latents of one state."""
        return self.mean_step_distance / 4

    @property
    def merge_radius(self) -> float:
        """The cosine distance within which a search takes two simulated latents for one state.

        It is as small as the model's errors allow, since some steps are far shorter than the mean.
        """
        return min(_MAX_MERGE_RADIUS, self.mean_step_distance / 10, 5 * self.prediction_error)
