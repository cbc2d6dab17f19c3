"""The replay buffer's ring and its store on disk, against a list of episodes."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.task import LabeledEpisode
from rewardsim_tf.data.episode_store import EpisodeStore
from rewardsim_tf.data.replay_buffer import ReplayBuffer
from rewardsim_tf.settings.simulator import BufferSettings

NUM_ACTIONS = 3
# Observation 16, action 4, reward 4, four flags, the mask, and the episode index 4.
FRAME_BYTES = 16 + 4 + 4 + 4 + NUM_ACTIONS + 4

buffer_settings = st.builds(
    BufferSettings,
    unit=st.sampled_from(["steps", "episodes"]),
    capacity=st.integers(2, 40),
    megabytes=st.integers(4, 120).map(lambda frames: (frames + 0.5) * FRAME_BYTES / 1e6),
)
episode_lengths = st.lists(st.integers(1, 60), min_size=1, max_size=20)


def make_episode(index, length):
    """Return an episode whose observations are its `index` and the frame's. Odd ones have masks."""
    frames = np.stack([np.full(length + 1, index), np.arange(length + 1)], axis=1)
    mask = np.eye(NUM_ACTIONS, dtype=bool)[frames[:, 1] % NUM_ACTIONS] if index % 2 else None
    actions, rewards = np.arange(length, dtype=np.int32), np.arange(length, dtype=np.float32)
    return LabeledEpisode({"observation": frames}, actions, rewards, mask, True, False, True)


def read_columns(buffer):
    return {name: buffer.read_column(name).tolist() for name in buffer.column_names}


@given(buffer_settings, episode_lengths)
def test_ring_holds_ends_of_latest_episodes_within_limits(settings, lengths):
    buffer, max_frames = (
        ReplayBuffer(settings, NUM_ACTIONS),
        settings.megabytes * 1e6 // FRAME_BYTES,
    )
    for count, length in enumerate(lengths, 1):
        buffer.add_episode(make_episode(count - 1, length))
        indices, frames = buffer.read_column("observation/observation").T
        has_next = buffer.read_column("has_next")
        expected_indices = range(count - buffer.num_episodes, count)
        assert indices[~has_next].tolist() == list(expected_indices)
        assert frames[~has_next].tolist() == [lengths[index] for index in expected_indices]
        np.testing.assert_array_equal(np.diff(frames)[has_next[:-1]], 1)
        np.testing.assert_array_equal(buffer.read_column("reward")[has_next], frames[has_next])
        np.testing.assert_array_equal(buffer.read_column("goal"), ~has_next)
        np.testing.assert_array_equal(
            np.diff(buffer.read_column("episode_index")) == 0, has_next[:-1]
        )
        mask_sizes = buffer.read_column("action_mask").sum(axis=1)
        np.testing.assert_array_equal(mask_sizes, np.where(indices % 2, 1, NUM_ACTIONS))
        size = has_next.sum() if settings.unit == "steps" else buffer.num_episodes
        assert size <= settings.capacity
        assert buffer.nbytes <= max_frames * FRAME_BYTES
        # However long the latest episode is, the one before it stays.
        assert buffer.num_episodes >= min(count, 2)


def test_long_episode_leaves_half_of_capacity_to_others():
    buffer = ReplayBuffer(BufferSettings(capacity=100))
    for index, length in enumerate([10] * 10 + [1000]):
        buffer.add_episode(make_episode(index, length))
    indices = buffer.read_column("observation/observation")[:, 0]
    assert np.bincount(indices).tolist() == [0] * 5 + [11] * 5 + [51]


def test_megabytes_count_masks_and_rewards():
    frame_bytes = FRAME_BYTES - NUM_ACTIONS + 1000
    buffer = ReplayBuffer(BufferSettings(megabytes=100.5 * frame_bytes / 1e6), 1000)
    for index in range(30):
        buffer.add_episode(make_episode(2 * index, 9))
    assert (buffer.num_frames, buffer.nbytes) == (100, 100 * frame_bytes)


def test_unallocatable_buffer_is_refused():
    with pytest.raises(RewardSimError, match=r"buffer\.megabytes is 1e\+14"):
        ReplayBuffer(BufferSettings(unit="episodes", megabytes=1e14)).add_episode(
            make_episode(0, 1)
        )


@given(
    buffer_settings,
    st.lists(
        st.tuples(st.integers(1, 30), st.sampled_from(["none", "checkpoint", "kill"])), max_size=10
    ),
)
def test_store_restores_buffer_of_last_checkpoint(settings, events):
    with tempfile.TemporaryDirectory() as name:
        store, buffer = EpisodeStore(Path(name)), ReplayBuffer(settings, NUM_ACTIONS)
        start, end, expected = 0, 0, {}
        for index, (length, event) in enumerate([*events, (1, "kill")]):
            buffer.add_episode(make_episode(index, length))
            if event != "none":
                store.save(buffer)
            if event == "checkpoint":
                start, end, expected = buffer.start, buffer.end, read_columns(buffer)
                store.remove_chunks_outside(start, end)
            if event == "kill":
                store, buffer = EpisodeStore(Path(name)), ReplayBuffer(settings, NUM_ACTIONS, start)
                store.restore(buffer, end)
                assert (buffer.start, buffer.end, read_columns(buffer)) == (start, end, expected)
        assert all(start < int(path.stem.split("-")[1]) <= end for path in Path(name).iterdir())


@pytest.mark.parametrize(
    ("is_deleted", "message"), [(True, "lacks the frame 4"), (False, "4-8.npz")]
)
def test_missing_or_truncated_chunk_is_reported(tmp_path, is_deleted, message):
    store, buffer = EpisodeStore(tmp_path), ReplayBuffer(BufferSettings())
    for index in range(3):
        buffer.add_episode(make_episode(index, 3))
        store.save(buffer)
    chunk = tmp_path / "4-8.npz"
    chunk.unlink() if is_deleted else chunk.write_bytes(chunk.read_bytes()[:200])
    with pytest.raises(RewardSimError, match=message):
        EpisodeStore(tmp_path).restore(ReplayBuffer(BufferSettings()), 12)
    assert (tmp_path / "8-12.npz").exists()
