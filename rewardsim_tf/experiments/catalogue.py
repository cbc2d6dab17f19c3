"""Reading the experiments in configs/experiments, without TensorFlow."""

from importlib import resources
from typing import Any, Literal

from rewardsim_tf.core.errors import RewardSimError, suggest_choice
from rewardsim_tf.core.spec import Record
from rewardsim_tf.settings.loading import parse_yaml

THESIS_STEPS = 5000
"""The default number of updates of a run with the thesis recipe. The thesis used 5,000,000."""

_DIRECTORY = resources.files("rewardsim_tf.configs") / "experiments"


class Experiment(Record):
    """One file of configs/experiments.

    Attributes:
        figures: the numbers of the thesis's figures that it reproduces.
        plot: the `scores` by depth and in planning, the `latents`, or the episode `lengths` of the
            random policy.
        from_state: also cluster the rollouts that start in this state, separately.
        runs: by label, a `preset` and the settings that override it.
    """

    title: str
    figures: list[str]
    plot: Literal["scores", "latents", "lengths"] = "scores"
    from_state: str | None = None
    runs: dict[str, dict[str, Any]]


def list_names() -> list[str]:
    """Return the names of all experiments, sorted."""
    return sorted(entry.name.removesuffix(".yaml") for entry in _DIRECTORY.iterdir())


def find_experiments(query: str | None) -> dict[str, Experiment]:
    """Return, by name, the experiment whose name or figure number is `query`, or all for None."""
    experiments = {name: _load_experiment(name) for name in list_names()}
    if query is None:
        return experiments
    matches = {
        name: experiment
        for name, experiment in experiments.items()
        if query.lower() in (name, *experiment.figures)
    }
    if not matches:
        suggestion = suggest_choice(query, experiments)
        raise RewardSimError(f"There is no experiment {query!r}. {suggestion}")
    return matches


def _load_experiment(name: str) -> Experiment:
    return Experiment.model_validate(parse_yaml((_DIRECTORY / f"{name}.yaml").read_bytes(), name))
