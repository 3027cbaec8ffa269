"""What a campaign asks of its jobs."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus import pytorch_defects
from opwitness.fuzz.engine.chunk import Chunk, ChunkResult
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.engine.reachability import with_reachability
from opwitness.fuzz.engine.revisit import revisit, tries_for
from opwitness.fuzz.engine.search import search
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.case_files import parse_case
from opwitness.fuzz.shrink.sort_key import sort_key
from opwitness.fuzz.triage import describe
from opwitness.fuzz.triage.candidate import Candidate, Recalled
from opwitness.fuzz.triage.witness import make_finding, rated_again, surveyed
from opwitness.model.events import WitnessState
from opwitness.model.finding import Finding, Remembered
from opwitness.model.kinds import as_stateful
from opwitness.model.problem import SymptomKey
from opwitness.model.signature import Signature
from opwitness.oracles.confirmation import confirm, within_deadline
from opwitness.oracles.runner import Runner
from opwitness.oracles.sandbox.process import take_leaks


class Replayed(NamedTuple):
    """What an earlier run's witness shows now."""

    state: WitnessState | None  # `None` if there was no time to tell.
    finding: Finding | None = None
    candidates: Sequence[Candidate] = ()  # Its other failures.


def search_chunk(
    context: WorkerContext, deadline: float | None, chunk: Chunk, repeatable: bool
) -> ChunkResult:
    context.refresh(now=repeatable)
    chunk, op = replace(chunk, deadline=deadline), context.ops[chunk.op]
    result = search(context.runner, op, chunk, context.space, context.recent_calls(op.name))
    result.tally.leaked = take_leaks()
    return result


def recall(context: WorkerContext, deadline: float | None, key: SymptomKey) -> Recalled:
    return context.known.recall(context.runner, context.ops[key[0]], key, deadline)


def shrink_candidate(
    context: WorkerContext,
    deadline: float | None,
    candidate: Candidate,
    known: Sequence[Signature],
    postpones_survey: bool = False,
) -> Finding | None:
    runner, op, path = context.runner, context.ops[candidate.case.op], candidate.symptom.path
    is_under_test = runner.target.tests(op.name, path)
    if candidate.record:
        finding: Finding | None = _known_finding(context, op, candidate, candidate.record, deadline)
    elif candidate.is_regression:
        finding = _regression(context, op, candidate, deadline)
    elif is_under_test or not (finding := _as_pytorchs_known_defect(runner, op, candidate)):
        # If it proves stateful, it must not shrink into a recorded defect that does not reach it.
        stateful = context.known.witnesses(runner, op, as_stateful(candidate.symptom).key, deadline)
        records = (each.record for each in stateful if each.record)
        known = [*known, *(each for each in records if not each.reaches(candidate.occurrence))]
        finding = make_finding(
            runner,
            op,
            candidate,
            known=known,
            deadline=deadline,
            surveys=is_under_test,
            postpones_survey=postpones_survey and not known,
        )
        # Triage has not matched it with the records, or only with those of another kind.
        if finding and (not is_under_test or finding.problem.symptom.key != candidate.symptom.key):
            finding = context.known.mark(runner, op, finding, finding.occurrence)
    return _with_reachability(context, op, finding)


def survey_finding(context: WorkerContext, deadline: float | None, finding: Finding) -> Finding:
    return surveyed(context.runner, context.ops[finding.case.op], finding, deadline)


def _as_pytorchs_known_defect(runner: Runner, op: Op, candidate: Candidate) -> Finding | None:
    """The finding for a defect that comes with opwitness, from its stored witness."""
    for defect in pytorch_defects.explaining(candidate.occurrence):
        case, description = parse_case(defect.case_file).case, defect.description
        problem = confirm(runner, op.spec, case, description.signature.symptom, tries=1)
        if problem and not description.shows.change_in(problem):
            finding = describe.as_described(runner.target, op, case, problem, description)
            return replace(describe.with_evidence(runner, op, finding), known=True)
    return None


def _known_finding(
    context: WorkerContext, op: Op, witness: Candidate, record: Signature, deadline: float | None
) -> Finding:
    finding = make_finding(context.runner, op, witness, deadline=deadline)
    if not (finding and finding.shrunk and record.explains(finding.occurrence)):
        target = context.runner.target
        finding = describe.as_recorded(target, op, witness.case, witness.problem, record)
    return replace(finding, known=True, signature=replace(finding.signature, extent=record.extent))


def _regression(
    context: WorkerContext, op: Op, candidate: Candidate, deadline: float | None
) -> Finding | None:
    """The finding for a regression. It stays unshrunk if it shrinks into the recorded defect."""
    finding = make_finding(context.runner, op, candidate, deadline=deadline, surveys=True)
    if finding is None:
        return None
    recorded = context.known.witnesses(context.runner, op, candidate.symptom.key)
    if sort_key(finding.case, finding.features) in (
        sort_key(each.case, each.features) for each in recorded
    ):
        extent = finding.signature.extent
        finding = describe.as_unshrunk(context.runner.target, op, candidate.case, candidate.problem)
        signature = replace(finding.signature, extent=extent and replace(extent, passed=""))
        finding = replace(finding, signature=signature)
    words = "passed when a defect with a like trigger was recorded"
    return replace(finding, diagnosis=(*finding.diagnosis, words))


def _with_reachability(context: WorkerContext, op: Op, finding: Finding | None) -> Finding | None:
    is_asked = context.space and context.space.reachability
    return with_reachability(op, finding) if finding and is_asked else finding


def replay(context: WorkerContext, deadline: float | None, remembered: Remembered) -> Replayed:
    runner, op = context.runner, context.ops[remembered.symptom.op]
    try:
        case = parse_case(remembered.case_file).case
    except OpwitnessError:  # The op's schema has changed.
        return Replayed("unsupported")
    last_moment = deadline and deadline + runner.time_limit
    is_flaky = bool(remembered.description and remembered.description.shows.flaky)
    tries = tries_for(is_flaky=is_flaky) if remembered.is_open else 1
    again = partial(revisit, runner, op.spec, case, remembered.symptom, tries)
    seen = within_deadline(runner, last_moment, again)
    if seen is None:
        return Replayed(None)
    state, verdict, problem = seen
    others = [Candidate.of(op, case, each) for each in verdict.problems if each is not problem]
    if problem is None:
        return Replayed(state, None, others)
    finding = _finding_again(context, op, Candidate.of(op, case, problem), remembered, deadline)
    if finding and not finding.under_test and pytorch_defects.explaining(finding.occurrence):
        finding = replace(finding, known=True)
    elif finding:
        finding = context.known.mark(runner, op, finding, finding.occurrence)
    return Replayed("fails", _with_reachability(context, op, finding), others)


def _finding_again(
    context: WorkerContext,
    op: Op,
    candidate: Candidate,
    remembered: Remembered,
    deadline: float | None,
) -> Finding | None:
    """The finding for a replayed witness. If it fails as before, it is not shrunk again."""
    runner, description, problem = context.runner, remembered.description, candidate.problem
    surveys = runner.target.tests(op.name, problem.symptom.path)
    if description is None or description.shows.change_in(problem):
        return make_finding(runner, op, candidate, deadline=deadline, surveys=surveys)
    finding = describe.as_described(runner.target, op, candidate.case, problem, description)
    evidence = partial(describe.with_evidence, runner, op, finding)
    finding = within_deadline(runner, deadline, evidence) or finding
    return rated_again(runner, op, finding, deadline) if surveys else finding
