"""What commands share once a target is loaded."""

from collections.abc import Sequence
from pathlib import Path

import click

from opwitness.fuzz.corpus import KnownDefects, read_cases
from opwitness.fuzz.setup import Setup
from opwitness.kernels_c.options import DEFAULTS
from opwitness.oracles.examiner import Examiner
from opwitness.oracles.user_code import names_a_file
from opwitness.reports.repro_common import Setting


def setup_for(target: str, imports: Sequence[str], timeout: float | None) -> Setup:
    """With the build options of the configuration, for which there are no flags."""
    configured = click.get_current_context().default_map or {}
    return Setup(target, tuple(imports), timeout, configured.get("build", DEFAULTS))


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
