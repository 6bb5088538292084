"""The manual is true: a page's sh and python blocks run in order, and its links lead to files."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from toolchains import require_target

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
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for chip in re.findall(r"--mcu[ =]([\w-]+)", code):
            require_target(chip)
        shell = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
        assert shell.returncode == 0, f"{code}\n{shell.stdout}{shell.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_to_a_file(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for target in re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("module", [train, predict, evaluate, info], ids=lambda m: m.command.name)
def test_every_option_is_documented(module):
    page = (ROOT / "docs" / "commands.md").read_text("utf-8")
    options = [each for each in module.command.params if isinstance(each, click.Option)]
    assert [option.opts[0] for option in options if f"`{option.opts[0]}" not in page] == []
