"""Rainbow training: environment steps, interleaved updates, and a validation after each round."""

from collections.abc import Iterator

import numpy as np

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs import atari
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.rainbow import support
from rewardsim_tf.rainbow.actor import Actor, TracedFunction
from rewardsim_tf.rainbow.agent import Agent
from rewardsim_tf.rainbow.builders import build_agent, build_replay_buffer
from rewardsim_tf.rainbow.config import RainbowSettings
from rewardsim_tf.rainbow.policy import EVALUATION_EPSILON
from rewardsim_tf.rainbow.run import RainbowProgress, RainbowRecord, RainbowRun
from rewardsim_tf.rainbow.storage import ReplayStorage
from rewardsim_tf.training.loop import Algorithm, Checkpoint, TrainingLoop, check_finite_loss
from rewardsim_tf.training.metrics import Metrics

_VALIDATION_CAPACITY, _NUM_VALUE_STATES = 1024, 500
_ATARI_REWARD_CLIP = 1.0


def train_run(run: RainbowRun, settings: RainbowSettings) -> None:
    """Train `run` to `settings.steps` or `settings.stop_at`, from its checkpoint if it has one."""
    with (
        TrainingLoop(run, checkpoint_seconds=settings.checkpoint_seconds) as loop,
        atari.open_environment(settings.env) as train_env,
        atari.open_environment(settings.env) as validation_env,
    ):
        trainer = RainbowTrainer(run, settings, train_env, validation_env)
        # Before the lock creates the directory, so that invalid input leaves nothing behind.
        if not run.model_file.exists():
            trainer.set_agent(*build_agent(train_env, settings), RainbowProgress())
        with run.hold_lock():
            run.check_compatible(settings)
            loop.train(trainer)


