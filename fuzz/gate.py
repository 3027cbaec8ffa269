"""Runs a corpus, and compares what each case shows with what it records."""

import datetime
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from opwitness.fuzz.corpus import Corpus
from opwitness.fuzz.jobs import Bench, LocalJobs
from opwitness.fuzz.ops import all_ops
from opwitness.model.case_file import CaseFile
from opwitness.model.gate_result import CaseResult
from opwitness.model.problem import Verdict
from opwitness.oracles.confirmation import examine_afresh
from opwitness.oracles.examiner import Examiner

# Each lot has processes of its own, so no result depends on how many jobs there are.
_CASES_PER_LOT = 64

_Lot = Sequence[tuple[Path, CaseFile]]


def run_gate(examiner: Examiner, corpus: Corpus, jobs: int = 1) -> list[CaseResult]:
    """The results in the order of their paths."""
    results = [CaseResult(path, error=error) for path, error in corpus.errors.items()]
    results += [
        CaseResult(path, skipped="opwitness has no record for its op")
        for path in corpus.without_record
    ]
    cases = sorted(corpus.cases.items(), key=lambda item: (item[1].case.op, item[0]))
    lots = [cases[at : at + _CASES_PER_LOT] for at in range(0, len(cases), _CASES_PER_LOT)]
    pool = LocalJobs(Bench(examiner, all_ops()), max(min(jobs, len(lots)), 1))
    try:
        for future in [pool.submit(_check_lot, None, lot) for lot in lots]:
            results += future.result()
    finally:
        pool.close()
    return sorted(results, key=lambda result: result.path)


def _check_lot(bench: Bench, deadline: float | None, lot: _Lot) -> list[CaseResult]:
    bench.refresh(now=True)
    by_op = itertools.groupby(lot, lambda item: item[1].case.op)
    return [result for _, alike in by_op for result in _check(bench.examiner, list(alike))]


def check_case(examiner: Examiner, path: Path, stored: CaseFile) -> CaseResult:
    return next(_check(examiner, [(path, stored)]))


def _check(examiner: Examiner, alike: _Lot) -> Iterator[CaseResult]:
    op = all_ops().get(alike[0][1].case.op)
    if op is None or not examiner.target.has(op.semantics):
        reason = "the target lacks its op" if op else "its op is not loaded"
        yield from (CaseResult(path, each.case.op, skipped=reason) for path, each in alike)
        return
    semantics = op.semantics
    singles = {path: [each.case] for path, each in alike if len(each.case.calls) == 1}
    verdicts = dict(
        zip(singles, examiner.examine_all(semantics, list(singles.values())), strict=True)
    )
    for path, stored in alike:
        result = _compare(examiner, path, stored, verdicts[path][0]) if path in verdicts else None
        # An earlier case may have damaged the process, and a sequence needs an instance of its own.
        if result is None or result.failures or result.fixed:
            result = _compare(
                examiner, path, stored, examine_afresh(examiner, semantics, stored.case)
            )
        yield result


def _compare(examiner: Examiner, path: Path, stored: CaseFile, verdict: Verdict) -> CaseResult:
    target, op, today = examiner.target, stored.case.op, datetime.date.today()
    environment = target.environment
    expected = [entry for entry in stored.expect if entry.applies(environment)]
    result = CaseResult(path, op)
    for problem in verdict.problems:
        matching = [entry for entry in expected if entry.matches(problem.symptom)]
        if excuse := next((entry for entry in matching if not entry.has_expired(today)), None):
            result.known.append(problem)
            result.excuses.append(excuse)
        elif target.tests(op, problem.symptom.path):
            result.failures.append(problem)
            result.expired += matching
            alike = [entry for entry in stored.expect if entry.matches(problem.symptom)]
            result.elsewhere += [entry for entry in alike if entry not in matching]
    is_judged = verdict.compared or verdict.rule_checked or verdict.problems
    if not is_judged or (verdict.unsupported and not (result.failures or result.known)):
        result.skipped = verdict.why_unjudged
    else:
        result.fixed = [
            entry
            for entry in expected
            if target.tests(op, entry.path)
            and not any(entry.matches(p.symptom) for p in verdict.problems)
        ]
    return result
