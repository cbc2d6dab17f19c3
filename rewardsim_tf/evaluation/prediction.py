"""How well simulated latents predict the goal and the reward, and cluster by true state."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, normalized_mutual_info_score

from rewardsim_tf.core.images import to_images
from rewardsim_tf.core.spec import Spec
from rewardsim_tf.evaluation.projector import Points
from rewardsim_tf.evaluation.rollouts import DEPTHS, SAMPLE_SIZE, Rollout
from rewardsim_tf.evaluation.summary import compute_calibration
from rewardsim_tf.runtime.simulator import Simulator

_BATCH_SIZE = 256
_NUM_KMEANS_STARTS = 10
_MIN_PROBABILITY = 1e-7


@dataclass(frozen=True)
class LatentSample:
    """The simulated `latents` `[n, D]` of the n `rollouts` that are still running at `depth`."""

    depth: int
    latents: np.ndarray
    rollouts: list[Rollout]

    @property
    def labels(self) -> list[str]:
        """The label of each latent."""
        return [rollout.get_label(self.depth) for rollout in self.rollouts]

    def make_projector_points(self, spec: Spec) -> Points:
        """Return the latents, with the observed frames of the first image leaf of `spec`."""
        steps_left = [len(rollout) - self.depth for rollout in self.rollouts]
        metadata: dict[str, Sequence[object]] = {"label": self.labels, "steps left": steps_left}
        images = None
        if leaf := next((leaf for leaf in spec.leaves if leaf.kind == "image"), None):
            frames = [rollout.get_frame(leaf.name, self.depth) for rollout in self.rollouts]
            images = to_images(np.stack(frames), leaf)
        return Points(f"depth {self.depth:02}", self.latents, metadata, images)


def score_predictions(
    simulator: Simulator, rollouts: Sequence[Rollout], seed: int
) -> tuple[dict[str, Any], list[LatentSample]]:
    """Simulate the logged actions of `rollouts`, and compare with what followed them.

    Args:
        rollouts: in random order. At least one must have a step.
        seed: seeds k-means.

    Returns:
        The report's `by_depth`, `calibration` and, for the objective `return`, `reward`; and the
        latents at each depth at which two or more rollouts are running.
    """
    latents, goal_probabilities = _simulate_rollouts(simulator, rollouts)
    by_depth, samples, step_probabilities, step_labels = [], [], [], []
    for column, depth in enumerate(DEPTHS):
        # Terminations are absorbing: a step is scored only if the episode lasted until it.
        indices = [index for index, rollout in enumerate(rollouts) if len(rollout) >= depth]
        if not indices:
            break
        labels = np.array([rollouts[index].is_goal(depth) for index in indices])
        probabilities = goal_probabilities[indices, column].astype(np.float64)
        probabilities = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        row = {
            "depth": depth,
            "rollouts": len(indices),
            "goals": int(labels.sum()),
            "log_loss": _compute_log_loss(labels, probabilities),
            "base_rate_log_loss": _compute_log_loss(labels, np.full(len(labels), labels.mean())),
        }
        if depth:
            step_probabilities.append(probabilities)
            step_labels.append(labels)
        running = [index for index in indices if rollouts[index].is_running(depth)][:SAMPLE_SIZE]
        if len(running) > 1:
            running_rollouts = [rollouts[index] for index in running]
            samples.append(LatentSample(depth, latents[running, column], running_rollouts))
            row |= _score_clusters(samples[-1], seed)
        by_depth.append(row)
    calibration = compute_calibration(*map(np.concatenate, (step_probabilities, step_labels)))
    scores = {"by_depth": by_depth, "calibration": calibration}
    if simulator.description.objective == "return":
        # A sample, because the signature `outcomes` also runs an expectimax for each row.
        first_latents = latents[:SAMPLE_SIZE, 0]
        scores["reward"] = _score_rewards(simulator, rollouts[:SAMPLE_SIZE], first_latents)
    return scores, samples


def compute_cluster_nmi(latents: np.ndarray, labels: Sequence[str], seed: int) -> float:
    """Return the normalized mutual information between k-means clusters and `labels`.

    Args:
        latents: `[n, D]`.
        labels: `[n]`. k is the number of distinct ones.
        seed: seeds k-means.
    """
    with warnings.catch_warnings():
        # Collapsed latents have fewer distinct points than clusters, and should just score low.
        warnings.simplefilter("ignore", ConvergenceWarning)
        kmeans = KMeans(len(set(labels)), n_init=_NUM_KMEANS_STARTS, random_state=seed)
        return float(normalized_mutual_info_score(labels, kmeans.fit_predict(latents)))


def _score_clusters(sample: LatentSample, seed: int) -> dict[str, Any]:
    labels = sample.labels
    num_states = len(set(labels))
    # With two rollouts or fewer for each state, any clustering would score well.
    if not sample.rollouts[0].state_labels or len(labels) <= 2 * num_states:
        return {}
    nmi = compute_cluster_nmi(sample.latents, labels, seed)
    return {"nmi": nmi, "nmi_rollouts": len(labels), "states": num_states}


def _score_rewards(
    simulator: Simulator, rollouts: Sequence[Rollout], latents: np.ndarray
) -> dict[str, float]:
    """Return the mean squared error of the first step's reward, and that of the mean reward."""
    indices = [rollout.episode.actions[rollout.start] for rollout in rollouts]
    actions = np.array(simulator.description.spec.actions.values, np.int32)[indices]
    rewards = np.array([rollout.episode.rewards[rollout.start] for rollout in rollouts], np.float64)
    outcomes = simulator.call("outcomes", {"latent": latents, "action": actions})
    predictions = (outcomes["weight"] * outcomes["reward"]).sum(axis=1)
    return {
        "error": float(np.square(predictions - rewards).mean()),
        "base_rate_error": float(rewards.var()),
    }


def _compute_log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float(log_loss(labels, probabilities, labels=[False, True]))


def _simulate_rollouts(
    simulator: Simulator, rollouts: Sequence[Rollout]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the latents `[n, depths, D]` and the goal probabilities `[n, depths]`."""
    spec, step_indices = simulator.description.spec, np.array(DEPTHS[1:]) - 1
    action_values, latents, probabilities = np.array(spec.actions.values, np.int32), [], []
    for batch in itertools.batched(rollouts, _BATCH_SIZE, strict=False):
        observation = {
            leaf.name: np.stack([rollout.get_frame(leaf.name, 0) for rollout in batch])
            for leaf in spec.leaves
        }
        actions = np.zeros((len(batch), DEPTHS[-1]), np.int32)
        for row, rollout in zip(actions, batch, strict=True):
            logged_actions = rollout.episode.actions[rollout.start :][: DEPTHS[-1]]
            row[: len(logged_actions)] = logged_actions
        encoded = simulator.call("encode", observation)
        steps = simulator.call("rollout", observation | {"actions": action_values[actions]})
        latents.append(np.hstack([encoded["latent"][:, None], steps["latents"][:, step_indices]]))
        initial = simulator.call("goal", encoded)["probability"]
        probabilities.append(np.column_stack([initial, steps["probabilities"][:, step_indices]]))
    return np.concatenate(latents), np.concatenate(probabilities)
