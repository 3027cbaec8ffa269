"""Stores a case's finding in a run's folder, and runs its repros where there is no opwitness."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click

from opwitness.cli import session
from opwitness.cli.cases import replay
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.triage.witness import findings_in
from opwitness.kernels_c.options import DEFAULTS
from opwitness.model.events import Found
from opwitness.model.run import Run
from opwitness.reports.store.run_folder import RunFolder


def found_in(target, failing, build=DEFAULTS):
    """The first finding in the code under test, and the context of its repros."""
    with (
        click.Context(replay, default_map={"build": build}),
        session.options_for(target, (), None).open() as runner,
    ):
        findings = findings_in(runner, all_ops()[failing.op], failing)[1]
        return next(each for each in findings if each.under_test), session.repro_context(runner, ())


def stored(finding, context, out="run"):
    """Returns the finding's folder."""
    run = Run(target=context.environment.target, seed=1, ops={}, findings=[])
    folder = RunFolder(Path(out), run, context)
    folder.handle(Found(seconds=0, finding=finding))
    folder.finish(complete=True)
    return Path(out, run.findings[0].issue).parent


def without_opwitness(command, cwd=".", **variables):
    """Runs a command in an environment in which importing opwitness fails."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    blocker = Path(__file__).parent / "no_opwitness"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(blocker)} | variables
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def checked_issue(home):
    """The language and the code of an issue's one block, once the limits on its text hold."""
    text = (home / "issue.md").read_text()
    lines = text.splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 150, text
    assert not re.search(r"(?<![\w.$}])/\w+/", text), text
    ((_, language, code),) = re.findall(r"^(`{3,})(\w+)\n(.*?)\n\1$", text, re.M | re.S)
    return language, code


def run_issue(home, cwd=".", **variables):
    language, code = checked_issue(home)
    return without_opwitness([language, "-c", code], cwd, **variables)
