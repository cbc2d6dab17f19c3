"""The thesis's measurements of one model (its sections 3.4.4 and 4.3.3)."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.decomposition import PCA

from rewardsim_tf.core.spec import Record
from rewardsim_tf.evaluation.prediction import LatentSample, compute_cluster_nmi
from rewardsim_tf.models.simulator import LatentSimulator

Curve = dict[int, float]
"""A score at each simulated depth."""

_PLOTTED_DEPTHS = (0, 1, 2, 3)
_MAX_START_STATES = 10


class Scores(Record):
    """One run's results, stored so that a repeated sweep need not measure them again.

    Attributes:
        won: the success rate of one open-loop plan.
        nmi_by_start: `nmi` among the rollouts from each start state, if there are at most 10.
        points: at the first depths, `[n, 2]`, the first two principal components of the latents.
        states, starts: for each of those points, its true state and its rollout's start state.
    """

    format: int = 1
    updates: int
    won: float
    nmi: Curve
    goal_loss: Curve
    feature_loss: Curve
    nmi_by_start: dict[str, Curve]
    points: dict[int, list[list[float]]]
    states: dict[int, list[str]]
    starts: dict[int, list[str]]

    @classmethod
    def from_evaluation(
        cls,
        updates: int,
        success_rate: float,
        by_depth: Sequence[dict[str, Any]],
        samples: Sequence[LatentSample],
        feature_loss: Curve,
    ) -> Self:
        """Return the scores of a run. `by_depth` and `samples` come from `score_predictions`."""
        plotted = [sample for sample in samples if sample.depth in _PLOTTED_DEPTHS]
        pca = PCA(2).fit(plotted[0].latents)
        start_states = sorted(set(samples[0].labels))
        if len(start_states) > _MAX_START_STATES:
            start_states = []
        return cls(
            updates=updates,
            won=success_rate,
            nmi={row["depth"]: row["nmi"] for row in by_depth if "nmi" in row},
            goal_loss={row["depth"]: row["log_loss"] for row in by_depth},
            feature_loss=feature_loss,
            nmi_by_start={state: _compute_nmi_curve(samples, state) for state in start_states},
            points={
                sample.depth: pca.transform(sample.latents).round(3).tolist() for sample in plotted
            },
            states={sample.depth: sample.labels for sample in plotted},
            starts={sample.depth: _get_start_states(sample).tolist() for sample in plotted},
        )


def compute_feature_curve(model: LatentSimulator, samples: Sequence[LatentSample]) -> Curve:
    """Return the cross-entropy of the first feature of `model` on the latents of `samples`.

    The curve is empty unless that feature has classes and is not relative. Missing values are
    left out.
    """
    if not model.features or not (feature := model.features[0]).classes or feature.relative:
        return {}
    curve = {}
    for sample in samples:
        labels = np.concatenate(
            [
                rollout.episode.features[feature.name][rollout.start + sample.depth]
                for rollout in sample.rollouts
            ]
        )
        logits = model.auxiliary["feature_0"](sample.latents).numpy().reshape(len(labels), -1)
        if len(rows := np.flatnonzero(~np.isnan(labels))):
            log_likelihoods = log_softmax(logits, axis=1)[rows, labels[rows].astype(int)]
            curve[sample.depth] = -float(log_likelihoods.mean())
    return curve


def _get_start_states(sample: LatentSample) -> np.ndarray:
    return np.array([rollout.get_label(0) for rollout in sample.rollouts])


def _compute_nmi_curve(samples: Sequence[LatentSample], start_state: str) -> Curve:
    curve = {}
    for sample in samples:
        mask = _get_start_states(sample) == start_state
        labels = np.array(sample.labels)[mask].tolist()
        if len(set(labels)) > 1:
            curve[sample.depth] = compute_cluster_nmi(sample.latents[mask], labels, seed=0)
    return curve
