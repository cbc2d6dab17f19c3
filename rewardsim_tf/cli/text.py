"""Formatting results as lines of text. `options.show` escapes their control characters."""

from collections.abc import Iterator
from typing import Any

Result = dict[str, Any]


def format_summary(report: Result) -> str:
    """Return the main score of the evaluation `report` as one sentence."""
    if (scores := report.get("planning")) and "success" not in scores:
        low, high = scores["return_interval"]
        return (
            f"Mean return {scores['mean_return']:.4g} (95% interval {low:.4g} to {high:.4g}) in "
            f"{scores['episodes']:,} test episodes with {scores['mode']}; "
            f"a random policy gets {scores['random']['mean_return']:.4g}."
        )
    if scores:
        low, high = scores["interval"]
        return (
            f"Success rate {scores['success']:.3f} (95% interval {low:.3f} to {high:.3f}) in "
            f"{scores['episodes']:,} test episodes with {scores['mode']}; "
            f"a random policy gets {scores['random']['success']:.3f}."
        )
    row = report["by_depth"][1]
    return (
        f"On test episodes, the goal log-loss one step ahead is {row['log_loss']:.4f}; "
        f"the base rate's is {row['base_rate_log_loss']:.4f}."
    )


def format_evaluation(report: Result) -> Iterator[str]:
    """Yield the lines of the `report` of `evaluate`."""
    yield format_summary(report)
    scores = report.get("planning", {})
    if scores.get("mean_length"):
        optimum = f" (optimum {scores['optimal_length']:.2f})" if "optimal_length" in scores else ""
        yield (
            f"Successful episodes took {scores['mean_length']:.2f} steps{optimum}. Mean return "
            f"{scores['mean_return']:.3g}; {scores['failures']} episodes ended in failure."
        )
    if "open_loop" in report:
        yield format_summary({"planning": report["open_loop"]})
    if "by_distance" in scores:
        columns = {
            "distance": "d",
            "episodes": "d",
            "success": ".3f",
            "random": ".3f",
            "mean_length": ".2f",
        }
        yield from _format_table(scores["by_distance"], columns)
    columns = {
        "depth": "d",
        "rollouts": "d",
        "goals": "d",
        "log_loss": ".4f",
        "base_rate_log_loss": ".4f",
        "nmi": ".3f",
        "states": "d",
    }
    yield from _format_table(report["by_depth"], columns)
    yield ""
    yield f"Expected calibration error: {report['calibration']['expected_error']:.4f}"
    if "reward" in report:
        yield (
            "Squared error of a step's reward: {error:.4g}; predicting the mean gives "
            "{base_rate_error:.4g}."
        ).format(**report["reward"])


def format_plan(result: Result, has_goal: bool) -> Iterator[str]:
    """Yield the lines of the plan `result`. `has_goal` is false for a plan for return."""
    if not result["found"]:
        objective = "reach the goal" if has_goal else "avoid failure"
        yield f"No plan within the horizon is likely to {objective}. The best is:"
    has_names = result["names"] != [str(action) for action in result["actions"]]
    actions = " ".join(map(str, result["actions"])) or "none"
    yield f"actions: {actions}" + (f" ({', '.join(result['names'])})" if has_names else "")
    yield f"probability: {result['probability']:.3f}"
    if abs(result["value"] - result["probability"]) > 1e-3:
        yield f"return: {result['value']:.3g}"


def inspection(result: Result) -> Iterator[str]:
    """Yield the lines of the `result` of `inspect`."""
    yield f"{result['format']}: {result['episodes']:,} episodes, {result['steps']:,} steps"
    yield "lengths: {min} to {max}, median {median}".format(**result["lengths"])
    for name, leaf in result["observation"].items():
        yield f"{name}: {leaf['dtype']} {tuple(leaf['shape'])}, read as {leaf['kind']}"
    actions = result["actions"]
    if "counts" in actions:
        counts = (f"{name}: {count:,}" for name, count in actions["counts"].items())
        yield f"actions: {', '.join(counts)}"
    elif not actions["discrete"]:
        yield f"actions: not discrete, shape {tuple(actions['shape'])}"
    yield f"goal: {result['goal_rule'] or 'unknown'}"
    yield (
        "episodes: {goals:,} reach the goal, {other_endings:,} terminate otherwise, "
        "{truncated:,} are truncated"
    ).format(**result)
    if result["without_final_observation"]:
        yield f"{result['without_final_observation']:,} episodes have no final observation"
    yield from (f"warning: {warning}" for warning in result["warnings"])


def _format_table(rows: list[Result], formats: dict[str, str]) -> Iterator[str]:
    keys = [key for key in formats if any(key in row for row in rows)]
    lines = [[key.replace("_", " ") for key in keys]]
    for row in rows:
        lines.append(
            ["-" if row.get(key) is None else format(row[key], formats[key]) for key in keys]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    yield ""
    for line in lines:
        yield "  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True))
