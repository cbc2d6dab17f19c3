"""Finding the transitions that a model predicts worst."""

import numpy as np
import pytest

from rewardsim_tf.data.replay_buffer import ReplayBuffer
from rewardsim_tf.training.hard_transitions import HardTransitionMiner
from tests.builders import make_episode, make_model


@pytest.fixture(scope="module")
def model():
    return make_model()


def find_positions(model, episodes, previous=(), start=0):
    buffer = ReplayBuffer(model.settings.buffer, start=start)
    for episode in episodes:
        buffer.add_episode(episode)
    rng = np.random.default_rng(0)
    return HardTransitionMiner(model).find_hard_positions(buffer, list(previous), start, rng)


def test_result_has_each_observed_transition_of_buffer_once(model):
    episodes = [make_episode(0, 2, has_final_observation=False), make_episode(1, 2)]
    # Position 7 has been evicted.
    assert sorted(find_positions(model, episodes, previous=[7, 13], start=10)) == [10, 13, 14]


def test_error_is_relative_to_predicting_no_change(model):
    frames = np.float32([[0, 0], [1, 3], [0, 1], [0, 1], [1, 2], [0, 0]])
    episode = make_episode(0, 5, observations={"observation": frames})
    latents = model.encode(episode.observations).numpy()
    predicted = model.predict_outcomes(latents[:-1], episode.actions).state[:, 0]
    errors, distances = (np.square(x - latents[1:]).mean(axis=1) for x in (predicted, latents[:-1]))
    expected = np.argsort(-errors / (distances + 0.05 * distances.mean()))
    assert expected.tolist() != np.argsort(-errors).tolist()
    assert find_positions(model, [episode]) == expected.tolist()


def test_buffer_without_observed_transition_has_no_hard_positions(model):
    assert find_positions(model, [make_episode(0, 1, has_final_observation=False)]) == []
