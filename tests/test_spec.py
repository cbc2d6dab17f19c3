import numpy as np
import pytest

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.spaces import infer_leaves
from rewardsim_tf.core.spec import Actions, Leaf, Spec, flatten_observation
from rewardsim_tf.settings.simulator import LeafSettings
from tests.helpers import make_raw_episode

IMAGE = Leaf(name="observation", shape=(2, 3, 1), dtype="uint8", kind="image")


def test_leaves_are_named_by_path():
    leaves = flatten_observation({"a": (1, {"b": 2}), "c": 3})
    assert leaves == {"observation.a.0": 1, "observation.a.1.b": 2, "observation.c": 3}


def test_missing_channel_axis_and_integral_floats_are_accepted():
    batch = IMAGE.validate_and_cast(np.full((1, 2, 3), 255.0))
    assert (batch.shape, batch.dtype, batch.max()) == ((1, 2, 3, 1), np.uint8, 255)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros((1, 3, 2, 1)), r"shape \(2, 3, 1\), got \(3, 2, 1\)"),
        (np.full((1, 2, 3, 1), 0.5), "must be uint8"),
        (np.full((1, 2, 3, 1), 256), "must be uint8"),
        (np.full((1, 2, 3, 1), np.nan), "NaN"),
        (np.full((1, 2, 3, 1), "a"), "numbers"),
        ([[[1], [1, 2]]], "numbers"),
    ],
)
def test_lossy_cast_is_refused(values, message):
    with pytest.raises(RewardSimError, match=message):
        IMAGE.validate_and_cast(values)


def infer_leaf(shape, low=0, key="observation", **override):
    frames = np.random.default_rng(0).uniform(low, 1, (2, *shape))
    episodes = [make_raw_episode([1], observations={"observation": frames})]
    return infer_leaves(episodes, None, {key: LeafSettings(**override)})[0]


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((8, 17), {}, ("vector", False)),
        ((32, 50), {"low": -5}, ("vector", False)),
        ((32, 50), {}, ("image", False)),
        ((16, 16), {"low": -5}, ("image", False)),
        ((8, 17), {"kind": "image"}, ("image", False)),
        ((8, 10, 16), {}, ("image", True)),
        ((8, 10, 16), {"channels": "last"}, ("image", False)),
        ((16, 16), {"kind": "vector"}, ("vector", False)),
    ],
)
def test_float_leaf_kind_and_channel_order(shape, options, expected):
    leaf = infer_leaf(shape, **options)
    assert (leaf.kind, leaf.channels_first) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "image"}, "2 to 4 axes"),
        ({"channels": "first"}, "3 axes"),
        ({"key": "x"}, "no leaf"),
    ],
)
def test_invalid_leaf_override_is_refused(options, message):
    with pytest.raises(RewardSimError, match=message):
        infer_leaf((4,), **options)


def test_action_indices():
    sparse = Actions(names=("0", "500", "2000"), codes=(0, 500, 2000))
    assert sparse.get_indices(np.array([2000, 1, 0, 500, 9999])).tolist() == [2, -1, 0, 1, -1]
    named = Actions(names=("Up", "down"), start=5)
    assert named.get_indices(np.array(["DOWN", "up", "left"])).tolist() == [1, 0, -1]
    assert named.get_indices(np.array([6, 0])).tolist() == [1, -1]


def test_unseen_code_is_refused_unless_allowed():
    leaf = Leaf(name="observation", shape=(), dtype="int64", kind="codes", logged_codes=(0, 2))
    spec = Spec(leaves=(leaf,), actions=Actions(names=("a",)))
    assert spec.add_batch_dimension(1, allow_unseen=True)["observation"].tolist() == [1]
    with pytest.raises(RewardSimError, match=r"value 1, .*leaves.observation.kind=vector"):
        spec.add_batch_dimension(1)