class RainbowTrainer(Algorithm):
    """Trains the agent of `run`. A new run needs a call of `set_agent` before the loop starts.

    Args:
        run: the run directory.
        settings: the resolved settings.
        train_env, validation_env: two instances, because a round may end in mid-episode.
    """

    model: Agent
    progress: RainbowProgress

    def __init__(
        self,
        run: RainbowRun,
        settings: RainbowSettings,
        train_env: Environment,
        validation_env: Environment,
    ) -> None:
        self._run, self._settings, self.total_steps = run, settings, settings.steps
        self._train_env, self._validation_env = train_env, validation_env
        self._episode_returns: list[float] = []

    def set_agent(self, agent: Agent, record: RainbowRecord, progress: RainbowProgress) -> None:
        """Train `agent`, which `record` describes, from `progress` with an empty replay buffer."""
        settings = self._settings
        self.model, self._record, self.progress = agent, record, progress
        self.replay = build_replay_buffer(agent, record, settings, settings.capacity)
        self._storage = ReplayStorage(self._run.replay_directory, self.replay)
        default_clip = _ATARI_REWARD_CLIP if atari.is_game(settings.env.id) else None
        reward_clip = settings.reward_clip or default_clip
        self._actor = Actor(agent, self._train_env, self.replay, reward_clip)
        capacity = min(_VALIDATION_CAPACITY, settings.capacity)
        validation_replay = build_replay_buffer(agent, record, settings, capacity)
        self._validation_actor = Actor(agent, self._validation_env, validation_replay, reward_clip)
        self._apply_update = TracedFunction(agent.apply_update)
        self._rng = np.random.default_rng([settings.seed, RandomStream.BATCHES, progress.step])
        self._environment_steps = self._iterate_environment_steps()

    def initialize(self) -> None:
        self._run.create(self._settings, self._record)

    def get_state(self) -> Checkpoint:
        return Checkpoint(self.model, self.progress, self._storage.write_state())

    def on_checkpoint_saved(self) -> None:
        self._storage.commit_state()

    def set_state(self, checkpoint: Checkpoint) -> None:
        self.set_agent(checkpoint.model, self._run.record(), checkpoint.progress)
        self._storage.restore_state(checkpoint.members)
        self._run.save_settings(self._settings)

    def is_finished(self) -> bool:
        return super().is_finished() or self.progress.is_finished(self._settings)

    def get_counters(self) -> Metrics:
        return {"episodes": self.progress.episode_count}

    def train_round(self, loop: TrainingLoop) -> Metrics:
        settings, progress = self._settings, self.progress
        round_end, losses = self.get_round_end(settings.round_steps), []
        self._episode_returns.clear()
        while progress.step < round_end and not loop.should_stop():
            next(self._environment_steps)
            progress.step += 1
            is_update_due = progress.step % settings.learn_every == 0
            has_data = progress.step >= settings.learn_from and not self.replay.priorities.is_empty
            if is_update_due and has_data:
                losses.append(self._update_online_network())
            # After the support changes, the online network needs time to refit its Q-values.
            is_refitted = progress.step - progress.support_changed_at >= settings.target_every
            if progress.step % settings.target_every == 0 and is_refitted:
                self.model.target_network.set_weights(self.model.online_network.get_weights())
        samples = {"loss": losses, "return": self._episode_returns}
        return {name: float(np.mean(values)) for name, values in samples.items() if values}

    def validate(self, loop: TrainingLoop) -> Metrics:
        """Act without noise. `value` is the mean of the highest Q-value in the first states."""
        settings, actor = self._settings, self._validation_actor
        rng, total_reward = np.random.default_rng(0), 0.0
        values: list[float] = []

        def select_action() -> int | None:
            action_index, value = actor.select_action()
            if len(values) < _NUM_VALUE_STATES:
                values.append(value)
            return None if rng.random() < EVALUATION_EPSILON else action_index

        for episode_index in range(settings.validation_episodes):
            key = settings.seed, RandomStream.VALIDATION, episode_index
            for reward in actor.iterate_rewards(key, select_action, settings.validation_steps):
                total_reward += reward
                loop.should_stop()  # For signals and checkpoints: there is no time budget.
        mean_return = total_reward / settings.validation_episodes
        # The return of an untrained network must neither select it nor satisfy `stop_at`.
        if self.progress.is_learning:
            self._select_network(mean_return)
        return {"return": mean_return, "value": float(np.mean(values or [0]))}

    def finish(self, loop: TrainingLoop) -> None:
        if not self.progress.is_learning:
            raise RewardSimError(
                f"No update was made in steps={self._settings.steps}, with "
                f"learn_from={self._settings.learn_from}. Raise steps, and rerun the command."
            )

    def _iterate_environment_steps(self) -> Iterator[None]:
        while True:
            self.progress.episode_count += 1
            key = self._settings.seed, RandomStream.TRAIN, self.progress.episode_count
            episode_return = 0.0
            for reward in self._actor.iterate_rewards(key, self._select_training_action):
                episode_return += reward
                yield
            self._episode_returns.append(episode_return)

    def _select_training_action(self) -> int | None:
        if not self.progress.is_learning:
            return None
        return self._actor.select_action(self._sample_noise_seed())[0]

    def _sample_noise_seed(self) -> np.ndarray:
        return self._rng.integers(2**30, size=2)

    def _update_online_network(self) -> float:
        settings, progress = self._settings, self.progress
        if not progress.is_learning:
            self._start_learning()
        elif not settings.support and self._expand_support():
            progress.support_changed_at = progress.step
        exponent = np.interp(progress.step, [0, settings.steps], [settings.importance, 1])
        slots, batch = self.replay.sample_batch(self._rng, settings.batch, float(exponent))
        losses = self._apply_update(batch, self._sample_noise_seed()).numpy()
        check_finite_loss(mean_loss := float(losses.mean()), progress.step)
        self.replay.update_priorities(slots, losses)
        return mean_loss

    def _start_learning(self) -> None:
        settings, online = self._settings, self.model.online_network
        low, high = settings.support or support.PLACEHOLDER_BOUNDS
        online.support.assign(support.make_support((low, high), settings.atoms))
        if not settings.support:
            self._expand_support()
            prior = support.compute_prior_logits(online.support.numpy(), self._get_return_scale())
            online.value.bias.assign(online.value.bias.numpy() + prior)
        self.model.target_network.set_weights(online.get_weights())
        # A format-1 run may hold the return of an untrained network.
        self.progress.is_learning, self.progress.best_return = True, None

    def _expand_support(self) -> bool:
        """Widen the online network's support to cover every target. Return whether it changed."""
        settings, variable = self._settings, self.model.online_network.support
        atoms = variable.numpy()
        is_fitted = self.progress.is_support_fitted
        current = (float(atoms[0]), float(atoms[-1])) if is_fitted else (0.0, 0.0)
        bounds = support.expand_bounds(current, self.replay.return_bounds)
        if bounds == current:
            return False
        variable.assign(support.make_support(bounds, settings.atoms, self._get_return_scale()))
        self.progress.is_support_fitted = True
        return not np.allclose(variable.numpy(), atoms, atol=0)

    def _get_return_scale(self) -> float:
        return support.estimate_return_scale(self.replay.get_rewards(), self._settings.discount)

    def _select_network(self, mean_return: float) -> None:
        progress = self.progress
        is_best = progress.best_return is None or mean_return >= progress.best_return
        if is_best:
            progress.best_return = mean_return
        if is_best or self._settings.keep == "last":
            self.model.selected_network.set_weights(self.model.online_network.get_weights())
