"""The manual is true: a page's sh and python blocks run in order, and its links lead to files."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from toolchains import require_package, require_target

from rbfpso.cli import evaluate, info, predict, train

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if re.search(r"verify .*--fmu|import fmpy", code):
            require_package("fmpy")
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for chip in re.findall(r"--mcu[ =]([\w-]+)", code):
            require_target(chip)
        shell = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
        assert shell.returncode == 0, f"{code}\n{shell.stdout}{shell.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_readme_shows_what_its_example_prints(run, tmp_path, monkeypatch):
    """The search rounds differently on each processor, so its own figures need only be near."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text = PAGES[0].read_text("utf-8")
    printed = run(*re.search(r"^rbfpso (train [^#\n]*)", text, re.M)[1].split()).out.splitlines()
    shown = re.search(r"^```text\n(.*?)^```", text, re.M | re.S)[1].splitlines()
    for line, real in zip(shown, printed, strict=False):
        searched = line.startswith(("Verdict", "Model", "this model"))
        figures = [list(map(float, re.findall(r"\d[\d.]*", each))) for each in (line, real)]
        assert line.split()[:1] == real.split()[:1]
        assert figures[1] == pytest.approx(figures[0], rel=0.4 if searched else 1e-3)
    ours, polynomial = (float(line.split()[-3]) for line in printed[8:10])
    assert ours < polynomial / 3


@pytest.mark.parametrize("module", [train, predict, evaluate, info], ids=lambda m: m.command.name)
def test_every_option_is_documented(module):
    page = (ROOT / "docs" / "commands.md").read_text("utf-8")
    options = [each for each in module.command.params if isinstance(each, click.Option)]
    assert [option.opts[0] for option in options if f"`{option.opts[0]}" not in page] == []
