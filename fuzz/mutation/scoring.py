"""Runs a corpus, and a search if asked, on each mutant."""

import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.fuzz.gate import check_case
from opwitness.fuzz.hunt import hunt
from opwitness.fuzz.jobs import Bench, LocalJobs
from opwitness.fuzz.mutation.mutants import Mutant, mutants_of
from opwitness.fuzz.mutation.workshop import Workshop
from opwitness.model.case_file import CaseFile
from opwitness.model.mutation import Score

Cases = Mapping[Path, CaseFile]


def score_mutants(
    bench: Bench, cases: Cases, *, count: int, seed: int, seconds: float | None, jobs: int
) -> Iterator[Score]:
    """Up to `count` of those that compile, in an order that only the seed decides."""
    mutants = iter(mutants_of(Workshop(bench.examiner.target, bench.ops).files, seed))
    pool = LocalJobs(bench, jobs)
    try:
        if fault := pool.submit(_fault_of_the_original, None, cases, seed, seconds).result():
            raise OpwitnessError(f"the kernels fail as they are, so every mutant would: {fault}")
        running: deque[Future[Score | None]] = deque()
        while count:
            for mutant in itertools.islice(mutants, min(4 * jobs, count) - len(running)):
                running.append(pool.submit(_score, None, mutant, cases, seed, seconds))
            if not running:
                return
            if score := running.popleft().result():
                count -= 1
                yield score
    finally:
        pool.close()


def _fault_of_the_original(
    bench: Bench, deadline: None, cases: Cases, seed: int, seconds: float | None
) -> str:
    return _catch(bench, list(bench.ops), cases, seed, seconds)[1]


def _score(
    bench: Bench, deadline: None, mutant: Mutant, cases: Cases, seed: int, seconds: float | None
) -> Score | None:
    bench.refresh(now=False)
    workshop = Workshop(bench.examiner.target, bench.ops)
    with workshop.swapped_in(bench.examiner, mutant) as builds:
        if not builds:
            return None
        caught = _catch(bench, workshop.ops_of(mutant), cases, seed, seconds)
    place = f"{mutant.file.name}:{mutant.line}"
    return Score(place, mutant.kind, mutant.before, mutant.after, *caught)


def _catch(
    bench: Bench, ops: Sequence[str], cases: Cases, seed: int, seconds: float | None
) -> tuple[str | None, str]:
    for path, stored in cases.items():
        if stored.case.op in ops and check_case(bench.examiner, path, stored).failures:
            return "corpus", str(path)
    if seconds:
        found = hunt(bench.examiner, {op: bench.ops[op] for op in ops}, seed, seconds).suspect
        if found:
            return "search", f"{found.symptom.kind} in {found.case.op}: {found.problem.detail}"
    return None, ""
