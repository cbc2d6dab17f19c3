import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.rainbow.priorities import SumTree
from rewardsim_tf.rainbow.replay import ACTION_MASK, ReplayBuffer
from rewardsim_tf.rainbow.storage import ReplayStorage


def make_frame(index):
    return {"x": np.int64(index)}


def make_replay(capacity=32, history=1, multi_step=3):
    options = {"history": history, "multi_step": multi_step}
    return ReplayBuffer(make_frame(0), capacity, discount=0.5, priority_exponent=0.5, **options)


def add_episode(replay, rewards, terminal_steps=()):
    replay.start_episode(make_frame(replay.frame_count))
    for step, reward in enumerate(rewards):
        next_frame = make_frame(replay.frame_count)
        replay.add_transition(0, reward, next_frame, terminated=step in terminal_steps)


def get_returns(replay):
    transitions = replay.transitions[np.flatnonzero(replay.priorities.values)]
    return transitions[["n_step_return", "discount", "bootstrap_steps"]].tolist()


def get_contents(replay):
    arrays = [*replay.frames.values(), replay.transitions, replay.priorities.values]
    counters = replay.frame_count, replay.pending_count, replay.max_priority, replay.return_bounds
    return counters, [array.tobytes() for array in arrays]


def test_terminated_return_does_not_bootstrap():
    add_episode(replay := make_replay(), [1, 2, 4, 8], terminal_steps=[3])
    assert get_returns(replay) == [(3, 0.125, 3), (6, 0, 3), (8, 0, 2), (8, 0, 1)]
    assert replay.return_bounds == (0, 8)


def test_truncated_return_bootstraps_from_last_frame():
    add_episode(replay := make_replay(), [1, 2, 4, 8])
    assert get_returns(replay) == [(3, 0.125, 3), (6, 0.125, 3)]
    add_episode(replay, [100])
    assert get_returns(replay)[2:] == [(8, 0.25, 2), (8, 0.5, 1)]
    assert replay.return_bounds == (0, 16)


def test_lost_life_ends_returns_but_not_history():
    add_episode(replay := make_replay(history=3), [1, 2, 4, 8], terminal_steps=[1, 3])
    assert get_returns(replay) == [(2, 0, 2), (2, 0, 1), (8, 0, 2), (8, 0, 1)]
    assert replay.get_states(np.array([0, 1, 3]))["x"].tolist() == [[0, 0, 0], [0, 0, 1], [1, 2, 3]]


@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=12))
def test_sampled_transitions_are_valid_after_wraparound(episodes):
    replay, episode_by_frame = make_replay(capacity=13, history=3), {}
    for length, terminated in episodes:
        first = replay.frame_count
        add_episode(replay, range(first, first + length), [length - 1] * terminated)
        episode = first, first + length, terminated
        episode_by_frame |= dict.fromkeys(range(first, replay.frame_count), episode)
    replay.start_episode(make_frame(replay.frame_count))
    _, batch = replay.sample_batch(np.random.default_rng(0), 32, 1.0)
    for row, state in enumerate(batch["state"]["x"]):
        start = state[-1]
        first, last, terminated = episode_by_frame[start]
        end = min(start + 3, last)
        assert state.tolist() == [max(start - offset, first) for offset in (2, 1, 0)]
        expected_next_state = [max(end - offset, first) for offset in (2, 1, 0)]
        assert batch["next_state"]["x"][row].tolist() == expected_next_state
        expected_return = sum(index * 0.5 ** (index - start) for index in range(start, end))
        assert batch["n_step_return"][row] == expected_return
        assert batch["discount"][row] == (0 if terminated and end == last else 0.5 ** (end - start))


def test_sampling_follows_priorities_with_importance_weights():
    add_episode(replay := make_replay(multi_step=1), [0, 0, 0], terminal_steps=[2])
    replay.update_priorities(np.arange(3), np.array([1.0, 9.0, 16.0]))
    slots, batch = replay.sample_batch(np.random.default_rng(0), 8, importance_exponent=0.5)
    assert slots.tolist() == [0, 1, 1, 1, 2, 2, 2, 2]
    np.testing.assert_allclose(batch["weight"][[0, 1, 4]], [1, 3**-0.5, 0.5], rtol=1e-6)
    add_episode(replay, [0], terminal_steps=[0])
    assert replay.priorities.values[4] == 4


@given(st.integers(0, 10_000))
def test_sum_tree_matches_cumulative_sum(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(4, size=500) * (rng.random(500) < 0.3)
    tree, quantiles = SumTree(500), np.append(rng.random(50), [0, 1])
    tree.set_priorities(np.arange(500), values)
    expected = values.cumsum().searchsorted(np.minimum(quantiles, 1 - 1e-9) * values.sum(), "right")
    assert tree.find_slots(quantiles).tolist() == expected.tolist()


def test_storage_restores_last_committed_state(tmp_path):
    storage = ReplayStorage(tmp_path, replay := make_replay(capacity=16))
    for length in (9, 9, 11):
        add_episode(replay, range(length))
        members = storage.write_state()
        storage.commit_state()
    expected = get_contents(replay)
    add_episode(replay, [1, 2])
    storage.write_state()
    ReplayStorage(tmp_path, restored := make_replay(capacity=16)).restore_state(members)
    assert get_contents(restored) == expected
    assert sorted(file.name for file in tmp_path.iterdir()) == ["10-20.npz", "20-32.npz"]
    (tmp_path / "20-32.npz").unlink()
    with pytest.raises(RewardSimError, match=r"replay buffer .* is corrupt.*frame 20 is missing"):
        ReplayStorage(tmp_path, make_replay(capacity=16)).restore_state(members)


def test_atari_slot_takes_under_8000_bytes_and_oversized_capacity_is_refused():
    frame = {"x": np.zeros((84, 84, 1), np.uint8), "embedding": np.zeros(84, np.float32)}
    options = {"history": 4, "multi_step": 3, "discount": 0.9, "priority_exponent": 0.5}
    replay = ReplayBuffer(frame | {ACTION_MASK: np.ones(18, bool)}, 100, **options)
    arrays = [*replay.frames.values(), replay.transitions, replay.priorities.values]
    assert sum(array.nbytes for array in arrays) / 100 < 8000
    with pytest.raises(RewardSimError, match=r"74,.* GB.*Lower the setting `capacity`"):
        ReplayBuffer(frame, 10**10, **options)
