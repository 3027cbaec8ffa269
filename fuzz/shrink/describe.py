"""Puts together what a finding says of its witness."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from opwitness.fuzz.features import features_of, is_unusual
from opwitness.fuzz.op import Op
from opwitness.fuzz.shrink.diagnosis import diagnose, reads_stray_memory
from opwitness.fuzz.shrink.pursuit import Pursuit
from opwitness.fuzz.shrink.survey import survey
from opwitness.fuzz.shrink.trigger import find_trigger
from opwitness.fuzz.shrink.trigger_words import Trigger, listing
from opwitness.model.case import Case
from opwitness.model.expectation import Expectation, Showing
from opwitness.model.extent import Occurrence
from opwitness.model.finding import Description, Finding
from opwitness.model.problem import Problem
from opwitness.model.routes import Features, Route
from opwitness.model.signature import Signature, marks_for
from opwitness.oracles.confirmation import reproduction_rate
from opwitness.oracles.examiner import Examiner
from opwitness.oracles.targets.base import Target
from opwitness.oracles.torch_internals import decomposition_tables

NOT_SHRUNK = "not fully shrunk"


def describe(pursuit: Pursuit, problem: Problem) -> Finding:
    """The finding for a shrunk witness. `problem` is what a fresh process showed for it."""
    examiner, op = pursuit.examiner, pursuit.op
    trigger = find_trigger(pursuit)
    case = pursuit.case.with_plan(source=problem.plan or pursuit.case.plan.source)
    is_stray = not pursuit.is_frugal and reads_stray_memory(examiner, op, case, problem)
    rate = reproduction_rate(examiner, op.semantics, case, problem.symptom)
    is_steady = not is_stray and problem.error == pursuit.problem.error
    description = Description(
        signature_for(trigger.route, Occurrence.of(problem, trigger.features)),
        Showing.of(problem, is_steady=is_steady, flaky=rate < 1),
        trigger.words(op, case) if pursuit.is_minimal else NOT_SHRUNK,
        (*(diagnose(examiner, op, case, problem) if pursuit.is_minimal else ()), *_tables(problem)),
        is_stray,
        rate,
    )
    return with_evidence(
        examiner, op, as_described(examiner.target, op, case, problem, description)
    )


def _tables(problem: Problem) -> list[str]:
    """For a decomposition: who uses it."""
    if problem.symptom.path != "decomposition":
        return []
    if tables := decomposition_tables(problem.symptom.op):
        return [f"is in the default table of {listing(tables)}"]
    return ["is in neither export's default table nor Inductor's"]


def with_extent(pursuit: Pursuit, finding: Finding, others: Sequence[Signature]) -> Finding:
    extent = survey(pursuit, finding.signature, others)
    shows = finding.shows[0].shows
    if finding.rate < 1 or finding.reads_stray_memory:  # That a case passed may then be luck.
        extent = replace(extent, passed="")
    if not (shows and shows.error):
        extent = replace(extent, limit=None)
    return replace(finding, signature=replace(finding.signature, extent=extent))


def signature_for(route: Route, witness: Occurrence) -> Signature:
    return Signature(witness.symptom, (route,), marks=marks_for(route, witness))


def unusual_route(features: Features) -> Route:
    return {name: (value,) for name, value in features.items() if is_unusual(name, value)}


def as_it_is(target: Target, op: Op, case: Case, problem: Problem, rate: float = 1.0) -> Finding:
    """The finding for a case that was not shrunk. It runs nothing."""
    features = features_of(op, case)
    signature = signature_for(unusual_route(features), Occurrence.of(problem, features))
    shows = Showing.of(problem, is_steady=rate == 1, flaky=rate < 1)
    description = Description(signature, shows, NOT_SHRUNK, rate=rate)
    return as_described(target, op, case, problem, description)


def as_recorded(target: Target, op: Op, case: Case, problem: Problem, record: Signature) -> Finding:
    """The finding for a corpus's witness, from its record alone. It runs nothing."""
    words = Trigger(record.routes[0], {}, features_of(op, case)).words(op, case)
    description = Description(record, Showing.of(problem, is_steady=False), words)
    return as_described(target, op, case, problem, description)


def as_described(
    target: Target, op: Op, case: Case, problem: Problem, description: Description
) -> Finding:
    symptom = problem.symptom
    owner = target.owner(op.name, symptom.path)
    return Finding(
        replace(description.signature, symptom=symptom, is_recorded=False),
        case,
        op.schema,
        problem,
        description.trigger,
        features_of(op, case),
        shows=(Expectation(owner, symptom.path, symptom.kind, shows=description.shows),),
        diagnosis=description.diagnosis,
        reads_stray_memory=description.reads_stray_memory,
        rate=description.rate,
        is_illegal=any(op.semantics.broken_rules(case)) or bool(symptom.rule or case.plan.dtypes),
        shrunk=description.trigger != NOT_SHRUNK,
        under_test=target.tests(op.name, symptom.path),
    )


def with_evidence(examiner: Examiner, op: Op, finding: Finding) -> Finding:
    """Adds what each path gives for the witness, and whatever else is wrong with it."""
    case, problem = finding.case, finding.problem
    if problem.symptom.kind == "hang" or case.plan.huge:  # It would cost its whole limit again.
        return finding
    others = examiner.examine(op.semantics, [case])[0].problems
    more = records_for(examiner.target, (p for p in others if p.symptom != problem.symptom))
    outcomes = {} if case.plan.separate else examiner.outcomes(op.semantics, case, problem)
    return replace(finding, shows=(finding.shows[0], *more), outcomes=outcomes)


def records_for(target: Target, problems: Iterable[Problem]) -> tuple[Expectation, ...]:
    """For problems that were seen once. A gross error in PyTorch may come of stray memory."""
    records = []
    for problem in problems:
        op, path, kind = problem.symptom.key
        is_steady = path == "kernel" or not (problem.error and problem.error.is_gross)
        shows = Showing.of(problem, is_steady=is_steady)
        records.append(Expectation(target.owner(op, path), path, kind, shows=shows))
    return tuple(records)
