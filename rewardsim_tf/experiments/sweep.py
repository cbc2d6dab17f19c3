"""Training and scoring the runs of an experiment, and writing its table and its figure."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rewardsim_tf.core.files import read_versioned, write_text
from rewardsim_tf.core.seeding import RandomStream
from rewardsim_tf.envs.environment import Environment
from rewardsim_tf.evaluation.play import PolicyEvaluator
from rewardsim_tf.evaluation.prediction import score_predictions
from rewardsim_tf.evaluation.rollouts import collect_rollouts
from rewardsim_tf.experiments.catalogue import Experiment
from rewardsim_tf.experiments.figures import plot_latents, plot_lengths, plot_scores
from rewardsim_tf.experiments.scores import Scores, compute_feature_curve
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.runtime.local import RunBackend
from rewardsim_tf.runtime.simulator import Simulator
from rewardsim_tf.saved_model.signatures import Signatures
from rewardsim_tf.settings.loading import load_settings, to_yaml
from rewardsim_tf.settings.simulator import Settings
from rewardsim_tf.training.session import TrainingError, train_run

NUM_RANDOM_EPISODES = 3000
_NMI_DEPTHS, _LOSS_DEPTHS = (0, 5, 10), (5,)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    """Runs are named by a hash of their settings, so experiments reuse them and a rerun resumes.

    Attributes:
        overrides: settings that override those of every run.
        num_episodes: the number of test episodes that each model plans.
    """

    output_directory: Path
    overrides: Mapping[str, Any]
    num_episodes: int

    def run(self, name: str, experiment: Experiment) -> pd.DataFrame:
        """Run `experiment`, write `<name>.csv` and `<name>.png`, and return the table."""
        runs = {label: self._load_settings(**values) for label, values in experiment.runs.items()}
        if experiment.plot == "lengths":
            lengths = {label: _measure_lengths(settings) for label, settings in runs.items()}
            rows = [_make_length_row(label, lengths[label]) for label in runs]
            figure = plot_lengths(lengths)
        else:
            scores, start_state = {}, experiment.from_state
            for label, settings in runs.items():
                log.info("%s: %s", name, label)
                scores[label] = self._get_scores(settings)
            rows = [_make_score_row(label, scores[label], start_state) for label in runs]
            is_latents = experiment.plot == "latents"
            figure = plot_latents(scores) if is_latents else plot_scores(scores, start_state)
        table = pd.DataFrame(rows)
        write_text(self.output_directory / f"{name}.csv", table.to_csv(index=False))
        title = experiment.title.replace("`", "")
        figure.suptitle(f"{title} (Fig. {', '.join(experiment.figures)})")
        figure.savefig(self.output_directory / f"{name}.png", dpi=110)
        return table

    def _load_settings(self, preset: str, **values: Any) -> Settings:
        return load_settings(preset, values, self.overrides)

    def _get_scores(self, settings: Settings) -> Scores:
        """Return the stored scores of the run with `settings`, after training it if necessary."""
        digest = hashlib.sha256(to_yaml(settings).encode()).hexdigest()[:12]
        run = Run(self.output_directory / "runs" / digest)
        path = run.evaluation / f"scores-{self.num_episodes}.json"
        if not path.exists():
            try:
                train_run(run, settings, None, None, {})
            except TrainingError as error:
                # Some settings exist to show that they fail, so the last checkpoint is scored.
                log.warning("%s", error)
            write_text(path, self._score_run(run, settings).model_dump_json())
        return read_versioned(path, Scores)

    def _score_run(self, run: Run, settings: Settings) -> Scores:
        signatures, task = Signatures(run), run.record().task
        simulator = Simulator(RunBackend(signatures), str(run.path))
        with Environment(settings.env, split="test") as env:
            evaluator = PolicyEvaluator(simulator, env, task.goal, settings.seed)
            success_rate = evaluator.play(self.num_episodes, open_loop=True).scores["success"]
            env.record_features(settings.features)
            rollouts = collect_rollouts(env, task, settings.seed)
        predictions, samples = score_predictions(simulator, rollouts, settings.seed)
        feature_loss = compute_feature_curve(signatures.model, samples)
        return Scores.from_evaluation(
            run.progress().step, success_rate, predictions["by_depth"], samples, feature_loss
        )


def _measure_lengths(settings: Settings) -> np.ndarray:
    """Return `[NUM_RANDOM_EPISODES]`: the lengths of the random policy's test episodes."""
    with Environment(settings.env, split="test") as env:
        episodes = (
            env.collect_episode(settings.seed, RandomStream.TEST, index)
            for index in range(NUM_RANDOM_EPISODES)
        )
        return np.array([len(episode) for episode in episodes])


def _make_length_row(label: str, lengths: np.ndarray) -> dict[str, Any]:
    median, mean, maximum = np.median(lengths), lengths.mean(), lengths.max()
    return {"game": label, "median": median, "mean": mean, "most": maximum}


def _make_score_row(label: str, scores: Scores, start_state: str | None) -> dict[str, Any]:
    curves = {"nmi": scores.nmi, "goal loss": scores.goal_loss, "feature loss": scores.feature_loss}
    if start_state:
        curves[f"nmi from {start_state}"] = scores.nmi_by_start.get(start_state, {})
    return {"run": label, "updates": scores.updates, "won": scores.won} | {
        f"{name} at {depth}": curve[depth]
        for name, curve in curves.items()
        for depth in (_NMI_DEPTHS if name == "nmi" else _LOSS_DEPTHS)
        if depth in curve
    }
