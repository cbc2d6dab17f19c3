"""The state of a simulator's training, besides its weights and its episodes."""

from pydantic import BaseModel

from rewardsim_tf.core.calibration import Calibration


class TrainingState(BaseModel):
    """Everything else that training needs to continue exactly as it would have.

    Attributes:
        last_step: the step at which training ends. A plateau or the time budget lowers it.
        validated_at, collected_at, scored_at: the steps of the latest validation, refresh of the
            replay buffer, and score.
        budgets: the values of the budget settings that `last_step` was computed for.
        limiting_budget: `minutes` or `stop_at`, if that budget lowered `last_step`.
        seconds: the time spent on the run, over all its commands.
        seconds_per_step: the mean time of an update, with collection and validation, or 0.
        scoring_seconds, closing_seconds: the time of the latest score of the policy, and an
            estimate of that of the last validation and the calibration.
        num_episodes: the training episodes so far, which is the index of the next one.
        environment_steps, validation_steps: the steps of training episodes, and of validation ones.
        surplus_steps: how many steps earlier rounds collected beyond `buffer.refresh`.
        num_buffered_episodes: how many of the latest episodes the replay buffer holds.
        buffer_range, validation_range: the positions of the first frame and of the end of the
            replay buffer, and of the validation episodes.
        hard_positions: the positions of the transitions that the model predicts worst.
        baseline_score: the score of the prefill, which a plateau must exceed.
        plateau_score, plateau_loss, improved_at: the last score and the last validation loss that
            counted as an improvement, and the step of the later one.
        best_score: the score of the best weights, which the checkpoint also holds.
        failure: why the model is unusable, if it is.
    """

    format: int = 2
    step: int = 0
    last_step: int
    validated_at: int = 0
    collected_at: int = 0
    scored_at: int = 0
    seconds: float = 0.0
    seconds_per_step: float = 0.0
    scoring_seconds: float = 0.0
    closing_seconds: float = 0.0
    budgets: dict[str, float | None] = {}
    limiting_budget: str | None = None
    num_episodes: int = 0
    environment_steps: int = 0
    validation_steps: int = 0
    surplus_steps: int = 0
    num_buffered_episodes: int = 0
    buffer_range: tuple[int, int] = (0, 0)
    validation_range: tuple[int, int] = (0, 0)
    hard_positions: list[int] = []
    baseline_score: float | None = None
    plateau_score: float | None = None
    plateau_loss: float | None = None
    improved_at: int = 0
    best_score: float | None = None
    calibration: Calibration = Calibration()
    finished: bool = False
    failure: str | None = None
