"""What commands share once a target is loaded."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus import KnownDefects, read_cases
from opwitness.fuzz.custom.model_file import calls_in_model
from opwitness.fuzz.guidance.knowledge import Knowledge
from opwitness.fuzz.ops import all_ops, find_schema
from opwitness.fuzz.setup import Setup
from opwitness.kernels_c.options import DEFAULTS
from opwitness.model.case import Args
from opwitness.model.case_file import parse_case_file
from opwitness.model.finding import Remembered
from opwitness.model.run import Run
from opwitness.model.trace import merge_coverage
from opwitness.oracles.examiner import Examiner
from opwitness.oracles.targets.base import Target
from opwitness.oracles.user_code import names_a_file
from opwitness.reports.history import History
from opwitness.reports.repro_common import Setting


def setup_for(target: str, imports: Sequence[str], timeout: float | None) -> Setup:
    """With the build options of the configuration, for which there are no flags."""
    configured = click.get_current_context().default_map or {}
    return Setup(target, tuple(imports), timeout, configured.get("build", DEFAULTS))


def read_examples(places: Sequence[Path]) -> dict[str, list[Args]]:
    given = read_cases(places)
    given.errors |= given.without_record
    given.require_readable()
    if places and not given.cases:
        raise OpwitnessError(f"no example calls in {', '.join(map(str, places))}")
    examples: dict[str, list[Args]] = {}
    for path, stored in given.cases.items():
        if stored.case.op not in all_ops():
            raise OpwitnessError(f"{path}: {stored.case.op} is not loaded; --import loads it")
        examples.setdefault(stored.case.op, []).extend(stored.case.calls)
    return examples


def read_model(path: Path, target: Target) -> tuple[dict[str, list[Args]], dict[str, str]]:
    """The calls of the ops that can be fuzzed, and the reason for each of the others."""
    calls, lacking = calls_in_model(path), {}
    for name in list(calls):
        op = all_ops().get(name)
        is_lacking = bool(
            target.kernels and not target.is_lowered and name not in target.kernels.ops
        )
        if op is None or not target.has(op.semantics):
            is_lacking |= op is not None
            lacking[name] = (
                "the target lacks it" if is_lacking else "opwitness has no record for it"
            )
            del calls[name]
    if not calls:
        used = ", ".join(lacking) or "none"
        raise OpwitnessError(f"{target.name} has none of the ops of {path}, which uses {used}")
    return calls, lacking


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


def recall(history: History | None, run: Run, knowledge: Mapping[str, Knowledge]) -> None:
    for op, stored in history.genomes(run).items() if history else ():
        if op in knowledge:
            knowledge[op].absorb(Knowledge.from_stored(stored))


def keep(
    history: History | None, run: Run, knowledge: Mapping[str, Knowledge], target: Target
) -> None:
    """Note in the run which lines it reached, and in history the draws that led there."""
    if target.kernels:
        blocks = {block for known in knowledge.values() for block, _ in known.edges}
        run.lines = merge_coverage(run.lines, target.kernels.line_coverage(knowledge, blocks))
    if history:
        history.keep_genomes(run, {op: known.stored() for op, known in knowledge.items()})
