"""What a campaign asks of its jobs."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.fuzz.jobs import Bench
from opwitness.fuzz.known import Recalled
from opwitness.fuzz.op import Op
from opwitness.fuzz.ops import find_schema
from opwitness.fuzz.reachability import with_reachability
from opwitness.fuzz.search import Chunk, ChunkResult, search
from opwitness.fuzz.shrink import describe
from opwitness.fuzz.shrink.complexity import complexity
from opwitness.fuzz.shrink.suspect import Suspect
from opwitness.fuzz.shrink.witness import make_finding
from opwitness.model.case import Case
from opwitness.model.case_file import parse_case_file
from opwitness.model.events import WitnessState
from opwitness.model.finding import Finding, Remembered
from opwitness.model.problem import Problem, SymptomKey, Verdict
from opwitness.model.signature import Signature
from opwitness.oracles.confirmation import FLAKY_TRIES, examine_afresh, within_deadline


class Replayed(NamedTuple):
    """What an earlier run's witness shows now."""

    state: WitnessState | None  # `None` if there was no time to tell.
    finding: Finding | None = None
    suspects: Sequence[Suspect] = ()  # Its other failures.


def search_chunk(
    bench: Bench, deadline: float | None, chunk: Chunk, repeatable: bool
) -> ChunkResult:
    bench.refresh(now=repeatable)
    chunk, op = replace(chunk, deadline=deadline), bench.ops[chunk.op]
    result = search(bench.examiner, op, chunk, bench.scope, bench.recent_calls(op.name))
    result.tally.leaked = bench.examiner.take_leaks()
    return result


def recall(bench: Bench, deadline: float | None, key: SymptomKey) -> Recalled:
    return bench.known.recall(bench.examiner, bench.ops[key[0]], key, deadline)


def shrink_suspect(
    bench: Bench, deadline: float | None, suspect: Suspect, known: Sequence[Signature]
) -> Finding | None:
    examiner, op, path = bench.examiner, bench.ops[suspect.case.op], suspect.symptom.path
    is_under_test = examiner.target.tests(op.name, path)
    if suspect.record:
        finding: Finding | None = _known_finding(bench, op, suspect, suspect.record, deadline)
    elif suspect.is_regression:
        finding = _regression(bench, op, suspect, deadline)
    else:
        # If it proves stateful, it must not shrink into a recorded defect that does not reach it.
        stateful = bench.known.witnesses(examiner, op, (op.name, path, "stateful"), deadline)
        records = (each.record for each in stateful if each.record)
        known = [*known, *(each for each in records if not each.reaches(suspect.occurrence))]
        finding = make_finding(
            examiner, op, suspect, known=known, deadline=deadline, surveys=is_under_test
        )
        # Triage has not held it against the records, or held it against those of another kind.
        if finding and (not is_under_test or finding.problem.symptom.key != suspect.symptom.key):
            finding = bench.known.mark(examiner, op, finding, finding.occurrence)
    return _with_reachability(bench, op, finding)


def _known_finding(
    bench: Bench, op: Op, witness: Suspect, record: Signature, deadline: float | None
) -> Finding:
    finding = make_finding(bench.examiner, op, witness, deadline=deadline)
    if not (finding and finding.shrunk and record.explains(finding.occurrence)):
        target = bench.examiner.target
        finding = describe.as_recorded(target, op, witness.case, witness.problem, record)
    return replace(finding, known=True, signature=replace(finding.signature, extent=record.extent))


def _regression(bench: Bench, op: Op, suspect: Suspect, deadline: float | None) -> Finding | None:
    """No trigger keeps it from shrinking into the recorded defect, so it may stay unshrunk."""
    finding = make_finding(bench.examiner, op, suspect, deadline=deadline, surveys=True)
    if finding is None:
        return None
    recorded = bench.known.witnesses(bench.examiner, op, suspect.symptom.key)
    if complexity(finding.case, finding.features) in (
        complexity(each.case, each.features) for each in recorded
    ):
        extent = finding.signature.extent
        finding = describe.as_it_is(bench.examiner.target, op, suspect.case, suspect.problem)
        signature = replace(finding.signature, extent=extent and replace(extent, passed=""))
        finding = replace(finding, signature=signature)
    words = "passed when a defect with a like trigger was recorded"
    return replace(finding, diagnosis=(*finding.diagnosis, words))


def _with_reachability(bench: Bench, op: Op, finding: Finding | None) -> Finding | None:
    is_asked = bench.scope and bench.scope.reachability
    return with_reachability(op, finding) if finding and is_asked else finding


def replay(bench: Bench, deadline: float | None, remembered: Remembered) -> Replayed:
    examiner, op = bench.examiner, bench.ops[remembered.symptom.op]
    try:
        case = parse_case_file(remembered.case_file, find_schema).case
    except OpwitnessError:  # The op's schema has changed.
        return Replayed("unsupported")
    last_moment = deadline and deadline + examiner.time_limit
    seen = within_deadline(examiner, last_moment, partial(_seen_again, bench, op, case, remembered))
    if seen is None:
        return Replayed(None)
    verdict, problem = seen
    others = [Suspect.of(op, case, each) for each in verdict.problems if each is not problem]
    if problem is None:
        has_passed = verdict.was_run and not verdict.unsupported
        return Replayed("passes" if has_passed else "unsupported", None, others)
    finding = _finding_again(bench, op, Suspect.of(op, case, problem), remembered, deadline)
    finding = finding and bench.known.mark(examiner, op, finding, finding.occurrence)
    return Replayed("fails", _with_reachability(bench, op, finding), others)


def _seen_again(
    bench: Bench, op: Op, case: Case, remembered: Remembered
) -> tuple[Verdict, Problem | None]:
    """Lines move between versions, so any problem of the same path and kind will do."""
    symptom, description = remembered.symptom, remembered.description
    tries = FLAKY_TRIES if description and description.shows.flaky else 2
    for _ in range(tries if remembered.is_open else 1):
        verdict = examine_afresh(bench.examiner, op.semantics, case, symptom.path)
        if alike := [each for each in verdict.problems if each.symptom.key == symptom.key]:
            return verdict, min(alike, key=lambda each: each.symptom.output != symptom.output)
    return verdict, None


def _finding_again(
    bench: Bench, op: Op, suspect: Suspect, remembered: Remembered, deadline: float | None
) -> Finding | None:
    """A witness that fails just as it did is not shrunk again."""
    examiner, description, problem = bench.examiner, remembered.description, suspect.problem
    surveys = examiner.target.tests(op.name, problem.symptom.path)
    if description is None or description.shows.change_in(problem):
        return make_finding(examiner, op, suspect, deadline=deadline, surveys=surveys)
    finding = describe.as_described(examiner.target, op, suspect.case, problem, description)
    evidence = partial(describe.with_evidence, examiner, op, finding)
    return within_deadline(examiner, deadline, evidence) or finding
