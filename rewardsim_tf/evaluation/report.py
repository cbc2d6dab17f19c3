"""Evaluating a run: selecting its test episodes, scoring them, and writing the results."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rewardsim_tf.core.episode import Episode
from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.core.files import write_text
from rewardsim_tf.core.images import to_images
from rewardsim_tf.envs.environment import EnvFactory, Environment
from rewardsim_tf.envs.game import Game
from rewardsim_tf.evaluation.dataset_split import load_test_episodes
from rewardsim_tf.evaluation.play import EvaluationResult, PolicyEvaluator
from rewardsim_tf.evaluation.rollouts import collect_rollouts, sample_rollouts
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.runtime.simulator import Simulator
from rewardsim_tf.settings.simulator import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NUM_OPEN_LOOP_EPISODES, _NUM_POLICY_EPISODES = 1000, 100
_QUICK_FRACTION = 0.2
_FIGURE_NAMES = ("planning", "filmstrip", "prediction", "latents")


@dataclass(frozen=True)
class Evaluation:
    """Scores `simulator`, the model of `run`, in its environment or on logged episodes.

    Attributes:
        settings: the run's own, with any overrides of `env.*` and `data.*`.
        env_source: an instance or a factory that replaces `env.id`.
        use_data: whether predictions are scored on `data.path` even if there is an environment.
        episodes: the number of episodes to run; by default 1,000 open-loop, or 100 of `policy()`.
        seed: selects the test episodes.
    """

    run: Run
    simulator: Simulator
    settings: Settings
    env_source: EnvFactory | None = None
    use_data: bool = False
    episodes: int | None = None
    seed: int = 0

    def compute_summary(self) -> dict[str, Any]:
        """Return the report's `planning` section alone, from a fifth of the default episodes."""
        with self._open_environment() as env:
            return {"planning": self._run_episodes(env, _is_open_loop(env), _QUICK_FRACTION).scores}

    def write_report(self) -> dict[str, Any]:
        """Return the whole report, and write it to the run with its figures and the projector."""
        # Imported here, so that `train` does not wait for matplotlib and scikit-learn.
        from rewardsim_tf.evaluation import plots, prediction, projector

        report: dict[str, Any] = {"format": 1, "step": self.run.progress().step, "seed": self.seed}
        figures, rollouts = {}, []
        has_env = self.env_source is not None or self.settings.env.id is not None
        if self.use_data or not has_env:
            episodes = load_test_episodes(self.run, self.settings.data, self.seed)
            rollouts = sample_rollouts(episodes, self.seed)
        if has_env:
            with self._open_environment() as env:
                result = self._run_episodes(env, _is_open_loop(env))
                if self._needs_open_loop_scores(env):
                    report["open_loop"] = self._run_episodes(env, True, _QUICK_FRACTION).scores
                rollouts = rollouts or collect_rollouts(env, self.run.record().task, self.seed)
            report |= {"environment": env.name, "planning": result.scores}
            if "success" in result.scores:
                figures["planning"] = plots.plot_planning(result.scores)
            if filmstrip := self._make_filmstrip(
                result.example_episode, plots.MAX_FILMSTRIP_FRAMES
            ):
                figures["filmstrip"] = plots.plot_filmstrip(*filmstrip)
        scores, samples = prediction.score_predictions(self.simulator, rollouts, self.seed)
        report |= scores
        figures["prediction"] = plots.plot_predictions(scores)
        if samples:
            figures["latents"] = plots.plot_latents(samples)
        spec = self.simulator.description.spec
        embeddings = [sample.make_projector_points(spec) for sample in samples]
        projector.write_projector(self.run.tensorboard, embeddings)
        write_text(self.run.evaluation / "report.json", json.dumps(report, indent=2))
        self._write_figures(figures)
        return report

    def _open_environment(self) -> Environment:
        env = Environment(self.settings.env, self.env_source, split="test")
        if isinstance(game := env.env.unwrapped, Game) and game.split != "test":
            raise RewardSimError(
                f"env: expected a game with split='test', got split={game.split!r}, which shows "
                "the training images. Make it with split='test', or pass its id."
            )
        env.remap_actions(self.simulator.description.spec.actions)
        return env

    def _needs_open_loop_scores(self, env: Environment) -> bool:
        """Return whether open-loop plans are scored in addition to `policy()`."""
        description = self.simulator.description
        is_informative = isinstance(env.env.unwrapped, Game) or description.chance
        return is_informative and description.has_goal and not _is_open_loop(env)

    def _run_episodes(
        self, env: Environment, open_loop: bool, fraction: float = 1.0
    ) -> EvaluationResult:
        default_count = _NUM_OPEN_LOOP_EPISODES if open_loop else _NUM_POLICY_EPISODES
        evaluator = PolicyEvaluator(self.simulator, env, self.run.record().task.goal, self.seed)
        return evaluator.play(self.episodes or round(default_count * fraction), open_loop=open_loop)

    def _make_filmstrip(
        self, episode: Episode, max_frames: int
    ) -> tuple[np.ndarray, list[str], np.ndarray] | None:
        """Return the arguments of `plot_filmstrip`, or None if there is no image or no step."""
        call, spec = self.simulator.call, self.simulator.description.spec
        image_leaf = next((leaf for leaf in spec.leaves if leaf.kind == "image"), None)
        if image_leaf is None or not len(episode):
            return None
        frames = spec.validate_and_cast(episode.observations)
        first_frame = {name: leaf[:1] for name, leaf in frames.items()}
        actions = episode.actions[: max_frames - 1].astype(np.int32)
        initial = call("goal", call("encode", first_frame))["probability"]
        simulated = call("rollout", first_frame | {"actions": actions[None]})["probabilities"][0]
        names = [spec.actions.names[index] for index in spec.actions.get_indices(actions)]
        images = to_images(frames[image_leaf.name][:max_frames], image_leaf)
        return images, names, np.concatenate([initial, simulated])

    def _write_figures(self, figures: dict[str, Figure]) -> None:
        """Write `figures` by name, and remove those of an earlier evaluation."""
        for name in _FIGURE_NAMES:
            path = self.run.evaluation / f"{name}.png"
            path.unlink(missing_ok=True)
            if name in figures:
                figures[name].savefig(path, dpi=110)


def _is_open_loop(env: Environment) -> bool:
    """Return whether the main score is the thesis's: that of one open-loop plan."""
    game = env.env.unwrapped
    return isinstance(game, Game) and not game.rules.replans
