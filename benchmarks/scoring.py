"""The measures of `benchmarks.sweep`. Each returns a row whose `value` is compared with a floor."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

import rewardsim_tf as rs
from benchmarks.harness import Row
from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.goal_rule import GoalRule
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.evaluation.play import PolicyEvaluator
from rewardsim_tf.runs.simulator_run import Run

_IMAGES_PER_DIGIT = 100
_MAX_EXTRA_STEPS = 2
_MAX_CALIBRATION_EPISODES = 200
_VALUE_ITERATIONS = 100


@dataclass(frozen=True)
class Trial:
    """A trained simulator, with the test split of its environment.

    Attributes:
        seed: selects the test episodes.
        episode_count: the number of test episodes.
        floor: the value that the measure must reach.
    """

    simulator: rs.Simulator
    env: Environment
    rule: GoalRule
    seed: int
    episode_count: int
    floor: float

    @classmethod
    def from_run(cls, directory: Path, seed: int, episode_count: int, floor: float) -> Self:
        """Load the run in `directory`. The other arguments are the attributes."""
        run = Run(directory)
        env = Environment(run.settings().env, split="test")
        env.reset(seed)
        return cls(rs.load(directory), env, run.record().task.goal, seed, episode_count, floor)

    def iterate_episodes(self) -> Iterator[Episode]:
        """Lazily yield the test episodes of `policy()`."""
        for index in range(self.episode_count):
            policy = self.simulator.policy()
            yield self.env.collect_episode(self.seed, RandomStream.TEST, index, policy)


def score_open_loop(trial: Trial) -> Row:
    """Return the success rate of one open-loop plan for each episode."""
    row = _run_open_loop(trial, trial.episode_count)
    return {"value": row["open_loop_success"], "episodes": trial.episode_count, **row}


def score_success(trial: Trial) -> Row:
    """Return the success rate of `policy()`. Stops once the floor is unreachable."""
    successes = []
    for episode in trial.iterate_episodes():
        successes.append(_is_success(episode))
        if (trial.episode_count - successes.count(False)) / trial.episode_count < trial.floor:
            break
    return {"value": float(np.mean(successes)), "episodes": len(successes)}


def score_return(trial: Trial) -> Row:
    """Return the mean return of `policy()`."""
    returns = [float(episode.rewards.sum()) for episode in trial.iterate_episodes()]
    return {"value": float(np.mean(returns)), "episodes": len(returns), "min_return": min(returns)}


def score_regret(trial: Trial) -> Row:
    """Return the optimal mean return less that of `policy()`, in a deterministic toy-text task."""
    table = trial.env.env.unwrapped.P
    values = dict.fromkeys(table, 0.0)
    for _ in range(_VALUE_ITERATIONS):
        values = {
            state: max(_compute_q_value(outcomes, values) for outcomes in by_action.values())
            for state, by_action in table.items()
        }
    episodes = list(trial.iterate_episodes())
    actual = np.array([episode.rewards.sum() for episode in episodes], np.float64)
    optimal = np.array([values[episode.observations["observation"][0]] for episode in episodes])
    return {
        "value": float((optimal - actual).mean()),
        "episodes": len(episodes),
        "mean_return": float(actual.mean()),
        "optimal_return": float(optimal.mean()),
    }


def score_exact_success(trial: Trial) -> Row:
    """Return the probability that `policy()` crosses FrozenLake within the time limit.

    It is computed by dynamic programming if the action depends on the state alone, and otherwise
    estimated from episodes. A model that is judged deterministic counts its visits to states.
    """
    description = trial.simulator.description
    if description.memory_size or not description.chance:
        successes = list(map(_is_success, trial.iterate_episodes()))
        return {"value": float(np.mean(successes)), "episodes": len(successes)}
    lake = trial.env.env.unwrapped
    outcomes = {state: lake.P[state][trial.simulator.policy()(state)] for state in lake.P}
    values = dict.fromkeys(outcomes, 0.0)
    for _ in range(trial.env.max_steps):
        values = {state: _compute_q_value(outcomes[state], values) for state in outcomes}
    return {"value": float(lake.initial_state_distrib @ list(values.values())), "exact": True}


def score_near_optimal_success(trial: Trial) -> Row:
    """Return the fraction of games in which `policy()` succeeds within the optimum plus 2 steps."""
    game, successes = trial.env.env.unwrapped, []
    for index in range(trial.episode_count):
        policy = trial.simulator.policy()
        time_steps = trial.env.iterate_time_steps(trial.seed, RandomStream.TEST, index, policy)
        next(time_steps)
        max_steps = game.rules.distance(game.state) + _MAX_EXTRA_STEPS
        successes.append(any(step.reward > 0 for step in itertools.islice(time_steps, max_steps)))
    return {
        "value": float(np.mean(successes)),
        "episodes": len(successes),
        **_run_open_loop(trial, min(trial.episode_count, _MAX_CALIBRATION_EPISODES)),
    }


def score_transition_error(trial: Trial) -> Row:
    """Return the worst error of a transition probability in the game `stochastic`.

    An outcome counts as the digit whose mean latent is nearest. `value` uses the median over a
    digit's images, which excludes misclassified ones, and `worst_with_misread` uses the mean.
    """
    game, simulator = trial.env.env.unwrapped, trial.simulator
    expected = np.zeros((4, 10, 10))
    for action, digit in np.ndindex(4, 10):
        for probability, (next_digit,) in game.rules.outcomes((digit,), action):
            expected[action, digit, next_digit] += probability
    images = [game.render_state((digit,)) for digit in range(10) for _ in range(_IMAGES_PER_DIGIT)]
    latents = simulator.call("encode", {"observation": np.stack(images)})["latent"]
    mean_latents = latents.reshape(10, _IMAGES_PER_DIGIT, -1).mean(axis=1)
    predicted = []
    for action in range(4):
        inputs = {"latent": latents, "action": np.full(len(latents), action, np.int32)}
        outcomes = simulator.call("outcomes", inputs)
        digits = np.eye(10)[(outcomes["latents"] @ mean_latents.T).argmax(axis=2)]
        by_image = np.einsum("nk,nkd->nd", outcomes["weight"], digits)
        predicted.append(by_image.reshape(10, _IMAGES_PER_DIGIT, 10))
    # Digit 0 is the goal, which has no transitions.
    median_errors, mean_errors = (
        np.abs(average(predicted, axis=2) - expected)[:, 1:].max(axis=2)
        for average in (np.median, np.mean)
    )
    return {
        "value": float(median_errors.max()),
        "worst_with_misread": float(mean_errors.max()),
        "mean_probability_error": float(median_errors.mean()),
        **_run_open_loop(trial, trial.episode_count),
    }


def _run_open_loop(trial: Trial, episode_count: int) -> Row:
    evaluator = PolicyEvaluator(trial.simulator, trial.env, trial.rule, trial.seed)
    scores = evaluator.play(episode_count, open_loop=True).scores
    return {
        "open_loop_success": scores["success"],
        "stated_probability": scores["stated_probability"],
    }


def _is_success(episode: Episode) -> bool:
    return bool(episode.terminated and episode.rewards[-1] > 0)


def _compute_q_value(
    outcomes: list[tuple[float, int, float, bool]], values: dict[int, float]
) -> float:
    """Return the undiscounted value of one action's entry in a toy-text transition table."""
    return sum(
        probability * (reward + (not terminated) * values[next_state])
        for probability, next_state, reward, terminated in outcomes
    )
