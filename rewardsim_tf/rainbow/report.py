"""Evaluation of an agent through its signatures on test episodes, and its learning curve."""

import json
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rewardsim_tf.core.files import write_text
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs import atari
from rewardsim_tf.envs.environment import ActionSelector, Environment
from rewardsim_tf.evaluation.summary import mean_return
from rewardsim_tf.rainbow.policy import EVALUATION_EPSILON, Rainbow
from rewardsim_tf.rainbow.run import RainbowRun


def evaluate_run(
    run: RainbowRun, agent: Rainbow, episodes: int, seed: int, max_steps: int | None
) -> dict[str, Any]:
    """Write and return the report of `run`, loaded as `agent`. See `rainbow.evaluate`."""
    with atari.open_environment(run.settings().env, split="test") as env:

        def compute_return(episode_index: int, policy: ActionSelector | None) -> float:
            time_steps = env.iterate_time_steps(
                seed, RandomStream.TEST, episode_index, policy, max_steps=max_steps
            )
            return sum(time_step.reward for time_step in time_steps)

        returns = [
            compute_return(index, _make_epsilon_greedy_policy(agent, env, seed, index))
            for index in range(episodes)
        ]
        random_returns = [compute_return(index, None) for index in range(episodes)]
    lines = run.metrics_file.read_text().splitlines() if run.metrics_file.exists() else []
    report = {
        "episodes": episodes,
        **mean_return(np.array(returns)),
        "random": mean_return(np.array(random_returns)),
        "curve": [[row["step"], row["held_out/return"]] for row in map(json.loads, lines)],
    }
    write_text(run.evaluation / "report.json", json.dumps(report, indent=2))
    _plot_learning_curve(report).savefig(run.evaluation / "returns.png", dpi=110)
    return report


def _make_epsilon_greedy_policy(
    agent: Rainbow, env: Environment, seed: int, episode_index: int
) -> ActionSelector:
    policy, rng = agent.policy(), np.random.default_rng([seed, RandomStream.PLAY, episode_index])

    def select_action(observation: Any, action_mask: np.ndarray | None) -> int | None:
        if action_mask is not None and not action_mask.any():
            return None
        # Called at every step, because it records the observation.
        action = policy(observation, action_mask)
        return env.sample_action(rng, action_mask) if rng.random() < EVALUATION_EPSILON else action

    return select_action


def _plot_learning_curve(report: dict[str, Any]) -> Figure:
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.reshape(report["curve"], (-1, 2)).T, "o-", label="validation")
    axes.axhspan(*report["return_interval"], alpha=0.15, label="test, 95% interval")
    axes.axhline(
        report["random"]["mean_return"], color="0.6", linestyle="--", label="random policy"
    )
    axes.set(xlabel="environment steps", ylabel="mean return", xlim=(0, None))
    axes.legend(frameon=False)
    return figure
