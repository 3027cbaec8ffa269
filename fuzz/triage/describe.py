"""Puts together what a finding says of its witness."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from opwitness.errors import listing
from opwitness.fuzz.generation.features import features_of, is_unusual
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.triage import interpreted
from opwitness.fuzz.triage.diagnosis import SHARED_MISTAKES, diagnose, reads_stray_memory
from opwitness.fuzz.triage.extremes import has_extreme_numbers, without_examples_values
from opwitness.fuzz.triage.priority import rate_failure
from opwitness.fuzz.triage.reproducer import Reproducer
from opwitness.fuzz.triage.survey import survey
from opwitness.fuzz.triage.trigger import find_trigger
from opwitness.fuzz.triage.trigger_words import Trigger
from opwitness.fuzz.triage.worst import Failure, as_failure, find_worst
from opwitness.model.case import Case
from opwitness.model.causes import causes_of
from opwitness.model.expectation import Expectation, Showing
from opwitness.model.extent import Occurrence
from opwitness.model.finding import Description, Finding, Worst
from opwitness.model.kinds import CRASH, kind_of
from opwitness.model.paths import FAKE, path_of
from opwitness.model.priority import LEVELS, Priority, is_at_least
from opwitness.model.problem import Problem
from opwitness.model.routes import Features, Route
from opwitness.model.signature import Signature
from opwitness.oracles.confirmation import reproduction_rate
from opwitness.oracles.pytorch.internals import decomposition_tables
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.target import Target

NOT_SHRUNK = "not fully shrunk"


def describe(reproducer: Reproducer, problem: Problem) -> Finding:
    """The finding for a shrunk witness. `problem` is what a fresh process showed for it."""
    runner, op = reproducer.runner, reproducer.op
    trigger = find_trigger(reproducer)
    case = reproducer.case.with_plan(source=problem.plan or reproducer.case.plan.source)
    is_stray = reproducer.effort.samples and reads_stray_memory(runner, op, case, problem)
    rate = reproduction_rate(runner, op.spec, case, problem.symptom)
    is_steady = not is_stray and problem.error == reproducer.problem.error
    witness = as_failure(reproducer, case, problem)
    worst, alike = witness, list[Failure]()
    if reproducer.effort.explains and rate == 1 and not is_stray:
        worst, alike = find_worst(reproducer, witness)
    trigger = trigger.without_values_missing_in([e.features for e in alike], worst.features)
    signature = Signature.of(trigger.route, Occurrence.of(problem, trigger.features))
    shows = Showing.of(problem, is_steady=is_steady, flaky=rate < 1)
    words, diagnosis = NOT_SHRUNK, tuple(_tables(problem))
    if reproducer.shrinker.is_minimal:
        words, diagnosis = trigger.words(op, case), diagnose(runner, op, case, problem) + diagnosis
    diagnosis += interpreted.remarks(case, problem)
    problem = interpreted.with_stock_verdict(runner, op, case, problem)
    priority = min(witness.priority, worst.priority, key=lambda each: LEVELS.index(each.level))
    description = Description(signature, shows, words, diagnosis, is_stray, rate, priority)
    finding = as_described(runner.target, op, case, problem, description)
    return with_evidence(runner, op, replace(finding, worst=worst.as_worse_than(witness)))


def with_worst(reproducer: Reproducer, finding: Finding) -> Finding:
    """An earlier run's finding, with its worst error as the code is now."""
    is_steady = finding.rate == 1 and not finding.reads_stray_memory
    if not (is_steady and reproducer.effort.explains and reproducer.kind.depends_on_payload):
        return finding
    witness = as_failure(reproducer, finding.case, finding.problem)
    worst, _ = find_worst(reproducer, witness)
    if not is_at_least(worst.priority.level, finding.priority.level):
        return finding  # It had its priority from a failure that only a search comes upon.
    return replace(finding, priority=worst.priority, worst=worst.as_worse_than(witness))


def _tables(problem: Problem) -> list[str]:
    """For a decomposition: the tables that use it."""
    if not path_of(problem.symptom).is_composite:
        return []
    if tables := decomposition_tables(problem.symptom.op):
        return [f"is in the default table of {listing(tables)}"]
    return ["is in neither export's default table nor Inductor's"]


