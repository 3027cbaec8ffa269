"""Runs a corpus, and a search if asked, on each mutant."""

import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.fuzz.engine.first_failure import first_failure
from opwitness.fuzz.engine.gate import check_case
from opwitness.fuzz.engine.jobs import LocalJobs, WorkerContext
from opwitness.fuzz.mutation_testing.builder import MutantBuilder
from opwitness.fuzz.mutation_testing.mutants import Mutant, mutants_of
from opwitness.model.case_file import CaseFile
from opwitness.model.mutation import Score

Cases = Mapping[Path, CaseFile]


def score_mutants(
    context: WorkerContext, cases: Cases, *, count: int, seed: int, seconds: float | None, jobs: int
) -> Iterator[Score]:
    """Score up to `count` mutants that compile, in an order that only the seed decides."""
    mutants = iter(mutants_of(MutantBuilder(context.runner.target, context.ops).files, seed))
    pool = LocalJobs(context, jobs)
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
    context: WorkerContext, deadline: None, cases: Cases, seed: int, seconds: float | None
) -> str:
    return _catch(context, list(context.ops), cases, seed, seconds)[1]


def _score(
    context: WorkerContext,
    deadline: None,
    mutant: Mutant,
    cases: Cases,
    seed: int,
    seconds: float | None,
) -> Score | None:
    context.refresh(now=False)
    builder = MutantBuilder(context.runner.target, context.ops)
    with builder.swapped_in(context.runner, mutant) as builds:
        if not builds:
            return None
        caught = _catch(context, builder.ops_of(mutant), cases, seed, seconds)
    place = f"{mutant.file.name}:{mutant.line}"
    return Score(place, mutant.kind, mutant.before, mutant.after, *caught)


def _catch(
    context: WorkerContext, ops: Sequence[str], cases: Cases, seed: int, seconds: float | None
) -> tuple[str | None, str]:
    for path, stored in cases.items():
        if stored.case.op in ops and check_case(context.runner, path, stored).failures:
            return "corpus", str(path)
    if seconds:
        searched = {op: context.ops[op] for op in ops}
        if found := first_failure(context.runner, searched, seed, seconds).candidate:
            return "search", f"{found.symptom.kind} in {found.case.op}: {found.problem.detail}"
    return None, ""
