"""The manual's examples run, and its links and options exist."""

import re
import shlex
from pathlib import Path

import pytest

from gpuclust.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_examples_run(page, tmp_path, monkeypatch):
    """Only the tutorial makes the files that its commands read."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "sh" and page.name == "tutorial.md":
            for line in code.splitlines():
                assert main(shlex.split(line)[1:]) == 0, line


def test_commands_have_the_options_shown(page, capsys):
    for line in re.findall(r"^gpuclust [a-z-]+(?: .*)?$", "\n".join(code_blocks(page)), re.MULTILINE):
        _, command, *words = shlex.split(line.replace("[", "").replace("]", ""), comments=True)
        assert main([command, "--help"]) == 0, line
        offered = set(re.findall(r"--?[a-z][a-z-]*", capsys.readouterr().out))
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= offered, line


def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text("utf-8")


def code_blocks(page):
    return page.read_text("utf-8").split("```")[1::2]
