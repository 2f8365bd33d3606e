"""Runs the examples of the README and the docs, each page in order against a server of its own.

Python blocks are run, and so are the `epsilond` commands of shell blocks, apart from `serve`. A
block is left out if the line above it is a comment that starts `<!-- not run`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from epsilond import EmbeddedServer
from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run.*\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
COMMAND = re.compile(r"^(?:\$ )?((?:(?:echo|printf) .*\| )?epsilond (?!serve).*)", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:|#)([^)#]+)")


def examples(page):
    for left_out, language, text in BLOCK.findall(page.read_text()):
        if language == "python" and not left_out:
            yield language, text
        elif language in ("sh", "console") and not left_out:
            yield from (("sh", line) for line in COMMAND.findall(text.replace("\\\n", " ")))


SLOW_PAGES = [pytest.param(p, marks=pytest.mark.system) for p in PAGES[1:] if any(examples(p))]


@pytest.mark.parametrize("page", [PAGES[0], *SLOW_PAGES], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {"__name__": "__main__"}
    with EmbeddedServer() as server:
        monkeypatch.setenv("EPSILOND_ADDRESS", server.address)
        for language, text in examples(page):
            if language == "python":
                exec(compile(text, page.name, "exec"), namespace)
            else:
                done = subprocess.run(text, shell=True, capture_output=True, text=True, input="")
                assert done.returncode == 0, f"{text}\n{done.stderr}"


def test_the_readme_has_examples_of_both_kinds():
    assert {language for language, _ in examples(PAGES[0])} == {"python", "sh"}


def test_links_lead_somewhere_and_the_readme_reaches_every_page():
    linked = {page: {page.parent / to for to in LINK.findall(page.read_text())} for page in PAGES}
    assert [to for targets in linked.values() for to in targets if not to.exists()] == []
    assert set(PAGES[1:]) - linked[PAGES[0]] == set()
