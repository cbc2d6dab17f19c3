"""A worker other than the chief: it collects into its own buffer, and joins every update."""

import json
from collections.abc import Callable

import keras
import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.settings.base import MAX_SEED
from rewardsim_tf.training.cluster import Cluster
from rewardsim_tf.training.experience import Experience, add_episodes, make_replay_buffer
from rewardsim_tf.training.messages import CONTINUE, STOP_PREFIX, RoundRequest, decode_request
from rewardsim_tf.training.mirror import Mirror, list_variables
from rewardsim_tf.training.sources import EpisodeSource, make_timeout_check
from rewardsim_tf.training.updater import iterate_update_groups


class Worker:
    """Serves the requests of the chief of `cluster`. It stores nothing.

    Args:
        open_source: returns this worker's source, given its seed and the run's fingerprint.
    """

    def __init__(self, cluster: Cluster, open_source: Callable[[int, str], EpisodeSource]) -> None:
        self._cluster, self._open_source = cluster, open_source
        self._state = TrainingState(last_step=0)

    def serve_requests(self) -> None:
        """Return when training has finished, and raise a RewardSimError if the chief fails."""
        reply = b""
        while not (message := self._cluster.exchange_messages(reply)[0]).startswith(STOP_PREFIX):
            if message != CONTINUE:
                reply = self._handle_request(*decode_request(message))
            elif reply:
                # The chief has received the reply.
                reply = b""
            else:
                next(self._update_groups)
        if reason := message.removeprefix(STOP_PREFIX):
            raise RewardSimError(f"The chief has stopped. {reason.decode()}")

    def _handle_request(self, request: RoundRequest, values: list[np.ndarray]) -> bytes:
        """Carry out `request` with the variable `values`, and return the reply, if it has one."""
        if request.phase == "setup":
            return b"%d" % self._set_up(request)
        for variable, value in zip(list_variables(self._model), values, strict=True):
            variable.assign(value)
        if request.phase == "collect":
            self._state.environment_steps = request.state.environment_steps
            self._state.calibration = request.state.calibration
            should_stop = make_timeout_check(request.timeout)
            return b"%d" % self._experience.refresh_buffer(self._state, should_stop)
        self._mirror.copy_from_model()
        steps = range(request.state.step, request.stop_step)
        dataset = self._experience.make_dataset(
            steps, request.state.last_step, self._state.hard_positions
        )
        self._update_groups = iterate_update_groups(self._mirror.apply_update, dataset, steps)
        next(self._update_groups)
        return b""

    def _set_up(self, request: RoundRequest) -> int:
        """Build the model, fill the buffer, and return the step count of the prefill."""
        cluster, config = self._cluster, json.loads(request.model_json)
        self._model = model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        self._mirror = Mirror(cluster, model)
        # With the step in the seed, a resumed run gets new episodes.
        rng = np.random.default_rng([model.settings.seed, cluster.index, request.state.step])
        source = self._open_source(seed := int(rng.integers(MAX_SEED)), request.fingerprint)
        if model.settings.data.path and not source.has_fingerprint(
            request.fingerprint, model.task.spec
        ):
            raise RewardSimError(
                f"data.path of worker {cluster.index} holds other episodes than the chief's. Give "
                "every worker the same dataset."
            )
        buffer = make_replay_buffer(model, model.settings.buffer)
        prefill = source.load_prefill(model.task.spec, request.timeout, model.task)
        self._experience = Experience(model, source, buffer, seed, cluster.num_local_replicas)
        return add_episodes(buffer, prefill.episodes, self._state)
