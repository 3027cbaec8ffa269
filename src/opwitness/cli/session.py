"""What commands share once a target is loaded."""

from collections.abc import Sequence
from pathlib import Path

import click

from opwitness.fuzz.corpus import KnownDefects, read_cases
from opwitness.fuzz.ops import find_schema
from opwitness.model.case_file import parse_case_file
from opwitness.model.finding import Remembered
from opwitness.model.run import Run
from opwitness.oracles.examiner import Examiner
from opwitness.oracles.user_code import names_a_file
from opwitness.reports.history import History
from opwitness.reports.repro_common import Setting


def setting_of(examiner: Examiner, imports: Sequence[str]) -> Setting:
    target = examiner.target
    places = [
        str(Path(each).expanduser().resolve()) if names_a_file(each) else each for each in imports
    ]
    return Setting(
        target.environment,
        target.kernels.origin if target.kernels else None,
        tuple(places),
        target.imports,
    )


def known_defects(folder: Path, *, named: bool) -> KnownDefects:
    """A missing corpus only makes more findings new, so it is no error."""
    if named and not folder.is_dir():
        click.echo(f"warning: {folder} is not a folder, so no defect is known", err=True)
    corpus = read_cases([folder] if folder.is_dir() else [])
    if named:
        corpus.require_readable()
    # A folder that nobody named may be another tool's.
    for error in corpus.errors.values():
        click.echo(f"warning: {error}", err=True)
    return KnownDefects(corpus.cases.values())


def remembered(history: History, run: Run) -> list[Remembered]:
    """The witnesses of earlier runs, for the ops of this one."""
    return [
        Remembered(key, symptom, parse_case_file(text, find_schema).case)
        for key, symptom, text in history.witnesses(run)
        if symptom.op in run.ops
    ]
