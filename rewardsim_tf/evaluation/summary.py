"""Aggregating the results of single episodes into the scores of a report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

_NUM_CALIBRATION_BINS = 10
_MAX_DISTANCE_GROUPS = 8
_CONFIDENCE_THRESHOLD = 0.9


class EpisodeResult(NamedTuple):
    """The result of one test episode.

    Attributes:
        is_failure: whether it terminated without reaching the goal.
        distance: the minimum number of steps from its start to the goal, if that is known.
        predicted_probability: that of its plan, if it executed one open-loop.
    """

    is_success: bool
    is_failure: bool
    length: int
    episode_return: float
    distance: int | None = None
    predicted_probability: float | None = None


def compute_success_rate(successes: Sequence[bool] | np.ndarray) -> dict[str, Any]:
    """Return the mean of `successes` `[n]` as `success`, with its 95% Wilson `interval`."""
    test = stats.binomtest(int(np.sum(successes)), len(successes))
    interval = test.proportion_ci(method="wilson")
    return {
        "success": float(np.mean(successes)),
        "interval": [float(interval.low), float(interval.high)],
    }


def mean_return(returns: np.ndarray) -> dict[str, Any]:
    """Return the mean of `returns` `[n]`, with its 95% interval by Student's t."""
    mean, degrees_of_freedom = float(returns.mean()), max(len(returns) - 1, 1)
    standard_error = returns.std() / np.sqrt(degrees_of_freedom)
    margin = float(stats.t.ppf(0.975, degrees_of_freedom) * standard_error)
    return {"mean_return": mean, "return_interval": [mean - margin, mean + margin]}


def compute_calibration(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Return the expected calibration error, and the equal-width bins that it sums over.

    A bin has its `count`, its mean probability as `stated`, and its mean label as `happened`.

    Args:
        probabilities: `[n]`, the predicted probability of each event.
        labels: `[n]`, whether it occurred.
    """
    bin_indices = (probabilities * _NUM_CALIBRATION_BINS).astype(int)
    bin_indices = np.minimum(bin_indices, _NUM_CALIBRATION_BINS - 1)
    bins = [
        {
            "count": int(mask.sum()),
            "stated": float(probabilities[mask].mean()),
            "happened": float(labels[mask].mean()),
        }
        for mask in (bin_indices == index for index in np.unique(bin_indices))
    ]
    error = sum(row["count"] * abs(row["stated"] - row["happened"]) for row in bins)
    return {"expected_error": error / len(probabilities), "bins": bins}


def summarize_results(
    results: Sequence[EpisodeResult], baseline: Sequence[EpisodeResult], *, has_goal: bool
) -> dict[str, Any]:
    """Return the scores of a report's `planning` section.

    Args:
        results: the episodes of the simulator's plans or policy.
        baseline: the episodes of the random policy.
        has_goal: whether to include success rates.
    """
    successes = _get_column(results, "is_success")
    scores: dict[str, Any] = {
        "episodes": len(results),
        "failures": sum(result.is_failure for result in results),
        **mean_return(_get_column(results, "episode_return")),
        "random": {
            "episodes": len(baseline),
            "mean_return": _compute_mean(_get_column(baseline, "episode_return")),
        },
    }
    if has_goal:
        scores |= compute_success_rate(successes)
        scores["mean_length"] = _compute_mean(_get_column(results, "length")[successes])
        scores["random"] |= compute_success_rate(_get_column(baseline, "is_success"))
    if results[0].predicted_probability is not None:
        probabilities = _get_column(results, "predicted_probability")
        calibration = compute_calibration(probabilities, successes)
        confident = successes[probabilities >= _CONFIDENCE_THRESHOLD]
        scores["stated_probability"] = _compute_mean(probabilities)
        scores["calibration_error"] = calibration["expected_error"]
        scores["sure_plans"] = {"count": len(confident), "success": _compute_mean(confident)}
    if results[0].distance is not None:
        scores |= _summarize_by_distance(results, baseline)
    return scores


def _summarize_by_distance(
    results: Sequence[EpisodeResult], baseline: Sequence[EpisodeResult]
) -> dict[str, Any]:
    """Compare lengths with true distances. A group is labeled with its maximum distance."""
    successes, lengths, distances = (
        _get_column(results, name) for name in ("is_success", "length", "distance")
    )
    width = -(-distances.max() // _MAX_DISTANCE_GROUPS)
    groups, baseline_groups = (
        -(-_get_column(rows, "distance") // width) * width for rows in (results, baseline)
    )
    baseline_successes = _get_column(baseline, "is_success")

    def summarize_group(group: int) -> dict[str, Any]:
        mask = groups == group
        return {
            "distance": int(group),
            "episodes": int(mask.sum()),
            **compute_success_rate(successes[mask]),
            "random": _compute_mean(baseline_successes[baseline_groups == group]),
            "mean_length": _compute_mean(lengths[successes & mask]),
            "optimal_length": _compute_mean(distances[successes & mask]),
        }

    ratios = (lengths / distances)[successes]
    return {
        "optimal_length": _compute_mean(distances[successes]),
        "median_length_ratio": float(np.median(ratios)) if len(ratios) else None,
        "within_two_of_optimal": _compute_mean(successes & (lengths - distances <= 2)),
        "by_distance": [summarize_group(group) for group in np.unique(groups)],
    }


def _get_column(results: Sequence[EpisodeResult], name: str) -> np.ndarray:
    return np.array([getattr(result, name) for result in results])


def _compute_mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
