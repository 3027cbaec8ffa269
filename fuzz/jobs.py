"""The processes that search and shrink. The one that owns the results runs no case itself."""

import multiprocessing
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass

from opwitness.fuzz.corpus import KnownDefects
from opwitness.fuzz.op import Op
from opwitness.fuzz.search import Chunk, ChunkResult, search
from opwitness.fuzz.shrink.witness import Suspect, make_finding
from opwitness.model.finding import Finding
from opwitness.model.problem import PATHS
from opwitness.model.scope import Scope
from opwitness.model.signature import Signature
from opwitness.oracles.examiner import Examiner
from opwitness.system.child import follow_parent


@dataclass(frozen=True)
class Bench:
    """What a job works with. It is inherited by forking, so need not be picklable."""

    examiner: Examiner
    ops: Mapping[str, Op]
    known: KnownDefects
    scope: Scope | None = None  # If not the target's own.


_bench: Bench


def _start(bench: Bench) -> None:
    global _bench
    follow_parent()
    _bench = bench


def _search(chunk: Chunk, repeatable: bool) -> ChunkResult:
    if repeatable:
        for path in PATHS:
            _bench.examiner.restart(path)
    return search(_bench.examiner, _bench.ops[chunk.op], chunk, _bench.scope)


def _shrink(suspect: Suspect, known: Sequence[Signature], deadline: float | None) -> Finding | None:
    op = _bench.ops[suspect.case.op]
    finding = make_finding(_bench.examiner, op, suspect, known=known, deadline=deadline)
    return finding and _bench.known.mark(_bench.examiner, op, finding)


class Jobs:
    def __init__(self, bench: Bench, count: int) -> None:
        bench.examiner.close()  # Each job must start processes of its own.
        self.count = count
        self._others = set(multiprocessing.active_children())
        context = multiprocessing.get_context("fork")
        self._pool = ProcessPoolExecutor(count, context, _start, (bench,))

    def search(self, chunk: Chunk, *, repeatable: bool) -> "Future[ChunkResult]":
        return self._pool.submit(_search, chunk, repeatable)

    def shrink(
        self, suspect: Suspect, known: Sequence[Signature], deadline: float | None
    ) -> "Future[Finding | None]":
        return self._pool.submit(_shrink, suspect, known, deadline)

    def close(self) -> None:
        """End the jobs at once. Their own children follow them."""
        for process in set(multiprocessing.active_children()) - self._others:
            process.kill()
        self._pool.shutdown(cancel_futures=True)
