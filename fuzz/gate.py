"""Runs a corpus, and compares what each case shows with what it records."""

from collections.abc import Iterator
from pathlib import Path

from opwitness.fuzz.corpus import Corpus
from opwitness.fuzz.ops import all_ops
from opwitness.fuzz.shrink.witness import examine_afresh
from opwitness.model.case_file import CaseFile
from opwitness.model.gate_result import CaseResult
from opwitness.model.problem import Verdict
from opwitness.oracles.examiner import Examiner


def run_gate(examiner: Examiner, corpus: Corpus) -> Iterator[CaseResult]:
    for path, error in corpus.errors.items():
        yield CaseResult(path, error=error)
    for path in corpus.without_record:
        yield CaseResult(path, skipped="opwitness has no record for its op")
    for path, stored in corpus.cases.items():
        yield check_case(examiner, path, stored)


def check_case(examiner: Examiner, path: Path, stored: CaseFile) -> CaseResult:
    case, op = stored.case, all_ops()[stored.case.op]
    if not examiner.target.has(op.semantics):
        return CaseResult(path, case.op, skipped="the target lacks its op")
    if len(case.calls) > 1:
        examiner.restart("kernel")
    (verdict,) = examiner.examine(op.semantics, [case])
    result = _compare(examiner, path, stored, verdict)
    if result.failures or result.fixed:
        # An earlier case may have damaged the process; only a fresh one settles it.
        result = _compare(examiner, path, stored, examine_afresh(examiner, op, case))
    return result


def _compare(examiner: Examiner, path: Path, stored: CaseFile, verdict: Verdict) -> CaseResult:
    target = examiner.target
    expected = [entry for entry in stored.expect if entry.applies(target.environment)]
    result = CaseResult(path, stored.case.op)
    for problem in verdict.problems:
        if any(entry.matches(problem.symptom) for entry in expected):
            result.known.append(problem)
        elif target.tests(stored.case.op, problem.symptom.path):
            result.failures.append(problem)
    if verdict.unsupported and not (result.failures or result.known):
        result.skipped = "the target does not support it"
    elif not (verdict.compared or verdict.rule_checked or verdict.problems):
        result.skipped = "eager gives no answer to compare with"
    else:
        result.fixed = [
            entry
            for entry in expected
            if target.tests(stored.case.op, entry.path)
            and not any(entry.matches(p.symptom) for p in result.known)
        ]
    return result
