"""The code in the README, the docs and the docstrings runs."""

import doctest
import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import jaxmpp as mp
from jaxmpp.cli.app import main
from jaxmpp.cli.study_file import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
@pytest.mark.slow
def test_python_blocks_run(page, elsewhere):
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})


COMMANDS = blocks(ROOT / "docs/tables.md", "sh") + blocks(ROOT / "docs/logs.md", "sh")


@pytest.mark.parametrize("line", "".join(COMMANDS).splitlines())
def test_commands_on_the_examples_run(line, elsewhere, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", shlex.split(line))
    with pytest.raises(SystemExit, match="0"):
        main()
    assert "he sender's" in capsys.readouterr().out


def test_the_study_files_are_valid(elsewhere):
    Path("study.toml").write_text(*blocks(ROOT / "docs/formats.md", "toml"))
    study = read_study(Path("study.toml"))
    assert [make(horizon=3).public.horizon for make in study["env"].values()] == [3, 3]
    assert read_study(ROOT / "experiments/quickstart.toml")["seeds"] == 256


@pytest.mark.parametrize("module", ["solvers.solve", "planning.optimal", "envs.registry"])
def test_docstring_examples(module):
    results = doctest.testmod(importlib.import_module(f"jaxmpp.{module}"))
    assert results.attempted > results.failed == 0


def test_the_api_page_has_every_public_name_and_links_lead_somewhere():
    assert not set(dir(mp)) - set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text()))
    for page in (*PAGES, *ROOT.glob("experiments/**/README.md")):
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page} links to {target}"
