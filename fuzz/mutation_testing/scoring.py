"""Runs a corpus, and a search if asked, on each mutant."""

import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from opwitness.errors import OpwitnessError
from opwitness.fuzz.engine.first_failure import first_failure
from opwitness.fuzz.engine.gate import check_case
from opwitness.fuzz.engine.jobs import LocalJobs, WorkerContext
from opwitness.fuzz.mutation_testing.builder import MutantBuilder
from opwitness.fuzz.mutation_testing.mutants import Mutant, mutants_of
from opwitness.model.case_file import CaseFile
from opwitness.model.mutation import Score


class Detector(NamedTuple):
    """What tries to catch each mutant: the corpus's cases, and then a search for `seconds`."""

    cases: Mapping[Path, CaseFile]
    seed: int
    seconds: float | None

    def catch(self, context: WorkerContext, ops: Sequence[str]) -> tuple[str | None, str]:
        for path, stored in self.cases.items():
            if stored.case.op in ops and check_case(context.runner, path, stored).failures:
                return "corpus", str(path)
        if self.seconds:
            searched = {op: context.ops[op] for op in ops}
            if found := first_failure(context.runner, searched, self.seed, self.seconds).candidate:
                return "search", f"{found.symptom.kind} in {found.case.op}: {found.problem.detail}"
        return None, ""


def score_mutants(
    context: WorkerContext, detector: Detector, *, count: int, jobs: int
) -> Iterator[Score]:
    """Score up to `count` mutants that compile, in an order that only the seed decides."""
    files = MutantBuilder(context.runner.target, context.ops).files
    mutants = iter(mutants_of(files, detector.seed))
    with closing(LocalJobs(context, jobs)) as pool:
        if fault := pool.submit(_fault_of_the_original, None, detector).result():
            raise OpwitnessError(f"the kernels fail as they are, so every mutant would: {fault}")
        running: deque[Future[Score | None]] = deque()
        while count:
            for mutant in itertools.islice(mutants, min(4 * jobs, count) - len(running)):
                running.append(pool.submit(_score, None, mutant, detector))
            if not running:
                return
            if score := running.popleft().result():
                count -= 1
                yield score


def _fault_of_the_original(context: WorkerContext, deadline: None, detector: Detector) -> str:
    return detector.catch(context, list(context.ops))[1]


def _score(
    context: WorkerContext, deadline: None, mutant: Mutant, detector: Detector
) -> Score | None:
    context.refresh(now=False)
    builder = MutantBuilder(context.runner.target, context.ops)
    with builder.swapped_in(context.runner, mutant) as builds:
        if not builds:
            return None
        caught = detector.catch(context, builder.ops_of(mutant))
    place = f"{mutant.file.name}:{mutant.line}"
    return Score(place, mutant.kind, mutant.before, mutant.after, *caught)
