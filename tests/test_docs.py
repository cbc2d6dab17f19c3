"""The guides' examples run, on a smaller budget, and the generated pages are current."""

import re
import runpy
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"
SHORTER = {"train": "--set steps=250 --set plan.horizon=10", "evaluate": "--episodes 5"}


@pytest.mark.parametrize("guide", ["environments.md", "data.md"])
def test_the_examples_of_a_guide(guide, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", (DOCS / guide).read_text(), re.M | re.S)
    assert {language for language, _ in blocks} == {"python", "sh"}
    names = {}
    for language, code in blocks:
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                command = line.removeprefix("rewardsim-tf ")
                result = cli(f"{command} {SHORTER.get(command.split()[0], '')}")
                assert result.exit_code == 0, result.stderr
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            exec(code, names)


@pytest.mark.parametrize("page", ["settings.md", "api.md"])
def test_generated_page_is_current(page):
    render_page = runpy.run_path(str(DOCS / "make_settings.py"))["RENDERERS"][page]
    actual_text = (DOCS / page).read_text(encoding="utf-8")
    assert actual_text == render_page(), "Run python docs/make_settings.py"
