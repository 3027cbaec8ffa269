"""Runs a corpus, and compares what each case shows with what it records."""

import datetime
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus.files import Listing, was_run_on
from opwitness.fuzz.engine.jobs import LocalJobs, WorkerContext, results_in_order
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.case_files import read_case
from opwitness.fuzz.ops.registry import every_op, find_op
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.fuzz.triage.unconfirmed import has_outside_cause
from opwitness.fuzz.triage.witness import priority_of
from opwitness.model import witness_notes
from opwitness.model.case_file import CaseFile
from opwitness.model.expectation import Expectation
from opwitness.model.gate_result import CaseResult
from opwitness.model.kinds import kind_of
from opwitness.model.priority import LEVELS, Level, is_at_least
from opwitness.model.problem import Problem, Verdict
from opwitness.oracles.confirmation import run_afresh
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.target import Target

# Each lot has processes of its own, so no result depends on how many jobs there are.
_CASES_PER_LOT = 64
_ELEMENTS_PER_BATCH = 1 << 18
_NOT_LOADED = ("not-judged", "its op is not loaded")

_Batch = list[tuple[Path, CaseFile]]


def run_gate(
    runner: Runner, listing: Listing, jobs: int = 1, fail_on: Level = "low"
) -> list[CaseResult]:
    """The results in the order of their paths."""
    results = [CaseResult(path, error=error) for path, error in listing.errors.items()]
    results += [
        _not_run(CaseResult(path), ("not-judged", "opwitness has no record for its op"))
        for path in listing.without_record
    ]
    paths = sorted(listing.cases, key=lambda path: (listing.cases[path].op, path))
    lots = [paths[at : at + _CASES_PER_LOT] for at in range(0, len(paths), _CASES_PER_LOT)]
    pool = LocalJobs(WorkerContext(runner, every_op()), max(min(jobs, len(lots)), 1))
    try:
        check = partial(_check_lot, fail_on=fail_on)
        results += [result for lot in results_in_order(pool, check, lots) for result in lot]
    finally:
        pool.close()
    return sorted(results, key=lambda result: result.path)


def _check_lot(
    context: WorkerContext, deadline: float | None, paths: Sequence[Path], fail_on: Level
) -> list[CaseResult]:
    context.refresh(now=True)
    lot, results, batch = _Lot(context.runner, fail_on), [], _Batch()
    for path in paths:
        try:
            stored = read_case(path)
        except OpwitnessError as error:  # It has changed since it was listed.
            results.append(CaseResult(path, error=str(error)))
            continue
        if batch and batch[0][1].case.op != stored.case.op:
            results += lot.check(batch)
            batch = []
        batch.append((path, stored))
        if sum(each.case.elements for _, each in batch) > _ELEMENTS_PER_BATCH:
            results += lot.check(batch)
            batch = []
    return [*results, *lot.check(batch)]


def check_case(runner: Runner, path: Path, stored: CaseFile) -> CaseResult:
    return next(_Lot(runner).check([(path, stored)]))


class _Lot:
    """Cases that share processes, so that one may fail for what another left behind."""

    def __init__(self, runner: Runner, fail_on: Level = "low") -> None:
        self._runner, self._target, self._fail_on = runner, runner.target, fail_on
        self._may_be_damaged = False

    def check(self, batch: _Batch) -> Iterator[CaseResult]:
        """Check cases of one op."""
        op = find_op(batch[0][1].case.op) if batch else None
        if op is None or not self._target.has(op.spec):
            why = ("unsupported", "the target lacks its op") if op else _NOT_LOADED
            for path, stored in batch:
                was_run = _must_run(self._target, path, stored)
                yield _not_run(CaseResult(path, stored.case.op), why, was_run)
            return
        # A sequence needs an instance of its own.
        singles = {path: [each.case] for path, each in batch if len(each.case.calls) == 1}
        judged = self._runner.run_all(op.spec, list(singles.values()))
        verdicts = {path: verdict for path, (verdict,) in zip(singles, judged, strict=True)}
        for path, stored in batch:
            verdict = verdicts.get(path) or self._afresh(op, stored)
            result = self._settled(op, path, stored, _compare(self._target, path, stored, verdict))
            yield self._rated(op, stored, result)
            self._may_be_damaged |= _may_damage_memory(verdict)

    def _rated(self, op: Op, stored: CaseFile, result: CaseResult) -> CaseResult:
        """The result, without failures that are all below the priority that fails the gate."""
        if result.failures and self._fail_on != LEVELS[-1]:
            candidates = (Candidate.of(op, stored.case, each) for each in result.failures)
            priorities = (priority_of(self._runner, op, each) for each in candidates)
            result.priority = min(priorities, key=lambda each: LEVELS.index(each.level))
            if not is_at_least(result.priority.level, self._fail_on):
                result.failures, result.tolerated = [], result.failures
        return result

    def _afresh(self, op: Op, stored: CaseFile) -> Verdict:
        return run_afresh(self._runner, op.spec, stored.case)

    def _settled(self, op: Op, path: Path, stored: CaseFile, first: CaseResult) -> CaseResult:
        """The final result. Anything but a pass is first tried again in a fresh process."""
        if not (first.failures or first.fixed or first.is_dropped):
            return first
        result = _compare(self._target, path, stored, self._afresh(op, stored))
        doubts = [each for each in first.failures if not _may_vary(each, result)]
        is_in_doubt = not result.failures and (doubts or any(e.is_flaky for e in result.fixed))
        tries = self._runner.effort_for(stored.case).flaky_tries
        for _ in range(tries if is_in_doubt else 0):
            again = _compare(self._target, path, stored, self._afresh(op, stored))
            if again.failures:
                again.is_flaky = True
                return again
            result = again if len(again.fixed) < len(result.fixed) else result
        if result.failures or not doubts:
            return result
        candidates = (Candidate.of(op, stored.case, problem) for problem in doubts)
        if all(has_outside_cause(self._runner, op, each) for each in candidates):
            return result
        if self._may_be_damaged:
            result.remark = "it failed once, after a case that may have damaged its process"
            return result
        first.is_flaky = True
        return first


