"""Loads torch, the user's code and the target: the slow start that most commands share."""

import gc
from collections.abc import Sequence
from pathlib import Path

import click
import torch

from opwitness.fuzz.corpus import KnownDefects, read_cases
from opwitness.oracles.examiner import DEFAULT_TIME_LIMIT, Examiner
from opwitness.oracles.fake_calls import warm_up, warm_up_tracing
from opwitness.oracles.targets import load_target
from opwitness.oracles.user_code import import_user_code, names_a_file
from opwitness.reports.repro_common import Setting
from opwitness.system.child import keep_freed_memory


def prepare() -> None:
    """Make this process one that is cheap to fork."""
    warm_up()
    # A collection in a forked child would otherwise touch, and so copy, every page of torch.
    gc.freeze()
    # Cases make many short-lived objects and no cycles.
    gc.set_threshold(50_000)
    keep_freed_memory()


def open_examiner(target: str, imports: Sequence[str], timeout: float | None) -> Examiner:
    prepare()
    for place in imports:
        import_user_code(place)
    examiner = Examiner(load_target(target), timeout or DEFAULT_TIME_LIMIT)
    if examiner.target.scope.symbolic:
        warm_up_tracing()
    torch.set_num_threads(1)  # Again, since the user's code may have raised it.
    return examiner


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
