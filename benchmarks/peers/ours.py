"""Train with default settings under the referee's meter, and print JSON.

On a short task the model is evaluated after each round and stops at the target, as a peer does.

Usage: python -m benchmarks.peers.ours TASK SEED
"""

import json
import sys

import rewardsim_tf as rs
from benchmarks.harness import temporary_directory
from benchmarks.peers import referee
from rewardsim_tf.core.imports import import_tensorflow
from rewardsim_tf.settings.loading import list_presets

_CALIBRATION_BATCH_COUNT = 12


class TargetReached(BaseException):
    """Ends training. Its argument is the result."""


def main(task: str, seed: int) -> None:
    import_tensorflow()
    from rewardsim_tf.runs.checkpoint import save_checkpoint
    from rewardsim_tf.training import session
    from rewardsim_tf.training.calibration import calibrate_model
    from rewardsim_tf.training.trainer import SimulatorTrainer
    from rewardsim_tf.training.validation import sample_validation_batches

    class EvaluatedTrainer(SimulatorTrainer):
        def validate(self, loop):
            metrics = super().validate(loop)
            counters = meter.get_counters()
            with meter.pause():
                self.save_calibrated_model()
                make_policy = rs.load(self._run.path).policy
                success = referee.measure_success(task, make_policy, stop_early=True)
            if success >= referee.TARGET_SUCCESS:
                raise TargetReached(counters | {"success": success})
            return metrics

        def save_calibrated_model(self) -> None:
            """Write the checkpoint that `policy()` would load if training ended at this step."""
            model, buffer = self.model, self._buffers.validation
            batches = sample_validation_batches(model, buffer, _CALIBRATION_BATCH_COUNT)
            update = {
                "calibration": calibrate_model(model, batches, self._buffers.train),
                "finished": True,
            }
            save_checkpoint(self._run, model, self.progress.model_copy(update=update), {})

    if task in referee.SHORT_TASKS:
        session.SimulatorTrainer = EvaluatedTrainer
    with temporary_directory() as directory:
        meter, preset = referee.Meter(task), task if task in list_presets() else None
        try:
            simulator = rs.train(preset, env=meter.make_env, seed=seed, out=directory / "run")
            result = meter.get_counters()
            result["success"] = referee.measure_success(task, simulator.policy)
        except TargetReached as reached:
            (result,) = reached.args
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
