from pathlib import Path

import pandas as pd
import pytest

from rewardsim_tf.evaluation import prediction, rollouts
from rewardsim_tf.experiments import catalogue, sweep
from rewardsim_tf.settings.loading import load_settings


@pytest.mark.parametrize("recipe", ["thesis", "default"])
def test_every_figure_has_experiment_with_valid_distinct_settings(recipe):
    experiments = catalogue.find_experiments(None).values()
    expected = [f"3-{n}" for n in range(4, 14)] + [f"4-{n}" for n in range(2, 6)]
    figures = [figure for experiment in experiments for figure in experiment.figures]
    assert sorted(figures) == sorted(expected)
    for experiment in experiments:
        runs = [dict(run) for run in experiment.runs.values()]
        all_settings = [load_settings(run.pop("preset"), run, {"recipe": recipe}) for run in runs]
        assert len({settings.model_dump_json() for settings in all_settings}) == len(runs)


def test_sweep_writes_table_and_figure_and_reuses_scores(tmp_path, monkeypatch):
    for module in (rollouts, prediction):
        monkeypatch.setattr(module, "SAMPLE_SIZE", 40)
    experiment = catalogue.find_experiments("3-9")["stacked"]
    experiment = experiment.model_copy(update={"runs": {"a": experiment.runs["with features"]}})
    overrides = {"recipe": "thesis", "steps": 5, "buffer.fill": 30, "batch.unroll": 2}
    overrides["model"] = {"latent": 16, "filters": [4]}
    runner = sweep.Sweep(tmp_path, overrides, 20)
    table = runner.run("scores", experiment)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv"), table)
    (row,) = table.to_dict("records")
    assert (row["run"], row["updates"]) == ("a", 5)
    assert 0.05 < row["nmi at 0"] < 0.9
    # An untrained head is nearly uniform over the 10 digits.
    assert row["feature loss at 5"] == pytest.approx(2.3, abs=0.2)

    (model_path,) = tmp_path.glob("runs/*/model.keras")
    model_path.unlink()
    repeated = runner.run("latents", experiment.model_copy(update={"plot": "latents"}))
    pd.testing.assert_frame_equal(repeated, table)
    assert not model_path.exists()
    assert all((tmp_path / f"{name}.png").stat().st_size > 10_000 for name in ("scores", "latents"))


def test_command_selects_experiment_by_figure(cli, monkeypatch):
    monkeypatch.setattr(sweep, "NUM_RANDOM_EPISODES", 10)
    result = cli("reproduce 3-6 --out results")
    table = pd.read_csv("results/episode-lengths.csv")
    assert table["game"].tolist() == ["linear", "complex", "increment", "rotation"]
    assert table["mean"].between(1, table["most"]).all()
    assert "rotation" in result.stdout
    assert Path("results/episode-lengths.png").exists()


def test_misspelled_experiment_gets_suggestion(cli):
    result = cli("reproduce boost")
    assert (result.exit_code, "Did you mean 'boosting'" in result.stderr) == (1, True)
