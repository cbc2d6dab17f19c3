import pytest

from rewardsim_tf.autoconfig.task_inference import merge_specs
from rewardsim_tf.core.spec import Actions, Leaf, Spec


def make_spec(logged_codes):
    leaf = Leaf(
        name="observation", shape=(), dtype="int64", kind="codes", logged_codes=logged_codes
    )
    return Spec(leaves=(leaf,), actions=Actions(names=("left", "right")))


@pytest.mark.parametrize(
    ("codes", "model_codes", "expected_codes"),
    [((1, 2), (0, 2), (0, 1, 2)), ((), (0, 2), ()), ((1, 2), (), ())],
)
def test_fine_tuning_accepts_the_categories_of_both_sources(codes, model_codes, expected_codes):
    merged = merge_specs(make_spec(codes), make_spec(model_codes))
    assert merged.leaves[0].logged_codes == expected_codes
