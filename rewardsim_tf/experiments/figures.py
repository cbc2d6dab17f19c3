"""The figures that `reproduce` writes."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from rewardsim_tf.experiments.scores import Scores

# The two start digits of the thesis's Fig. 3-5.
_TRACKED_DIGITS = ("3", "4")


def plot_scores(runs: Mapping[str, Scores], start_state: str | None) -> Figure:
    """Plot each score by simulated depth, and the success rates. A run has one color throughout.

    Args:
        runs: the scores by run label.
        start_state: if set, also plot the NMI of the rollouts from this state.
    """
    all_scores = list(runs.values())
    curves_by_title = {
        "NMI with the true state": [scores.nmi for scores in all_scores],
        f"NMI, starting from {start_state}": [
            scores.nmi_by_start.get(start_state or "", {}) for scores in all_scores
        ],
        "goal log-loss": [scores.goal_loss for scores in all_scores],
        "feature log-loss": [scores.feature_loss for scores in all_scores],
    }
    curves_by_title = {title: curves for title, curves in curves_by_title.items() if any(curves)}
    figure = Figure((3.6 * len(curves_by_title) + 4.6, 3.8), layout="constrained")
    *panels, bar_panel = figure.subplots(1, len(curves_by_title) + 1)
    colors = colormaps["tab10" if len(runs) <= 10 else "tab20"](range(len(runs)))
    for panel, (title, curves) in zip(panels, curves_by_title.items(), strict=True):
        for curve, color in zip(curves, colors, strict=True):
            panel.plot(list(curve), list(curve.values()), "o-", color=color, markersize=3)
        panel.set(xlabel="simulated depth", ylabel=title, ylim=(0, None), xticks=range(0, 21, 5))
    bar_panel.barh(list(runs), [scores.won for scores in all_scores], color=colors)
    bar_panel.set(xlabel="success rate of one open-loop plan", xlim=(0, 1))
    bar_panel.invert_yaxis()
    return figure


def plot_latents(runs: Mapping[str, Scores]) -> Figure:
    """Plot two rows for each of `runs`: all latents by true digit, and those from two starts."""
    depths = list(next(iter(runs.values())).points)
    figure = Figure((2.6 * len(depths) + 1, 4.6 * len(runs)), layout="constrained")
    grid = figure.subplots(2 * len(runs), len(depths), squeeze=False, sharex="row", sharey="row")
    colors = colormaps["tab10"]
    for (label, scores), top_row, bottom_row in zip(
        runs.items(), grid[::2], grid[1::2], strict=True
    ):
        for depth, top, bottom in zip(depths, top_row, bottom_row, strict=True):
            points, starts = np.array(scores.points[depth]), np.array(scores.starts[depth])
            is_tracked = np.isin(starts, _TRACKED_DIGITS)
            top.scatter(*points.T, s=5, color=colors(np.array(scores.states[depth], int)))
            bottom.scatter(*points[is_tracked].T, s=5, color=colors(starts[is_tracked].astype(int)))
            top.set(title=f"depth {depth}", xticks=[], yticks=[])
            bottom.set(xticks=[], yticks=[])
        top_row[0].set_ylabel(f"{label}\nby true digit")
        bottom_row[0].set_ylabel(f"{label}\nby first digit, {' or '.join(_TRACKED_DIGITS)}")
    handles = [grid[0, 0].scatter([], [], color=colors(digit)) for digit in range(10)]
    figure.legend(handles, list(map(str, range(10))), loc="outside right center", frameon=False)
    return figure


def plot_lengths(lengths_by_label: Mapping[str, np.ndarray]) -> Figure:
    """Plot a histogram of the episode lengths `[n]` of each label."""
    figure = Figure((3.4 * len(lengths_by_label), 3.2), layout="constrained")
    panels = figure.subplots(1, len(lengths_by_label), squeeze=False)[0]
    for panel, (label, lengths) in zip(panels, lengths_by_label.items(), strict=True):
        panel.hist(lengths, bins=np.arange(0, max(lengths) + 6, 5) + 0.5)
        panel.set(title=label, xlabel="steps", ylabel="episodes")
    return figure
