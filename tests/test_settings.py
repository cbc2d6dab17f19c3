import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, model_validator

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.runs.directory import Header, RunDirectory
from rewardsim_tf.settings.base import Count, Positive, RunSettings, Section
from rewardsim_tf.settings.env import EnvSettings
from rewardsim_tf.settings.loading import (
    flatten_settings,
    list_presets,
    load_settings,
    load_settings_as,
    parse_yaml,
    to_yaml,
)
from rewardsim_tf.settings.simulator import Settings

LONG_HORIZON_PRESETS = ("maze", "eight-puzzle")
ALIAS_LEVELS = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(8))
MERGE_LEVELS = "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 10}]}}\n" for n in range(8))


class OptimizerSettings(Section):
    momentum: Positive = 0.9
    warmup: Count = 10


class ExampleSettings(RunSettings):
    REMOVED_SETTINGS = {  # noqa: RUF012
        "optimizer.decay": "Set optimizer.warmup instead.",
        "detector.threshold": "Nothing is detected.",
        "augmentation": "Images are always augmented.",
    }

    lr: Positive = 0.1
    steps: Count = 100
    optimizer: OptimizerSettings = OptimizerSettings()
    env: EnvSettings = EnvSettings()

    @model_validator(mode="after")
    def check_warmup(self):
        if self.optimizer.warmup > self.steps:
            raise ValueError("optimizer.warmup must be at most steps")
        return self


class ExampleRun(RunDirectory[ExampleSettings, Header, BaseModel]):
    settings_type, record_type, progress_type = ExampleSettings, Header, BaseModel


