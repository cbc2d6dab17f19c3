import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.data.pipeline import BatchPipeline
from rewardsim_tf.data.replay_buffer import ReplayBuffer
from rewardsim_tf.data.window_sampler import WindowSampler
from rewardsim_tf.settings.loading import load_settings
from tests.builders import SCHEDULE, make_episode

BATCH = {"batch": {"windows": 16, "frames": 8, "unroll": 3, "goal_fraction": 0.25}}


def make_sampler(episodes, overrides=None, objective=None, **options):
    settings = load_settings(None, BATCH, overrides or {})
    buffer = ReplayBuffer(settings.buffer)
    for episode in episodes:
        buffer.add_episode(episode)
    return WindowSampler(buffer, settings, objective or Objective(), **options)


def sample_batches(sampler, count):
    rng = np.random.default_rng(0)
    return [sampler.sample_batch(rng, SCHEDULE) for _ in range(count)]


@given(
    st.lists(
        st.tuples(
            st.integers(1, 15), st.sampled_from(["goal", "failure", "truncation"]), st.booleans()
        ),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from(["packed", "separate"]),
    st.integers(2, 10),
    st.booleans(),
)
def test_every_unmasked_step_is_logged_transition(shapes, sampling, length, oversample_goals):
    episodes = [
        make_episode(index, num_steps, end, has_final_observation=has_final_observation)
        for index, (num_steps, end, has_final_observation) in enumerate(shapes)
    ]
    # At this capacity, longer lists evict episodes and wrap around the ring.
    overrides = {"buffer.capacity": 30, "loss.boost": 1}
    overrides["batch"] = {"sampling": sampling, "frames": length, "unroll": length - 1}
    (batch,) = sample_batches(
        make_sampler(episodes, overrides, oversample_goals=oversample_goals), 1
    )
    frames = batch.observation["observation"].astype(int)
    assert batch.has_next.any()
    assert not batch.has_next[:, -1].any()
    for window, offset in np.argwhere(batch.has_next):
        source, target = (window, offset), (window, offset + 1)
        episode_index, step = frames[source]
        episode = episodes[episode_index]
        is_last = step + 1 == len(episode)
        assert frames[target].tolist() == [episode_index, step + 1]
        assert batch.episode_index[source] == batch.episode_index[target]
        assert (batch.action[source], batch.reward[source]) == (episode.actions[step], -step)
        assert batch.goal[target] == (is_last and episode.is_success)
        assert batch.failure[target] == (is_last and episode.is_failure)
        assert batch.is_observed[target] == (not is_last or episode.has_final_observation)
    if batch.extras["boost"][0]:
        episode_index, step = batch.extras["boost.observation"][0].astype(int)
        episode = episodes[episode_index]
        assert (episode.is_success, episode.has_final_observation, step) == (
            True,
            True,
            len(episode),
        )


@pytest.mark.parametrize("sampling", ["packed", "separate"])
def test_transitions_are_sampled_uniformly(sampling):
    episodes = [make_episode(0, 1), make_episode(1, 3), make_episode(2, 12, "truncation")]
    batches = sample_batches(make_sampler(episodes, {"batch.sampling": sampling}), 1000)
    # A separate window is uniform in its first transition.
    columns = slice(None if sampling == "packed" else 1)
    sources = [
        b.observation["observation"][:, columns][b.has_next[:, columns] > 0] for b in batches
    ]
    _, counts = np.unique(np.concatenate(sources), axis=0, return_counts=True)
    np.testing.assert_allclose(counts / counts.sum(), np.full(16, 1 / 16), rtol=0.12)


def test_logit_adjustment_undoes_goal_oversampling():
    episodes = [make_episode(0, 500), make_episode(1, 1500, "truncation")]
    batches = sample_batches(make_sampler(episodes, oversample_goals=True), 300)
    assert batches[0].is_uniform[:, 0].tolist() == [0] * 4 + [1] * 12
    assert all(batch.goal[:4, -1].all() for batch in batches)
    goal_rate = np.mean([batch.goal[:, 1:] for batch in batches])
    assert goal_rate / np.exp(batches[0].goal_logit_adjustment) == pytest.approx(1 / 2002, rel=0.02)


@pytest.mark.parametrize(
    ("episode", "overrides", "oversample_goals"),
    [
        (make_episode(0, 5), {}, True),
        (make_episode(0, 500, "failure"), {}, True),
        (make_episode(0, 500), {"batch.goal_fraction": 0}, True),
        (make_episode(0, 500), {}, False),
    ],
    ids=["frequent goals", "no goals", "zero fraction", "validation"],
)
def test_goals_are_not_oversampled(episode, overrides, oversample_goals):
    sampler = make_sampler([episode], overrides, oversample_goals=oversample_goals)
    (batch,) = sample_batches(sampler, 1)
    assert (batch.is_uniform.all(), batch.goal_logit_adjustment) == (True, 0)


def test_value_bounds_count_terminal_reward_once():
    objective = Objective(kind="return", reward_scale=2, failure_cost=0, discount=0.9)
    episode = make_episode(0, 3, rewards=np.float32([-4, 2, 50]))
    (batch,) = sample_batches(make_sampler([episode], objective=objective), 1)
    np.testing.assert_allclose(batch.value_bounds, [-20, 10 + 25])


def test_pipeline_batch_depends_only_on_its_index():
    sampler = make_sampler([make_episode(0, 50), make_episode(1, 70)])
    pipeline = BatchPipeline(lambda n: sampler.sample_batch(np.random.default_rng(n), SCHEDULE))
    head, tail = (
        [
            batch.observation["observation"].numpy().tolist()
            for batch in pipeline.make_dataset(indices)
        ]
        for indices in (range(30), range(27, 30))
    )
    assert head[27:] == tail
    assert head[0] != head[1]
