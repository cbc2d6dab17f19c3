"""Running test episodes with a simulator's plans or policy, and with a random baseline."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.goal_rule import EpisodeSummary, GoalRule
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs.environment import ActionSelector, Environment
from rewardsim_tf.envs.game import Game
from rewardsim_tf.evaluation.summary import EpisodeResult, summarize_results
from rewardsim_tf.runtime.simulator import Plan, Simulator

_BATCH_SIZE = 256
# The random baseline stops once it has both this many episodes and this many steps.
_MIN_BASELINE_EPISODES, _MIN_BASELINE_STEPS = 10, 10_000


@dataclass(frozen=True)
class EvaluationResult:
    """The scores of some episodes.

    Attributes:
        example_episode: the longest successful episode of the first batch, or else its longest.
    """

    scores: dict[str, Any]
    example_episode: Episode


class _Query(NamedTuple):
    """The arguments of `Simulator.plan` at the start of an episode."""

    observation: Any
    target: Any


@dataclass
class _Baseline:
    """The results of the random policy, from the first start states."""

    results: list[EpisodeResult] = field(default_factory=list)
    num_steps: int = 0

    @property
    def is_complete(self) -> bool:
        return len(self.results) >= _MIN_BASELINE_EPISODES and self.num_steps >= _MIN_BASELINE_STEPS

    def add_result(self, result: EpisodeResult) -> None:
        self.results.append(result)
        self.num_steps += result.length


@dataclass(frozen=True)
class PolicyEvaluator:
    """Evaluates `simulator` in `env`, on the test episodes that `seed` selects."""

    simulator: Simulator
    env: Environment
    rule: GoalRule
    seed: int

    def play(self, episodes: int, *, open_loop: bool) -> EvaluationResult:
        """Run test episodes, and the random policy from the first of the same start states.

        Args:
            episodes: the number of episodes, at least 1.
            open_loop: whether each episode executes one plan, instead of `policy()`.
        """
        description = self.simulator.description
        horizon = description.target_horizon if description.needs_target else description.horizon
        max_steps = horizon if open_loop else None
        results: list[EpisodeResult] = []
        baseline, example_rank = _Baseline(), (False, -1)
        for start in range(0, episodes, _BATCH_SIZE):
            indices = range(start, min(start + _BATCH_SIZE, episodes))
            if open_loop:
                outputs = self._execute_plans(indices, baseline, horizon)
            else:
                outputs = self._execute_policy(indices, baseline)
            for episode, plan in outputs:
                results.append(result := self._score_episode(episode, plan))
                if not start and (result.is_success, result.length) > example_rank:
                    example_rank, example_episode = (result.is_success, result.length), episode
        mode = f"one open-loop plan of at most {max_steps} steps" if open_loop else "policy()"
        scores = summarize_results(results, baseline.results, has_goal=self.rule.kind != "none")
        return EvaluationResult({"mode": mode} | scores, example_episode)

    def _execute_policy(
        self, indices: range, baseline: _Baseline
    ) -> Iterator[tuple[Episode, Plan | None]]:
        for index in indices:
            if not baseline.is_complete:
                baseline.add_result(self._score_episode(self._collect_episode(index, None)))
            yield self._collect_episode(index, self._make_policy_selector()), None

    def _execute_plans(
        self, indices: range, baseline: _Baseline, horizon: int
    ) -> Iterator[tuple[Episode, Plan | None]]:
        """Plan in one batch, from the start states that the baseline's episodes reveal."""
        queries = [self._run_baseline_episode(index, baseline, horizon) for index in indices]
        observations, targets = zip(*queries, strict=True)
        plans = self.simulator.plan_many(observations, None if targets[0] is None else targets)
        for index, query, plan in zip(indices, queries, plans, strict=True):
            yield self._execute_plan(index, query, plan, horizon)

    def _run_baseline_episode(self, index: int, baseline: _Baseline, horizon: int) -> _Query:
        """Return the start of episode `index`, and extend `baseline` unless it is complete."""
        time_steps = self.env.iterate_time_steps(
            self.seed, RandomStream.TEST, index, max_steps=horizon
        )
        history = [next(time_steps)]
        # Copied, because an environment may reuse its arrays.
        query = copy.deepcopy(_Query(self.env.observation, self.env.target))
        if not baseline.is_complete:
            for time_step in time_steps:
                history.append(time_step)
                if self.rule.is_goal_step(time_step.reward, bool(time_step.success)):
                    break
            episode = self.env.build_episode(history, f"{self.env.name}, episode {index}")
            baseline.add_result(self._score_episode(episode))
        return query

    def _execute_plan(
        self, index: int, query: _Query, plan: Plan, horizon: int
    ) -> tuple[Episode, Plan]:
        actions: Iterator[int] | None = None

        def select_action(observation: Any, _: np.ndarray | None) -> int | None:
            nonlocal actions, plan
            if actions is None:
                # An environment that ignores its seed starts in another state this time.
                if not data_equivalence(query, _Query(observation, self.env.target), exact=True):
                    plan = self.simulator.plan(observation, self.env.target)
                actions = iter(plan.actions)
            return next(actions, None)

        episode = self._collect_episode(index, select_action, horizon)
        return episode, plan

    def _make_policy_selector(self) -> ActionSelector:
        policy: ActionSelector | None = None

        def select_action(observation: Any, action_mask: np.ndarray | None) -> int | None:
            nonlocal policy
            if action_mask is not None and not action_mask.any():
                return None
            # Created at the first step, because the target is known only after the reset.
            policy = policy or self.simulator.policy(self.env.target)
            return policy(observation, action_mask)

        return select_action

    def _collect_episode(
        self, index: int, select_action: ActionSelector | None, max_steps: int | None = None
    ) -> Episode:
        stream, is_goal = RandomStream.TEST, self.rule.is_goal_step
        return self.env.collect_episode(
            self.seed, stream, index, select_action, max_steps=max_steps, until=is_goal
        )

    def _score_episode(self, episode: Episode, plan: Plan | None = None) -> EpisodeResult:
        """Score `episode`, which must be the environment's latest."""
        is_success = self.rule.is_successful(EpisodeSummary.from_episode(episode))
        game, distance = self.env.env.unwrapped, None
        if isinstance(game, Game) and not game.rules.slips:
            distance = game.rules.distance(game.states[0])
        return EpisodeResult(
            is_success=is_success,
            is_failure=episode.terminated and not is_success,
            length=len(episode),
            episode_return=float(episode.rewards.sum()),
            distance=distance,
            predicted_probability=plan.probability if plan else None,
        )
