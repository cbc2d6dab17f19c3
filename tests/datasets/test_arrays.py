import numpy as np
import pytest

from rewardsim_tf.core.errors import RewardSimError

FLAT = {
    "observations": np.array([10.0, 11, 20, 21, 22]),
    "actions": np.array([0, 1, 1, 0, 1]),
    "rewards": np.array([0, 1, 0, 0, 0]),
    "terminals": np.array([0, 1, 0, 0, 0]),
}


def get_frames(episodes):
    return [episode.observations["observation"].tolist() for episode in episodes]


def test_missing_final_observation_keeps_last_step(read_npz):
    first, second = read_npz(FLAT)
    assert (first.rewards.tolist(), first.frames, first.terminated) == ([0, 1], 2, True)
    assert (len(second), second.terminated) == (3, False)


@pytest.mark.parametrize("name", ["next_observations", "obs_next", "new_obs", "nextObs"])
def test_next_observation_mismatch_is_boundary(read_npz, name):
    episodes = read_npz(FLAT | {name: np.array([11.0, 12, 99, 22, 23])})
    assert get_frames(episodes) == [[10, 11, 12], [20, 99], [21, 22, 23]]


def test_leaf_named_next_is_part_of_observation(read_npz):
    leaves = {"obs/piece": np.arange(5), "obs/next_piece": np.arange(5), "observations": None}
    episode, _ = read_npz(FLAT | leaves)
    assert set(episode.observations) == {"observation.piece", "observation.next_piece"}


def test_done_with_timeout_is_truncation(read_npz):
    flags = {"terminals": None, "dones": [0, 1, 0, 1, 1], "timeouts": [0, 0, 0, 1, 0]}
    outcomes = [(len(episode), episode.terminated) for episode in read_npz(FLAT | flags)]
    assert outcomes == [(2, True), (2, False), (1, True)]


def test_rows_after_terminal_are_counted(read_npz):
    (episode,) = read_npz(FLAT | {"episode": np.zeros(5), "terminals": [0, 1, 1, 1, 1]})
    assert (len(episode), episode.frames, episode.steps_after_end) == (2, 3, 3)


def test_interleaved_episode_ids_are_grouped(read_npz):
    episodes = read_npz(FLAT | {"episode": [7, 3, 7, 3, 7], "terminals": [0, 0, 0, 1, 1]})
    assert get_frames(episodes) == [[10, 20, 22], [11, 21]]


def test_mapped_names_text_actions_and_column_major_arrays(read_npz):
    arrays = {"eyes": np.asfortranarray(np.arange(10).reshape(5, 2)), "actions": None}
    arrays["move"] = np.array([b"up", b"go", b"go", b"up ", b"go"])
    _, second = read_npz(FLAT | arrays, {"data.fields": {"action": "Move", "observation": "eyes"}})
    assert second.actions.tolist() == ["go", "up", "go"]
    assert get_frames([second]) == [[[4, 5], [6, 7], [8, 9]]]


def test_nan_in_unused_first_row_is_ignored(read_npz):
    arrays = {"obs": [5, 6, 7, 8, 9], "action": [np.nan, 1, 0, np.nan, 1]}
    arrays |= {"reward": [np.nan, 2, 3, np.nan, 4], "done": [np.nan, 0, 1, np.nan, 1]}
    episodes = read_npz(arrays, {"data.layout": "dreamer-v2"})
    assert get_frames(episodes) == [[5, 6, 7], [8, 9]]
    assert [episode.rewards.tolist() for episode in episodes] == [[2, 3], [4]]
    assert [episode.actions.tolist() for episode in episodes] == [[1, 0], [1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": [1, 2, 3, np.nan, 5]}, 'row 3, field "observations": expected a finite'),
        ({"rewards": [0, np.inf, 0, 0, 0]}, 'row 1, field "rewards".*got "inf"'),
        ({"terminals": [0, 2, 0, 0, 0]}, 'row 1, field "terminals": expected true, false'),
        ({"rewards": np.zeros(4)}, '"rewards".* 5 actions, got 4 rows'),
        ({"observations": np.zeros(9)}, '"observations".* 5 actions, got 9 rows'),
        ({"rewards": np.zeros((5, 2))}, '"rewards": expected one number per row'),
        ({"next_obs": np.zeros((5, 2))}, "next observation has leaves of shapes"),
        ({"observations": np.array([[1], [1, 2], [], [], []], object)}, "pickled"),
        ({"actions": None}, "data.fields.action"),
        ({"is_first": [1, 0, 1, 0, 0]}, "data.layout=dreamer-v2, dreamer-v3"),
        ({"observations": None, "image": np.zeros(5), "state": np.zeros(5)}, "either could be"),
    ],
)
def test_invalid_arrays_name_file_and_cause(read_npz, changes, message):
    with pytest.raises(RewardSimError, match=f"log.npz.*{message}"):
        read_npz(FLAT | changes)


def test_episode_above_size_limit_is_refused(read_npz, monkeypatch):
    monkeypatch.setattr("rewardsim_tf.datasets.rows.MAX_EPISODE_BYTES", 100)
    with pytest.raises(RewardSimError, match=r"row 2: the episode exceeds"):
        read_npz(FLAT)
