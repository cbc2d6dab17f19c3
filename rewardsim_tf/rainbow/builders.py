"""Construction of an agent and its replay buffer for an environment."""

import keras
import numpy as np
import tensorflow as tf

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.core.spaces import infer_leaves
from rewardsim_tf.core.spec import Arrays, Spec
from rewardsim_tf.envs import atari
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.models.adam import FusedAdam
from rewardsim_tf.rainbow.agent import Agent
from rewardsim_tf.rainbow.config import ATARI_HISTORY, RainbowSettings
from rewardsim_tf.rainbow.network import EMBEDDING, QNetwork, build_torso
from rewardsim_tf.rainbow.preprocessor import build_preprocessor
from rewardsim_tf.rainbow.replay import ACTION_MASK, ReplayBuffer
from rewardsim_tf.rainbow.run import RainbowRecord

_NUM_SAMPLE_FRAMES, _SAMPLE_BATCH_SIZE = 500, 100
_MAX_GRADIENT_NORM = 10.0


def build_agent(env: Environment, settings: RainbowSettings) -> tuple[Agent, RainbowRecord]:
    """Return a compiled agent for `env`, with inputs scaled from random episodes, and its spec."""
    preprocessor = build_preprocessor(env, settings)
    keras.utils.set_random_seed(settings.seed)
    episodes = _collect_sample_episodes(env, settings.seed)
    leaves = infer_leaves(episodes, env.spaces)
    leaf_names = [leaf.name for leaf in leaves]
    feature_names = [*leaf_names, EMBEDDING] if settings.embedding else leaf_names
    observations = [
        np.concatenate([episode.observations[name] for episode in episodes]) for name in leaf_names
    ]
    sample = _preprocess_sample(preprocessor, observations, feature_names)
    preprocessed_leaves = [
        leaf.model_copy(update={"shape": sample[0][leaf.name].shape[1:]}) for leaf in leaves
    ]
    history = settings.history or (ATARI_HISTORY if atari.is_game(settings.env.id) else 1)
    sizes = env.actions.size, settings.atoms, settings.hidden, settings.noise
    online, target, selected = (
        QNetwork(build_torso(preprocessed_leaves, history, settings, sample), *sizes)
        for _ in range(3)
    )
    for network in (target, selected):
        network.set_weights(online.get_weights())
    agent = Agent(preprocessor, online, target, selected, feature_names)
    agent.compile(
        FusedAdam(settings.lr, epsilon=settings.epsilon, global_clipnorm=_MAX_GRADIENT_NORM)
    )
    agent.optimizer.build(online.trainable_weights)
    return agent, RainbowRecord(spec=Spec(leaves=leaves, actions=env.actions), history=history)


def build_replay_buffer(
    agent: Agent, record: RainbowRecord, settings: RainbowSettings, capacity: int
) -> ReplayBuffer:
    """Return an empty buffer of `capacity` slots for the preprocessed frames of `agent`."""
    outputs = zip(agent.feature_names, agent.preprocessor.outputs, strict=True)
    example_frame = {name: np.zeros(tensor.shape[1:], tensor.dtype) for name, tensor in outputs}
    return ReplayBuffer(
        example_frame | {ACTION_MASK: np.ones(record.spec.actions.size, bool)},
        capacity,
        history=record.history,
        multi_step=settings.multi_step,
        discount=settings.discount,
        priority_exponent=settings.priority,
    )


def _collect_sample_episodes(env: Environment, seed: int) -> list[Episode]:
    episodes: list[Episode] = []
    remaining = _NUM_SAMPLE_FRAMES
    while remaining > 0:
        episode = env.collect_episode(seed, RandomStream.PLAY, len(episodes), max_steps=remaining)
        episodes.append(episode)
        remaining -= episode.frames
    if not any(map(len, episodes)):
        raise RewardSimError(
            f"The action mask of {env.name} is all false after reset. Expected a true entry."
        )
    return episodes


def _preprocess_sample(
    preprocessor: keras.Model, observations: list[np.ndarray], feature_names: list[str]
) -> list[Arrays]:
    """Return batches of preprocessed frames for `observations`, `[N, ...]` per leaf."""
    stack_size, batches = preprocessor.inputs[0].shape[1], []
    for start in range(0, len(observations[0]), _SAMPLE_BATCH_SIZE):
        # The sample only determines input scaling, so a stack can repeat one observation.
        stacks = [
            leaf[start : start + _SAMPLE_BATCH_SIZE, None].repeat(stack_size, axis=1)
            for leaf in observations
        ]
        outputs = map(np.array, tf.nest.flatten(preprocessor(stacks)))
        batches.append(dict(zip(feature_names, outputs, strict=True)))
    return batches
