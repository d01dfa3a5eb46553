"""The examples in the docs and docstrings run, and print what they show."""

import doctest
import importlib
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import priorfit
from priorfit.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not doctest.testfile(str(page), module_relative=False, encoding="utf-8").failed
    text = page.read_text(encoding="utf-8")
    for block, shown in re.findall(r"```sh\n([^`]*)```(?:\s*```text\n([^`]*)```)?", text):
        for words in re.findall(r"(?:^|&& |bin/)priorfit (.*)", block, re.MULTILINE):
            output = subprocess.check_output(
                [sys.executable, "-m", "priorfit", *shlex.split(words)], text=True
            )
            assert not shown or output == shown
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_docstrings():
    modules = pkgutil.walk_packages(priorfit.__path__, "priorfit.")
    results = [
        doctest.testmod(importlib.import_module(m.name))
        for m in modules
        if "__main__" not in m.name
    ]
    assert sum(result.attempted for result in results) > 10
    assert not sum(result.failed for result in results)


def test_the_references_are_complete():
    api, commands = (
        (ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "commands.md")
    )
    fit = priorfit.mean([1, 2, 4])
    members = [name for each in (fit, fit.mle, fit.map, fit.posterior) for name in dir(each)]
    for name in [*priorfit.__all__, *members]:
        assert name.startswith("_") or re.search(rf"[`.]{name}\b", api), name
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`priorfit {name} " in commands
        for option in (own for each in command.params for own in each.opts if own.startswith("--")):
            assert f"`{option}" in commands, option
