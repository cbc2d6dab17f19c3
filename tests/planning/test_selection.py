"""Which actions a search may take, and which nodes it keeps."""

import numpy as np
import pytest
import tensorflow as tf

from rewardsim_tf.core.objective import Objective
from rewardsim_tf.planning.nodes import Nodes, Paths
from rewardsim_tf.planning.protocol import StateEstimate
from rewardsim_tf.planning.selection import is_promising


def make_mask(values):
    return None if values is None else tf.constant(np.array([values], bool))


@pytest.mark.parametrize(
    ("learned", "support", "requested", "expected"),
    [
        pytest.param([1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 0, 0], id="unspecified"),
        pytest.param([1, 0, 0], None, [0, 1, 1], [0, 1, 1], id="overrides the learned mask"),
        pytest.param([1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 1, 0], id="within the support"),
        pytest.param([1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 0, 1], id="none has support"),
        pytest.param([0, 0, 0], None, [1, 1, 1], [1, 1, 1], id="empty learned mask"),
    ],
)
def test_requested_mask_is_combined_with_model_masks(learned, support, requested, expected):
    estimate = StateEstimate(None, None, None, None, make_mask(learned), make_mask(support))
    assert estimate.combine_masks(make_mask(requested)).numpy().tolist() == [expected]


def make_paths(**fields):
    tensors = {name: tf.constant([values]) for name, values in fields.items()}
    return Paths(**dict.fromkeys(Paths._fields) | tensors)


@pytest.mark.parametrize(
    ("success", "survival", "is_valid", "expected_count"),
    [
        pytest.param(1.0, 0.0, True, 2, id="threshold -6.4"),
        pytest.param(0.9, 0.1, True, 4, id="threshold -17.4"),
        pytest.param(0.4, 0.0, True, 5, id="unlikely plan"),
        pytest.param(1.0, 0.0, False, 5, id="padding"),
    ],
)
def test_nodes_far_below_best_plan_are_not_promising(success, survival, is_valid, expected_count):
    best_paths = make_paths(
        discounted_return=[-4.0], success=[success], survival=[survival], valid_mask=[is_valid]
    )
    level = Nodes(make_paths(value_estimate=[-3.0, -6.3, -6.5, -17.3, -17.5]), None, None, None)
    mask = is_promising(Objective(failure_cost=100), level, best_paths).numpy()[0]
    assert np.flatnonzero(mask).tolist() == list(range(expected_count))
