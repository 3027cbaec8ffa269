"""Runs cases to find out what a corpus should record of them."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from opwitness.cli import session
from opwitness.cli.messages import warn
from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus.files import Listing
from opwitness.fuzz.corpus.known import precise_records
from opwitness.fuzz.engine.gate import run_gate
from opwitness.fuzz.engine.jobs import LocalJobs, WorkerContext, results_in_order
from opwitness.fuzz.engine.target_options import TargetOptions
from opwitness.fuzz.ops.case_files import read_case
from opwitness.fuzz.ops.registry import every_op, known_op
from opwitness.fuzz.triage.describe import records_for
from opwitness.model.expectation import Expectation
from opwitness.model.gate_result import CaseResult
from opwitness.model.target_names import located, on_device
from opwitness.oracles.runner import Runner

# A record that states no more than its path and kind, with those that take its place.
Replacements = list[tuple[Expectation, list[Expectation]]]


def record_what_they_show(setup: TargetOptions, given: Listing, *, may_excuse: bool) -> None:
    """Give each case that lists no defect the records of those that it shows.

    With `may_excuse`, a case outside a run's folder gains them even if it lists others.
    """
    runs_all = may_excuse and not session.has_default_target()
    unjudged = Listing(
        {
            path: each
            for path, each in given.cases.items()
            if not each.expect or (runs_all and not session.run_of(path))
        }
    )
    if not unjudged.cases:
        return
    with setup.open() as runner:
        for result in run_gate(runner, unjudged):
            path, summary, target = result.path, given.cases[result.path], runner.target
            if result.skipped and not result.others:
                raise OpwitnessError(f"{path}: nothing was compared, because {result.skipped}")
            bare = [
                replace(entry, shows=entry.shows and replace(entry.shows, flaky=result.is_flaky))
                for entry in records_for(target, [*result.failures, *result.others])
            ]
            expect = [each for entry in bare for each in _precise(runner, path, entry) or [entry]]
            targets = summary.targets if result.skipped else (*summary.targets, target.subject)
            given.cases[path] = replace(summary, expect=(*summary.expect, *expect), targets=targets)


def as_regressions(setup: TargetOptions, given: Listing) -> dict[Path, str]:
    """The target on which each case is to pass. Notes in each case that the target has run it."""
    meant, unproven, subject = {}, Listing(), on_device(setup.target, setup.device)
    for path, summary in given.cases.items():
        recorded = list(dict.fromkeys(entry.target for entry in summary.expect))
        is_its_own = session.run_of(path) or (session.has_default_target() and len(recorded) == 1)
        if recorded and is_its_own:
            meant[path] = located(recorded[0], path)
            given.cases[path] = replace(summary, targets=(*summary.targets, recorded[0]))
        else:
            meant[path], unproven.cases[path] = subject, summary
    for path in _those_that_run(setup, unproven):
        summary = given.cases[path]
        given.cases[path] = replace(summary, targets=(*summary.targets, subject))
    return meant


def _those_that_run(setup: TargetOptions, listing: Listing) -> list[Path]:
    if not listing.cases:
        return []
    try:
        runner = setup.open()
    except OpwitnessError as error:
        advice = "`opwitness corpus pin` notes later which cases it runs"
        warn(f"{setup.target} did not load; {advice}: {error}")
        return []
    with runner:
        return [result.path for result in run_gate(runner, listing) if not result.skipped]


def pinned(
    runner: Runner, results: Sequence[CaseResult], jobs: int
) -> Iterator[tuple[Path, Replacements]]:
    """The precise records for each case that the gate ran."""
    ran = [result for result in results if not (result.skipped or result.error)]
    with closing(LocalJobs(WorkerContext(runner, every_op()), jobs)) as pool:
        yield from zip((r.path for r in ran), results_in_order(pool, _pin, ran), strict=True)


def _pin(context: WorkerContext, deadline: None, result: CaseResult) -> Replacements:
    tests = context.runner.target.tests
    vague = [e for e in result.excuses if not e.trigger and tests(result.op, e.path)]
    vague = [entry for at, entry in enumerate(vague) if entry not in vague[:at]]
    return [(entry, _precise(context.runner, result.path, entry)) for entry in vague]


def _precise(runner: Runner, path: Path, entry: Expectation) -> list[Expectation]:
    stored = read_case(path)
    if not runner.target.tests(stored.case.op, entry.path):
        return []
    return precise_records(runner, known_op(stored.case.op), stored, entry)
