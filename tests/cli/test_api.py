import errno
import os
import re
import resource
import sys
import tempfile
from contextlib import contextmanager

import keras
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import rewardsim_tf as rs
from rewardsim_tf import arguments
from rewardsim_tf.core import imports
from rewardsim_tf.core.errors import wrap_disk_errors, wrap_errors
from rewardsim_tf.runs.checkpoint import read_checkpoint, save_checkpoint
from rewardsim_tf.runs.simulator_run import Run
from rewardsim_tf.settings.simulator import Settings
from tests.helpers import Corridor


class EndlessCorridor(Corridor):
    def step(self, action):
        return 3, 0.0, False, False, {}


@contextmanager
def limit_file_size(size_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def edit_setting(run, name, value):
    file = run / "settings.yaml"
    text, count = re.subn(rf"(?m)^( *{name}):.*", rf"\1: {value}", file.read_text())
    assert count == 1
    file.write_text(text)


@pytest.mark.parametrize("value", [-1, 2.5, float("nan"), float("inf"), True, "3"])
@pytest.mark.parametrize(
    ("function", "positional", "name"),
    [
        (rs.collect, (Corridor, "log"), "steps"),
        (rs.collect, (Corridor, "log"), "episodes"),
        (rs.collect, (Corridor, "log"), "seed"),
        (rs.train, ("linear",), "seed"),
        (rs.evaluate, ("run",), "episodes"),
        (rs.evaluate, ("run",), "seed"),
        (rs.serve, ("export",), "port"),
        (rs.reproduce, ("latents",), "games"),
        (rs.reproduce, ("latents",), "steps"),
    ],
)
def test_invalid_integer_argument_is_rejected(function, positional, name, value):
    with pytest.raises(rs.RewardSimError, match=rf"{name}.*got {re.escape(repr(value))}"):
        function(*positional, **{name: value})


def test_zero_is_not_treated_as_unset(tmp_path):
    for name in ("steps", "episodes"):
        with pytest.raises(rs.RewardSimError, match=f"{name} must be an integer of at least 1"):
            rs.collect(Corridor, tmp_path, **{name: 0})
    with pytest.raises(rs.RewardSimError, match="timeout must be"):
        rs.load(tmp_path, timeout=0)


@pytest.mark.parametrize(
    ("episode_limit", "budget", "expected"),
    [
        (10**9, {"steps": 250}, (1, 250)),
        (1001, {"steps": 1100}, (2, 1100)),
        (100, {"steps": np.int64(250)}, (3, 300)),
        (1001, {"steps": 5, "episodes": 1}, (1, 1001)),
    ],
)
def test_collect_keeps_budget(tmp_path, episode_limit, budget, expected):
    assert rs.collect(TimeLimit(EndlessCorridor(), episode_limit), tmp_path, **budget) == expected


def test_collect_names_full_disk_and_leaves_no_files(tmp_path):
    with pytest.raises(rs.RewardSimError, match="The disk is full"), limit_file_size(20_000):
        rs.collect("RewardSim/Linear-v0", tmp_path / "log", steps=200)
    assert not any(tmp_path.iterdir())


def test_full_disk_is_not_reported_as_corrupt_run(stored_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    with pytest.raises(rs.RewardSimError, match="The disk is full") as error, limit_file_size(0):
        rs.export(stored_directory / "run", tmp_path / "export")
    assert not re.search("corrupt|Restore|train again", str(error.value))


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        (OSError(errno.ENOSPC, "localized text", "/mnt/a"), "/mnt/a.*The disk is full"),
        (RuntimeError(f"write failed: {os.strerror(errno.EDQUOT)}"), "The disk is full"),
        (PermissionError(errno.EACCES, "denied"), "Check the permissions"),
        (MemoryError(), "out of memory"),
        (FileNotFoundError(errno.ENOENT, "missing", os.strerror(errno.ENOSPC)), "outer. Restore"),
    ],
)
def test_hint_follows_root_cause(cause, message):
    with pytest.raises(rs.RewardSimError, match=message), wrap_errors("Can't load", "Restore it."):
        raise ValueError("outer") from cause


def test_disk_wrapper_propagates_other_exceptions():
    with pytest.raises(KeyError), wrap_disk_errors():
        raise KeyError("name")


def test_unfinished_run_is_exported_only_on_request(copy_run, tmp_path):
    runs = [copy_run(name) for name in ("unfinished", "vlae", "rainbow")]
    for run in runs[1:]:
        edit_setting(run, "steps", 1000)
    for run in runs:
        with pytest.raises(rs.RewardSimError, match=r"is unfinished.*allow_unfinished"):
            rs.export(run, tmp_path / "export")
    assert not (tmp_path / "export").exists()
    assert rs.export(runs[1], tmp_path / "export", allow_unfinished=True).name == "1"


def test_load_does_not_import_encoder_module(copy_run, tmp_path, monkeypatch):
    run = copy_run("run")
    edit_setting(run, "encoder", "untrusted_module:build")
    (tmp_path / "untrusted_module.py").write_text("build = None")
    monkeypatch.syspath_prepend(tmp_path)
    assert rs.load(run).description.spec.actions.names == ("+1", "-1")
    assert "untrusted_module" not in sys.modules


def test_unregistered_layer_error_suggests_import(copy_run):
    class CustomLayer(keras.layers.Identity):
        pass

    run = Run(copy_run("run"))
    save_checkpoint(run, keras.Sequential([keras.Input((1,)), CustomLayer()]), run.progress())
    with pytest.raises(rs.RewardSimError, match="--import MODULE"):
        read_checkpoint(run)
    with keras.saving.custom_object_scope({"CustomLayer": CustomLayer}):
        assert isinstance(read_checkpoint(run).layers[0], CustomLayer)


def test_init_rejects_explicit_model_change_even_to_default(stored_directory):
    def load_latent_size(**values):
        layer = {"init": str(stored_directory / "run"), "model": values}
        return arguments.load_training_settings(None, layer, has_env=False).model.latent

    stored_size, default_size = load_latent_size(), Settings().model.latent
    assert load_latent_size(latent=stored_size) == stored_size != default_size
    with pytest.raises(rs.RewardSimError, match=rf"model\.latent is {default_size}, but --init"):
        load_latent_size(latent=default_size)


@pytest.mark.parametrize(
    ("has_driver", "visible_devices", "warning_count"),
    [(True, "0", 1), (True, "-1", 0), (False, "0", 0)],
)
def test_unusable_gpu_is_reported_once(
    tmp_path, monkeypatch, caplog, has_driver, visible_devices, warning_count
):
    if sys.modules["tensorflow"].config.list_physical_devices("GPU"):
        pytest.skip("TensorFlow can use a GPU on this machine.")
    if has_driver:
        (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(imports, "_NVIDIA_DRIVER_PATTERNS", [f"{tmp_path}/nvidia[0-9]*"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH")
    imports._warn_if_gpu_unusable.cache_clear()
    imports.import_tensorflow()
    imports.import_tensorflow()
    assert caplog.text.count("rewardsim-tf[gpu]") == warning_count
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
