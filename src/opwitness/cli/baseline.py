"""Replays the witnesses of a baseline's findings that a later run lacks."""

from collections.abc import Sequence
from pathlib import Path

from opwitness.cli import session
from opwitness.errors import OpwitnessError
from opwitness.fuzz.engine.revisit import revisit, tries_for
from opwitness.fuzz.engine.target_options import TargetOptions
from opwitness.fuzz.ops.case_files import parse_case
from opwitness.fuzz.ops.registry import find_op
from opwitness.model.expectation import Platform
from opwitness.model.paths import path_of
from opwitness.model.run import Entry, Run
from opwitness.model.target_names import on_device
from opwitness.oracles.runner import Runner
from opwitness.reports import words


def why_not_fixed(
    witnesses: Sequence[tuple[Entry, str]],
    later: Run,
    folders: Sequence[Path],
    setup: TargetOptions,
) -> dict[str, str | None]:
    """By id, why each finding is not fixed, or `None` if its case file now passes."""

    def for_all(cause: str) -> dict[str, str | None]:
        return {entry.id: words.not_replayed(cause) for entry, _ in witnesses}

    try:
        runner = session.options_to_replay(folders, setup).open()
    except OpwitnessError as error:
        return for_all(f"the target did not load: {error}")
    with runner:
        if difference := _difference(later, runner.target.environment):
            return for_all(difference)
        return {entry.id: _why_open(runner, entry, text) for entry, text in witnesses}


def _difference(run: Run, here: Platform) -> str | None:
    """How this installation is not the one that the run tested."""
    for name, version in run.versions.items():
        if name != "opwitness" and (installed := here.versions.get(name, "none")) != version:
            return f"the later run had {name} {version}, and this installation has {installed}"
    if run.arch != here.arch:
        return f"the later run was of {run.subject}, and this is of another architecture"
    if on_device("", run.device) != on_device("", here.device):
        return f"the later run was of {run.subject}, and this is of {here.subject}"
    if run.cpu and run.cpu != here.cpu:
        return f"the later run used {run.cpu}, and this host uses {here.cpu}"
    return None


def _why_open(runner: Runner, entry: Entry, case_file: str) -> str | None:
    op, symptom = find_op(entry.op), entry.signature.symptom
    if op is None or not runner.target.has(op.spec) or path_of(entry) not in runner.executors:
        return words.NOW_UNSUPPORTED
    try:
        stored = parse_case(case_file)
        if stored.case.op != entry.op:
            return words.not_replayed("its case file is of another op")
        seen = revisit(runner, op.spec, stored.case, symptom, tries_for(is_flaky=entry.flaky))
    except OpwitnessError as error:
        return words.not_replayed(str(error))
    if seen.state == "fails":
        return "its witness still fails"
    recorded = {(each.path, each.kind) for each in stored.expect}
    for problem in seen.verdict.problems:
        if problem.symptom.path == entry.path and problem.symptom.key[1:] not in recorded:
            return f"its witness now fails in another way ({problem.symptom.kind})"
    if seen.state == "allowed":
        return words.NOW_ALLOWED
    return None if seen.state == "passes" else words.NOW_UNSUPPORTED