def _may_vary(failure: Problem, fresh: CaseResult) -> bool:
    """Whether a failure that did not repeat was a slow call, or another form of a recorded one."""
    alike = [entry for entry in fresh.excuses if entry.path == failure.symptom.path]
    return kind_of(failure.symptom).is_timeout or any(map(_is_unsteady, alike))


def _is_unsteady(entry: Expectation) -> bool:
    """Whether a recorded defect shows in several ways. A steady wrong value has a known error."""
    kind, has_error = kind_of(entry), entry.shows and entry.shows.error
    return kind.is_unsteady or (kind.depends_on_payload and not has_error)


def _may_damage_memory(verdict: Verdict) -> bool:
    """Whether torch may have written out of bounds, by its own defect or on an illegal call."""
    return any(not each.symptom.is_in_kernel for each in verdict.problems) or bool(
        verdict.rule and verdict.answer.ok
    )


def _must_run(target: Target, path: Path, stored: CaseFile) -> bool:
    """Whether the target has run the case before, as it is built now."""
    here = target.environment.machine
    is_of_another_arch = stored.expect and all(e.arch and here not in e.arch for e in stored.expect)
    is_too_large = (target.capabilities.arch or target.capabilities.device) and stored.case.is_vast
    return was_run_on(stored, path, target.subject) and not (is_of_another_arch or is_too_large)


def _not_run(result: CaseResult, why: tuple[str, str], was_run: bool = False) -> CaseResult:
    result.conclusion, result.skipped, result.is_dropped = why, why[1], was_run
    return result


def _compare(target: Target, path: Path, stored: CaseFile, verdict: Verdict) -> CaseResult:
    op, environment = stored.case.op, target.environment
    expected = [entry for entry in stored.expect if entry.applies(environment, path)]
    result = CaseResult(path, op, conclusion=verdict.conclusion())
    for problem in verdict.problems:
        _match(result, problem, stored, expected, target.tests(op, problem.symptom.path))
    if verdict.excluded:  # The user has said that the kernel never took it.
        return _not_run(result, verdict.conclusion())
    is_judged = verdict.was_run or verdict.problems
    if not is_judged or (verdict.unsupported and not (result.failures or result.has_known_defect)):
        # A record may be of a crash where eager never answered, so it proves no comparison.
        is_eagers_doing = target.executor_of(op) and not verdict.unsupported
        evidence = replace(stored, expect=()) if is_eagers_doing else stored
        return _not_run(result, verdict.conclusion(), _must_run(target, path, evidence))
    # A case that fails in another way, or was not compared, may hide what it records.
    if verdict.was_run and not result.failures:
        is_record_of = partial(witness_notes.is_record_of, stored.note)
        unseen = [e for e in expected if not any(is_record_of(e, p) for p in verdict.problems)]
        result.fixed = [entry for entry in unseen if target.tests(op, entry.path)]
    if result.fixed and verdict.excused:
        result.remark = "it passes only within the kernel's contract, which may allow that defect"
    return result


def _match(
    result: CaseResult,
    problem: Problem,
    stored: CaseFile,
    expected: Sequence[Expectation],
    is_under_test: bool,
) -> None:
    """File the problem as known, or as a failure beside the records that do not excuse it."""
    alike = [entry for entry in stored.expect if entry.matches(problem.symptom)]
    changes = [
        (e, witness_notes.change_in(stored.note, e, problem)) for e in alike if e in expected
    ]
    same = [entry for entry, change in changes if not change]
    if excuse := next((e for e in same if not e.has_expired(datetime.date.today())), None):
        result.known.append(problem)
        result.excuses.append(excuse)
        result.has_known_defect |= is_under_test
    elif is_under_test:
        result.failures.append(problem)
        result.expired += same
        result.unlike += [(entry, change) for entry, change in changes if change]
        result.elsewhere += [entry for entry in alike if entry not in expected]
    else:
        result.others.append(problem)
