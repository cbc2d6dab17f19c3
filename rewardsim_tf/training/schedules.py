"""The schedules of an update. They are functions of the step, and of the step that ends the run."""

import numpy as np

from rewardsim_tf.data.batch import Schedule
from rewardsim_tf.settings.simulator import Settings

COOLDOWN_FRACTION = 0.3
"""The learning rate falls to zero over this last fraction of a run."""

_LEARNING_RATE_WARMUP_STEPS = 100
# At this temperature the outcomes of a transition stay equal, so the action is learned first.
_INITIAL_OUTCOME_TEMPERATURE, _ANNEALING_STEPS = 0.3, 1000
_REPRESENTATION_WARMUP_STEPS = (700, 1400)


def compute_schedule(settings: Settings, step: int, last_step: int) -> Schedule:
    """Return the scalars of the update at `step`, in a run that ends at `last_step`."""
    cooldown_start = last_step * (1 - COOLDOWN_FRACTION)
    factor = 1.0
    if settings.schedule == "cooldown":
        warmup = (step + 1) / min(_LEARNING_RATE_WARMUP_STEPS, last_step / 10)
        factor = min(warmup, 1.0, (last_step - step) / (last_step - cooldown_start))
    # A short run goes through the same phases, in proportion.
    scaled_step = step * max(_REPRESENTATION_WARMUP_STEPS[1] / cooldown_start, 1)
    final_temperature = settings.loss.outcome_temperature or _INITIAL_OUTCOME_TEMPERATURE
    log_temperatures = np.log([_INITIAL_OUTCOME_TEMPERATURE, final_temperature])
    return Schedule(
        learning_rate=np.float32((settings.lr or 0) * factor),
        outcome_temperature=np.float32(
            np.exp(np.interp(scaled_step, (0, _ANNEALING_STEPS), log_temperatures))
        ),
        warmup=np.float32(np.interp(scaled_step, _REPRESENTATION_WARMUP_STEPS, (0, 1))),
        cooldown=np.float32(step >= cooldown_start),
    )
