"""Runs cases to find out what a corpus should record of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from opwitness.cli import session
from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus import Listing
from opwitness.fuzz.gate import run_gate
from opwitness.fuzz.jobs import Bench, LocalJobs, results_in_order
from opwitness.fuzz.known import precise_records
from opwitness.fuzz.ops import all_ops, find_schema
from opwitness.fuzz.setup import Setup
from opwitness.fuzz.shrink.describe import records_for
from opwitness.model.case_file import read_case_file
from opwitness.model.expectation import Expectation
from opwitness.model.gate_result import CaseResult
from opwitness.model.target_names import located
from opwitness.oracles.examiner import Examiner

# A record that states no more than its path and kind, with those that take its place.
Replacements = list[tuple[Expectation, list[Expectation]]]


def record_what_they_show(setup: Setup, given: Listing, *, may_excuse: bool) -> None:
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
    with setup.open() as examiner:
        for result in run_gate(examiner, unjudged):
            path, summary, target = result.path, given.cases[result.path], examiner.target
            if result.skipped and not result.others:
                raise OpwitnessError(f"{path}: nothing was compared, because {result.skipped}")
            bare = [
                replace(entry, shows=entry.shows and replace(entry.shows, flaky=result.is_flaky))
                for entry in records_for(target, [*result.failures, *result.others])
            ]
            expect = [each for entry in bare for each in _precise(examiner, path, entry) or [entry]]
            targets = summary.targets if result.skipped else (*summary.targets, target.name)
            given.cases[path] = replace(summary, expect=(*summary.expect, *expect), targets=targets)


def as_regressions(setup: Setup, given: Listing) -> dict[Path, str]:
    """The target on which each case is to pass. Notes in each case that the target has run it."""
    meant, unproven = {}, Listing()
    for path, summary in given.cases.items():
        recorded = list(dict.fromkeys(entry.target for entry in summary.expect))
        is_its_own = session.run_of(path) or (session.has_default_target() and len(recorded) == 1)
        if recorded and is_its_own:
            meant[path] = located(recorded[0], path)
            given.cases[path] = replace(summary, targets=(*summary.targets, recorded[0]))
        else:
            meant[path], unproven.cases[path] = setup.target, summary
    for path in _those_that_run(setup, unproven):
        given.cases[path] = replace(
            given.cases[path], targets=(*given.cases[path].targets, setup.target)
        )
    return meant


def _those_that_run(setup: Setup, listing: Listing) -> list[Path]:
    if not listing.cases:
        return []
    try:
        examiner = setup.open()
    except OpwitnessError as error:
        advice = "`opwitness corpus pin` notes later which cases it runs"
        click.echo(f"warning: {setup.target} did not load; {advice}: {error}", err=True)
        return []
    with examiner:
        return [result.path for result in run_gate(examiner, listing) if not result.skipped]


def pinned(
    examiner: Examiner, results: Sequence[CaseResult], jobs: int
) -> Iterator[tuple[Path, Replacements]]:
    """For each case that the gate ran."""
    ran = [result for result in results if not (result.skipped or result.error)]
    pool = LocalJobs(Bench(examiner, all_ops()), jobs)
    try:
        yield from zip((r.path for r in ran), results_in_order(pool, _pin, ran), strict=True)
    finally:
        pool.close()


def _pin(bench: Bench, deadline: None, result: CaseResult) -> Replacements:
    tests = bench.examiner.target.tests
    vague = [e for e in result.excuses if not e.trigger and tests(result.op, e.path)]
    vague = [entry for at, entry in enumerate(vague) if entry not in vague[:at]]
    return [(entry, _precise(bench.examiner, result.path, entry)) for entry in vague]


def _precise(examiner: Examiner, path: Path, entry: Expectation) -> list[Expectation]:
    stored = read_case_file(path, find_schema)
    if not examiner.target.tests(stored.case.op, entry.path):
        return []
    return precise_records(examiner, all_ops()[stored.case.op], stored, entry)
