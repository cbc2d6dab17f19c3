"""The figures that `evaluate` writes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

from rewardsim_tf.evaluation.prediction import LatentSample

_MODEL_COLOR, _BASELINE_COLOR = "tab:blue", "0.6"
_MAX_LEGEND_ENTRIES = 10
MAX_FILMSTRIP_FRAMES = 12


def plot_planning(scores: dict[str, Any]) -> Figure:
    """Plot the success rates of a report's `planning` section, by true distance if it has any."""
    by_distance = scores.get("by_distance")
    figure, axes = _create_panels(2 if by_distance else 1)
    rows = by_distance or [scores | {"distance": 0, "random": scores["random"]["success"]}]
    distances, success, intervals, baseline = _get_columns(
        rows, "distance", "success", "interval", "random"
    )
    group_width = min(np.diff(distances), default=1)
    width, errors = 0.4 * group_width, np.abs(intervals.T - success)
    axes[0].bar(
        distances - width / 2, success, width, yerr=errors, color=_MODEL_COLOR, label="planning"
    )
    axes[0].bar(distances + width / 2, baseline, width, color=_BASELINE_COLOR, label="random")
    axes[0].set(ylabel="success rate, with 95% interval", ylim=(0, 1.2))
    axes[0].set(xticks=[], yticks=np.linspace(0, 1, 6))
    axes[0].legend(ncols=2, loc="upper center", frameon=False)
    if by_distance:
        axes[0].set_xticks(distances, [f"{row['distance']}\nn={row['episodes']}" for row in rows])
        lengths, optimal_lengths = _get_columns(rows, "mean_length", "optimal_length")
        axes[1].plot(distances, optimal_lengths, "--", color=_BASELINE_COLOR, label="optimum")
        axes[1].plot(distances, lengths, "o", color=_MODEL_COLOR, label="successful episodes")
        axes[1].set(ylabel="mean steps", xticks=distances)
        axes[1].legend(frameon=False)
        for panel in axes:
            panel.set_xlabel("true distance to the goal" + (", up to" if group_width > 1 else ""))
    return figure


def plot_predictions(scores: dict[str, Any]) -> Figure:
    """Plot the log-loss by depth, the calibration and any NMI of `score_predictions`."""
    nmi_rows = [row for row in scores["by_depth"] if "nmi" in row]
    figure, axes = _create_panels(3 if nmi_rows else 2)
    depths, losses, base_rate_losses = _get_columns(
        scores["by_depth"], "depth", "log_loss", "base_rate_log_loss"
    )
    axes[0].plot(depths, losses, "o-", color=_MODEL_COLOR, label="model")
    axes[0].plot(depths, base_rate_losses, "o-", color=_BASELINE_COLOR, label="base rate")
    axes[0].set(xlabel="simulated depth", ylabel="goal log-loss", ylim=(0, None))
    axes[0].xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5]))
    axes[0].legend(frameon=False)
    probabilities, frequencies, counts = _get_columns(
        scores["calibration"]["bins"], "stated", "happened", "count"
    )
    axes[1].plot([0, 1], [0, 1], "--", color=_BASELINE_COLOR)
    axes[1].scatter(probabilities, frequencies, s=10 + 25 * np.log10(counts), color=_MODEL_COLOR)
    axes[1].set(xlabel="predicted probability (larger dot: more steps)", ylabel="goal frequency")
    if nmi_rows:
        axes[2].plot(*_get_columns(nmi_rows, "depth", "nmi"), "o-", color=_MODEL_COLOR)
        axes[2].set(xlabel="simulated depth", ylabel="NMI with the true state", ylim=(0, 1.05))
        axes[2].set_xticks(axes[0].get_xticks()[1:-1])
    return figure


def plot_latents(samples: Sequence[LatentSample]) -> Figure:
    """Plot the first, the middle and the last of `samples` on two common principal components."""
    samples = [samples[index] for index in sorted({0, len(samples) // 2, len(samples) - 1})]
    figure, axes = _create_panels(len(samples))
    pca = PCA(2).fit(samples[0].latents)
    labels = sorted({label for sample in samples for label in sample.labels})
    has_legend = len(labels) <= _MAX_LEGEND_ENTRIES
    if has_legend:
        colors = colormaps["tab10"](range(len(labels)))
    else:
        colors = colormaps["turbo"](np.linspace(0, 1, len(labels)))
    for panel, sample in zip(axes, samples, strict=True):
        points, point_labels = pca.transform(sample.latents), np.array(sample.labels)
        for label, color in zip(labels, colors, strict=True):
            panel.scatter(*points[point_labels == label].T, s=8, color=color, label=label)
        panel.set(title=f"depth {sample.depth}", xticks=[], yticks=[])
        panel.sharex(axes[0])
        panel.sharey(axes[0])
    if has_legend:
        handles = axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside right center", frameon=False)
    figure.supxlabel("first two principal components of the latents, by label", size="medium")
    return figure


def plot_filmstrip(
    images: np.ndarray, action_names: Sequence[str], probabilities: np.ndarray
) -> Figure:
    """Plot the frames of one episode, with the predictions from its first frame alone.

    Args:
        images: uint8 `[T + 1, H, W, 3]`.
        action_names: `[T]`.
        probabilities: `[T + 1]`, the predicted probability of the goal at each frame.
    """
    aspect_ratio = images.shape[1] / images.shape[2]
    figure = Figure((1.8 * max(len(images), 2), 1.8 * aspect_ratio + 0.7), layout="constrained")
    for index, panel in enumerate(figure.subplots(1, len(images), squeeze=False)[0]):
        panel.imshow(images[index], interpolation="nearest")
        panel.set(xticks=[], yticks=[], xlabel=f"predicted goal {probabilities[index]:.2f}")
        # Names are the user's text, so a dollar sign must not start a formula.
        panel.set_title(action_names[index - 1] if index else "start", parse_math=False)
    return figure


def _create_panels(count: int) -> tuple[Figure, Any]:
    figure = Figure((4.2 * count, 3.4), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def _get_columns(rows: Sequence[dict[str, Any]], *keys: str) -> list[np.ndarray]:
    """Return a float array for each of `keys`, with NaN for None."""
    return [np.array([row[key] for row in rows], float) for key in keys]
