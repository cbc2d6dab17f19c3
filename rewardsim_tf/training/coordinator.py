"""The chief's side of distributed training: it sends every request, and alone writes the run."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

import keras

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.data.replay_buffer import ReplayBuffer
from rewardsim_tf.models.simulator import LatentSimulator
from rewardsim_tf.runs.training_state import TrainingState
from rewardsim_tf.training.cluster import Cluster
from rewardsim_tf.training.experience import Experience
from rewardsim_tf.training.messages import CONTINUE, STOP_PREFIX, RoundRequest, encode_request
from rewardsim_tf.training.metrics import Metrics
from rewardsim_tf.training.mirror import Mirror
from rewardsim_tf.training.sources import EpisodeSource, StopCheck
from rewardsim_tf.training.updater import Updater, WorkerSetup, iterate_update_groups


class Coordinator(Updater):
    """Updates the model on all replicas of `cluster`.

    It is a context, at whose exit the other workers stop and receive any error.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._are_workers_listening, self._is_model_stale = True, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # Workers that are inside an update would not receive it. They notice this process exit.
        if self._are_workers_listening:
            reason = "" if error is None else str(error) or type(error).__name__
            with suppress(RewardSimError):
                self._cluster.exchange_messages(STOP_PREFIX + reason.encode(errors="replace"))

    def attach_model(
        self,
        model: LatentSimulator,
        source: EpisodeSource,
        buffer: ReplayBuffer,
        state: TrainingState,
        setup: WorkerSetup,
    ) -> None:
        cluster, self._model = self._cluster, model
        seed = model.settings.seed
        self._experience = Experience(model, source, buffer, seed, cluster.num_local_replicas)
        model_json = json.dumps(keras.saving.serialize_keras_object(model))
        request = RoundRequest(phase="setup", state=state, model_json=model_json, **setup._asdict())
        self._are_workers_listening = False
        self._send_request(request)
        self._mirror = Mirror(cluster, model)
        self._are_workers_listening = True
        self._receive_step_counts(state)

    def refresh_buffer(self, state: TrainingState, should_stop: StopCheck, timeout: float) -> int:
        self._send_request(RoundRequest(phase="collect", state=state, timeout=timeout))
        num_steps = self._experience.refresh_buffer(state, should_stop)
        self._receive_step_counts(state)
        return num_steps

    def iterate_updates(self, state: TrainingState, steps: range) -> Iterator[tuple[int, Metrics]]:
        self.synchronize_model()
        self._mirror.copy_from_model()
        dataset = self._experience.make_dataset(steps, state.last_step, state.hard_positions)
        self._are_workers_listening = False
        self._send_request(RoundRequest(phase="update", state=state, stop_step=steps.stop))
        for step, losses in iterate_update_groups(self._mirror.apply_update, dataset, steps):
            self._are_workers_listening = self._is_model_stale = True
            yield step, losses
            if step < steps.stop:
                self._are_workers_listening = False
                self._cluster.exchange_messages(CONTINUE)

    def synchronize_model(self) -> None:
        if self._is_model_stale:
            self._mirror.copy_to_model()
            self._is_model_stale = False

    def _send_request(self, request: RoundRequest) -> None:
        if self._cluster.size > 1:
            self._cluster.exchange_messages(encode_request(request, self._model))

    def _receive_step_counts(self, state: TrainingState) -> None:
        state.environment_steps += sum(map(int, self._cluster.exchange_messages(CONTINUE)[1:]))
