"""The manual's commands run, or at least parse, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from opwitness.cli.main import opwitness

pytestmark = pytest.mark.thorough

HOME = Path(__file__).parents[2]
PAGES = [HOME / "README.md", HOME / "examples/README.md", *sorted(HOME.glob("docs/*.md"))]


def blocks(page, language="sh"):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for kind, text in found if kind == language]


def test_getting_started(tmp_path):
    page = HOME / "docs/getting-started.md"
    script = "".join(blocks(page)).replace("    # exits 1", " && exit 9; test $? = 1")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GITHUB_")}
    result = subprocess.run(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=environment | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and "promoted" in result.stdout, result.stdout + result.stderr
    assert all(line in result.stdout for line in blocks(page, "")[0].splitlines())


def test_every_command_that_is_shown_parses():
    lines = [line for page in PAGES for block in blocks(page) for line in block.splitlines()]
    shown = [shlex.split(line, comments=True) for line in lines if "opwitness " in line]
    commands = [words[words.index("opwitness") + 1 :] for words in shown if "opwitness" in words]
    assert len(commands) > 20
    for words in commands:
        command, words = opwitness, ["1" if word.startswith("$") else word for word in words]
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context(command.name, words)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / file if file else page
        assert linked.exists() and (not anchor or anchor in anchors(linked)), (file, anchor)
