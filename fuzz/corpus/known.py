"""The defects that a corpus records, as a search consults them."""

import datetime
import time
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from opwitness.fuzz.corpus.files import Listing, read_case_text
from opwitness.fuzz.generation.features import count_unusual
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.case_files import parse_case
from opwitness.fuzz.triage.candidate import Candidate, Recalled
from opwitness.fuzz.triage.describe import unusual_route
from opwitness.fuzz.triage.survey import regressions
from opwitness.fuzz.triage.witness import make_finding
from opwitness.model import witness_notes
from opwitness.model.case_file import CaseFile
from opwitness.model.error_size import limit_for
from opwitness.model.expectation import Expectation, Platform, Showing
from opwitness.model.extent import Extent, Occurrence
from opwitness.model.finding import Finding
from opwitness.model.problem import Problem, SymptomKey
from opwitness.model.signature import Signature
from opwitness.oracles.confirmation import FLAKY_TRIES, confirm, run_afresh, within_deadline
from opwitness.oracles.runner import Runner

# What reading a record may take past the deadline, since the verdict rests on it.
_SECONDS_TO_RECALL = 5.0


class Record(NamedTuple):
    case_file: str
    entry: Expectation


class KnownDefects:
    """A corpus's records. Each counts only while its case shows the defect, and no worse.

    A case that records no defect is a regression test: if it fails again, that is news.
    """

    def __init__(self, records: Iterable[tuple[str, Record]] = ()) -> None:
        self._records: dict[SymptomKey, list[Record]] = {}
        for op, record in records:
            self._records.setdefault((op, record.entry.path, record.entry.kind), []).append(record)
        self._witnesses: dict[SymptomKey, list[Candidate]] = {}

    @classmethod
    def listed_in(
        cls, listing: Listing, environment: Platform, ops: Collection[str]
    ) -> "KnownDefects":
        today = datetime.date.today()
        return cls(
            (summary.op, Record(read_case_text(path), entry))
            for path, summary in listing.cases.items()
            for entry in summary.expect
            if summary.op in ops
            and entry.applies(environment, path)
            and not entry.has_expired(today)
        )

    @property
    def keys(self) -> set[SymptomKey]:
        return set(self._records)

    def witnesses(
        self, runner: Runner, op: Op, key: SymptomKey, deadline: float | None = None
    ) -> list[Candidate]:
        if key not in self._witnesses:
            recalled = (_recall(runner, op, r, deadline) for r in self._records.get(key, ()))
            self._witnesses[key] = [witness for each in recalled for witness in each]
        return self._witnesses[key]

    def recall(self, runner: Runner, op: Op, key: SymptomKey, deadline: float | None) -> Recalled:
        witnesses = self.witnesses(runner, op, key, deadline)
        search = partial(_regressions, runner, op, witnesses)
        return Recalled(witnesses, within_deadline(runner, _extended(deadline), search) or [])

    def mark(self, runner: Runner, op: Op, finding: Finding, seen: Occurrence) -> Finding:
        """The finding, as known if a record excuses `seen`, one of its failures."""
        for witness in self.witnesses(runner, op, finding.signature.symptom.key):
            record = witness.record
            assert record
            # PyTorch's own defects decide no verdict here, and so are not surveyed.
            alike = replace(record, extent=None, is_recorded=False)
            is_alike = not finding.under_test and alike.absorbs(finding.signature, seen)
            if is_alike or record.explains(seen):
                extent = record.extent if finding.under_test else None
                signature = replace(finding.signature, extent=extent)
                return replace(finding, known=True, signature=signature)
        return finding


def _extended(deadline: float | None) -> float | None:
    return deadline and max(deadline, time.time() + _SECONDS_TO_RECALL)


def _recall(runner: Runner, op: Op, record: Record, deadline: float | None) -> list[Candidate]:
    stored, entry = parse_case(record.case_file), record.entry
    witnesses = []
    for problem in _recorded_problems(runner, op, stored, entry):
        candidate = Candidate.of(op, stored.case, problem)
        extent = entry.trigger or _worked_out(runner, op, candidate, stored, entry, deadline)[0]
        signature = Signature.of(extent.routes[0], candidate.occurrence)
        signature = replace(signature, routes=extent.routes, extent=extent, is_recorded=True)
        witnesses.append(replace(candidate, record=signature))
    return witnesses


def precise_records(
    runner: Runner, op: Op, stored: CaseFile, entry: Expectation
) -> list[Expectation]:
    """The record, saying all that can be found out, for each defect of the case that it excuses."""
    records = []
    for problem in _recorded_problems(runner, op, stored, entry):
        candidate = Candidate.of(op, stored.case, problem)
        extent, finding = _worked_out(runner, op, candidate, stored, entry, None)
        is_flaky = entry.is_flaky or (finding is not None and finding.rate < 1)
        is_steady = finding is not None and not finding.reads_stray_memory
        shows = Showing.of(problem, is_steady=is_steady, flaky=is_flaky)
        records.append(replace(entry, shows=shows, trigger=extent))
    return records


def _recorded_problems(
    runner: Runner, op: Op, stored: CaseFile, entry: Expectation
) -> list[Problem]:
    for _ in range(FLAKY_TRIES if entry.is_flaky else 2):
        found = run_afresh(runner, op.spec, stored.case, entry.path).problems
        if problems := [p for p in found if witness_notes.is_record_of(stored.note, entry, p)]:
            return problems
    return []


def _worked_out(
    runner: Runner,
    op: Op,
    candidate: Candidate,
    stored: CaseFile,
    entry: Expectation,
    deadline: float | None,
) -> tuple[Extent, Finding | None]:
    """The extent for a record that states none, from the code as it is now."""
    surveys = runner.target.tests(op.name, entry.path)
    finding = make_finding(runner, op, candidate, deadline=_extended(deadline), surveys=surveys)
    route = unusual_route(candidate.features)
    if finding and not _has_spread(stored, entry, candidate, finding):
        if extent := finding.signature.extent:
            passed = extent.passed if finding.case == stored.case else ""
            # The stored case may be larger than the witness, and so err more.
            error, limit = candidate.problem.error, extent.limit
            limit = limit.joined(error) if limit and error else limit
            return replace(
                extent.widened(candidate.occurrence), passed=passed, limit=limit
            ), finding
        route = finding.signature.routes[0]
    error = candidate.problem.error
    limit = error and limit_for(error, (), may_overflow=False)
    return replace(Extent.of(route, candidate.occurrence), limit=limit), finding


def _has_spread(stored: CaseFile, entry: Expectation, before: Candidate, now: Finding) -> bool:
    """Whether a fully shrunk witness can now be made plainer, so that more calls fail."""
    is_plainer = count_unusual(now.features) < count_unusual(before.features)
    return is_plainer and witness_notes.is_shrunk_witness(stored.note, entry)


def _regressions(runner: Runner, op: Op, witnesses: list[Candidate]) -> list[Candidate]:
    """For each record, the smallest case that has begun to fail and that only it would excuse."""
    found = []
    for witness in witnesses:
        record = witness.record
        assert record and record.extent
        others = [each.record for each in witnesses if each.record and each is not witness]
        failing = regressions(runner, op, witness.case, record.symptom.key, record.extent)
        for case, problem in sorted(failing, key=lambda each: each[0].elements):
            candidate = replace(Candidate.of(op, case, problem), is_regression=True)
            if (
                record.explains(candidate.occurrence)
                and not any(each.explains(candidate.occurrence) for each in others)
                and confirm(runner, op.spec, case, problem.symptom, tries=1)
            ):
                found.append(candidate)
                break
    return found