@pytest.fixture
def load_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(text, *overrides, encoding="utf-8", kind=ExampleSettings):
        (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
        return load_settings_as(kind, "a.yaml", *overrides)

    return write_and_load


@pytest.mark.parametrize("preset", list_presets())
def test_preset_sets_only_environment_budget_and_model_size(preset):
    defaults, settings = dict(flatten_settings(Settings())), load_settings(preset)
    changed = {name for name, value in flatten_settings(settings) if value != defaults[name]}
    allowed = {"steps", "model.mixer", "model.filters"} if preset in LONG_HORIZON_PRESETS else set()
    assert "env.id" in changed
    assert all(name.startswith("env.") for name in changed - allowed)


def test_overrides_take_precedence_over_recipe():
    settings = load_settings("linear", {"recipe": "thesis", "batch": {"unroll": 5}})
    assert (settings.lr, settings.steps) == (1e-4, 5_000_000)
    assert (settings.batch.unroll, settings.batch.windows) == (5, 16)


@pytest.mark.parametrize("recipe", ["default", "thesis"])
def test_settings_round_trip(load_text, recipe):
    overrides = {"recipe": recipe, "env.args.background": True, "steps": None}
    settings = load_settings("rotation", overrides)
    assert load_text(to_yaml(settings), kind=Settings) == settings


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_encodings_and_newlines_are_read(load_text, encoding, newline):
    text = "# café\n\nlr: 1e-3\nsteps: 2e5\noptimizer:\nenv:\n  id: Café\n  args:\n"
    expected = ExampleSettings(lr=0.001, steps=200_000, env=EnvSettings(id="Café"))
    assert load_text(text.replace("\n", newline), encoding=encoding) == expected


def test_legacy_encoding_error_names_position(load_text):
    with pytest.raises(RewardSimError, match=r"line 2, column 6: the byte 0xE9 .* as UTF-8"):
        load_text("lr: 1\r\n# café\r\n", encoding="cp1252")


@pytest.mark.parametrize(
    ("text", "position", "message"),
    [
        ("optimizer: {momentm: 1}", (1, 13), "Did you mean 'optimizer.momentum'"),
        ("lr: 1\nwarmup: 3", (2, 1), "Did you mean 'optimizer.warmup'"),
        ("train: {lr: 1}", (1, 1), "Did you mean 'lr'"),
        ("LR: 1", (1, 1), "Did you mean 'lr'"),
        ("env:\n\xa0\xa0id: A", (2, 1), r"Unknown setting '\\xa0\\xa0id'"),
        ("lr: 0,001", (1, 5), "'lr'.*valid number, got '0,001'"),
        ('steps: "20"', (1, 8), "without quotes"),
        ("lr:\xa01\nsteps: 20", (2, 6), r"space U\+00A0 at line 1, column 4"),
        ("lr: .nan", (1, 5), "finite"),
        ("steps: true", (1, 8), "valid integer"),
        ("steps: 100.5", (1, 8), "valid integer"),
        ("optimizer.warmup: 0", (1, 19), "greater than 0"),
        ("lr: 1\noptimizer:\n  warmup: 101", (3, 11), "at most steps"),
        ("env:\n  wrappers:\n  - a:b\n  - 3", (4, 5), "valid string"),
        ("optimizer: 32", (1, 1), "group of settings"),
        ("lr: 1\nlr: 2", (2, 1), "duplicate key 'lr', first set at line 1, column 1"),
        ("env.id: A\nenv:\n  id: B", (3, 3), "duplicate key 'env.id'"),
        ("env: A\nenv.id: B", (2, 1), "duplicate key 'env'"),
        ("env: {id: A}\nenv: {args: {}}", (2, 1), "duplicate key"),
        ("lr: [1\nsteps: 2", (2, 6), "not valid YAML"),
        ("env:\n\tid: A", (2, 1), "spaces instead of tabs"),
        ("lr: 1\n---\nlr: 2", (2, 1), "single document"),
        ("lr: 1\r\nsteps: 20\x1a", (2, 10), r"U\+001A"),
        ('env: {digits: "C:\\new\\table"}', (1, 15), "Windows path in single quotes"),
        ("- 1", (1, 1), "setting: value"),
        ("0", (1, 1), "setting: value"),
        ("[1]: 2", (1, 1), "expected a name"),
        ("lr: 0x_", (1, 5), "not a valid int"),
        ("lr: !!python/object/apply:os.getcwd []", (1, 5), "tag .* is not supported"),
    ],
)
def test_error_names_line_column_and_cause(load_text, text, position, message):
    with pytest.raises(RewardSimError, match=message) as error:
        load_text(text)
    assert str(error.value).startswith("a.yaml, line {}, column {}: ".format(*position))


def test_error_in_override_is_not_attributed_to_file(load_text):
    with pytest.raises(RewardSimError, match=r"^Setting 'optimizer\.warmup'"):
        load_text("optimizer: {warmup: 1}", {"optimizer.warmup": 0})
    with pytest.raises(RewardSimError, match=r"^a\.yaml, line 1, column 21"):
        load_text("optimizer: {warmup: 0}", {"optimizer.momentum": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: " + "[" * 100 + "]" * 100, "nested over 32 levels"),
        ("lr: &a {b: *a}", "alias refers to itself"),
        ("a" + ".a" * 100 + ": 1", "nested over 32 levels"),
        (f"a0: &a0 []\n{ALIAS_LEVELS}", "100,000 values"),
        (f"a0: &a0 {{}}\n{MERGE_LEVELS}", "100,000 values"),
        (f"a0: &a0 {'x' * 2000}\n{ALIAS_LEVELS}", "1,000,000 characters"),
    ],
    ids=["nested", "recursive", "dotted", "aliased", "merged", "aliased-text"],
)
def test_oversized_document_gives_short_error(load_text, text, message):
    with pytest.raises(RewardSimError, match=rf"line \d+, column \d+: .*{message}") as error:
        load_text(text)
    assert len(str(error.value)) < 200


def test_invalid_python_overrides_are_rejected():
    recursive = {}
    recursive["lr"] = recursive
    with pytest.raises(RewardSimError, match="'lr' is nested over"):
        load_settings(None, recursive)
    with pytest.raises(RewardSimError, match=r"must be a mapping.*got 'lr=1'"):
        load_settings(None, "lr=1")
    with pytest.raises(RewardSimError, match=r"env\.args\.rewards"):
        load_settings(None, {"env.args.rewards": {1: 2}})


def test_numpy_scalars_are_accepted():
    settings = load_settings(None, {"seed": np.int64(3), "lr": np.float32(0.5)})
    assert (settings.seed, settings.lr) == (3, 0.5)


@pytest.mark.parametrize("text", ["2024-13-45", "2024-01-31", "no", "12:30", "="])
def test_yaml_1_1_types_are_text(text):
    assert parse_yaml(text, "value") == text


def test_aliases_and_merge_keys_are_expanded():
    expected = {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", "value") == expected


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text("ab.:#- 01\\\n"),
        lambda values: st.lists(values) | st.dictionaries(st.text("ab.1"), values),
        max_leaves=8,
    )
)
def test_environment_argument_round_trips_unchanged(value):
    settings = load_settings_as(ExampleSettings, None, {"env": {"args": {"name": value}}})
    actual = parse_yaml(to_yaml(settings), "value")["env"]["args"]["name"]
    assert json.dumps(actual) == json.dumps(value)


def test_misspelled_preset_gets_suggestion():
    with pytest.raises(RewardSimError, match="Did you mean 'rotation'"):
        load_settings("rotaton")


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ({"optimizer.decay": 0.5}, "optimizer.decay"),
        ({"optimizer": {"decay": None}}, "optimizer.decay"),
        ({"augmentation.shift": 2}, "augmentation"),
    ],
)
def test_removed_setting_names_replacement(overrides, name):
    with pytest.raises(RewardSimError) as error:
        load_settings_as(ExampleSettings, None, overrides)
    replacement = ExampleSettings.REMOVED_SETTINGS[name]
    assert str(error.value) == f"Setting {name!r} was removed. {replacement}"


def test_removed_settings_are_dropped_only_from_stored_run(tmp_path):
    run, file = ExampleRun(tmp_path), tmp_path / "settings.yaml"
    run.create(ExampleSettings(), Header())
    file.write_text(
        "optimizer: {decay: 0.5, warmup: 3}\ndetector: {threshold: 1}\naugmentation: {a: 2}\n...\n"
    )
    expected = ExampleSettings(optimizer=OptimizerSettings(warmup=3))
    assert run.settings() == expected
    run.check_compatible(expected)
    with pytest.raises(RewardSimError, match=r"line 1, column 13: .*Set optimizer\.warmup instead"):
        load_settings_as(ExampleSettings, file)