def with_extent(reproducer: Reproducer, finding: Finding, others: Sequence[Signature]) -> Finding:
    extent, failures = survey(reproducer, finding.signature, others)
    for case, problem in sorted(failures, key=lambda each: each[0].elements):
        finding = with_failure(reproducer.runner.target, reproducer.op, finding, case, problem)
    shows = finding.shows[0].shows
    if finding.rate < 1 or finding.reads_stray_memory:  # That a case passed may then be luck.
        extent = replace(extent, passed="")
    if not (shows and shows.error):
        extent = replace(extent, limit=None)
    return replace(finding, signature=replace(finding.signature, extent=extent))


def with_failure(target: Target, op: Op, finding: Finding, case: Case, problem: Problem) -> Finding:
    """The finding, at a higher priority if a failure that it explains has one."""
    if finding.priority.level == "high":
        return finding
    # A wrong value in another layout or dtype may be another defect's, which triage looks into.
    conditions = {name: (value,) for name, value in features_of(op, case).items()}
    signature = finding.signature
    if signature.kind.depends_on_payload and signature.lacks_exact_condition(conditions):
        return finding
    return finding.with_failure(Worst(case, problem), rate_failure(target, op, case, problem))


def unusual_route(features: Features) -> Route:
    return {name: (value,) for name, value in features.items() if is_unusual(name, value)}


def as_unshrunk(target: Target, op: Op, case: Case, problem: Problem, rate: float = 1.0) -> Finding:
    """The finding for a case that was not shrunk. It runs nothing."""
    features = features_of(op, case)
    signature = Signature.of(unusual_route(features), Occurrence.of(problem, features))
    shows = Showing.of(problem, is_steady=rate == 1, flaky=rate < 1)
    # An earlier call may have damaged the process, and that call is then the defect.
    is_stray_crash = not rate and kind_of(problem.symptom) is CRASH
    priority = Priority("normal", "a crash that was seen only once") if is_stray_crash else None
    description = Description(signature, shows, NOT_SHRUNK, rate=rate, priority=priority)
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
    features = features_of(op, case)
    is_shrunk, broken = description.trigger != NOT_SHRUNK, op.spec.broken_rules(case)
    route = description.signature.routes[0] if is_shrunk else {}
    mistakes = [each for each in description.diagnosis if each in SHARED_MISTAKES]
    mistakes += [trait.key for trait in op.traits if trait.is_rare and trait.feature in route]
    causes = causes_of(
        symptom,
        route,
        category=next(iter(op.sets), ""),
        mistakes=mistakes,
        is_outside_contract=any(rule and not rule.enforced for rule in broken),
        is_result_empty=is_shrunk and problem.is_result_empty,
        is_extreme=is_shrunk and has_extreme_numbers(without_examples_values(op, case)),
        is_planned_from_fake=case.plan.source == FAKE.name,
    )
    own = target.adopt(op.spec)
    return Finding(
        replace(description.signature, symptom=symptom, is_recorded=False),
        case,
        op.schema,
        problem,
        description.trigger,
        features,
        shows=(target.record_of(symptom, description.shows),),
        diagnosis=description.diagnosis,
        reads_stray_memory=description.reads_stray_memory,
        rate=description.rate,
        is_illegal=any(broken) or bool(symptom.rule or case.plan.dtypes),
        shrunk=is_shrunk,
        priority=description.priority
        or rate_failure(target, op, case, problem, is_shrunk=is_shrunk),
        causes=causes,
        contract=own.contract,
        under_test=target.tests(op.name, symptom.path) and not problem.is_pytorchs,
        in_reference=own.runs_users_reference and path_of(symptom).is_baseline,
    )


def with_evidence(runner: Runner, op: Op, finding: Finding) -> Finding:
    """Add what each path gives for the witness, and whatever else is wrong with it."""
    case, problem = finding.case, finding.problem
    if kind_of(problem.symptom).is_timeout or not runner.effort_for(case).explains:
        return finding
    others = runner.run(op.spec, [case])[0].problems
    more = records_for(runner.target, (p for p in others if p.symptom != problem.symptom))
    outcomes = {} if case.plan.separate else runner.outcomes(op.spec, case, problem)
    return replace(finding, shows=(finding.shows[0], *more), outcomes=outcomes)


def records_for(target: Target, problems: Iterable[Problem]) -> tuple[Expectation, ...]:
    """The records for problems that were seen once."""
    records = []
    for problem in problems:
        # A gross error in PyTorch may come from stray memory, and so differ the next time.
        is_steady = problem.symptom.is_in_kernel or not (problem.error and problem.error.is_gross)
        shows = Showing.of(problem, is_steady=is_steady)
        records.append(target.record_of(problem.symptom, shows))
    return tuple(records)
