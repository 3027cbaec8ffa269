"""What a campaign asks of its jobs."""

from collections.abc import Sequence

from msgspec.structs import replace

from opwitness.fuzz.jobs import Bench
from opwitness.fuzz.reachability import with_reachability
from opwitness.fuzz.search import Chunk, ChunkResult, search
from opwitness.fuzz.shrink.witness import Suspect, make_finding
from opwitness.model.case import Case
from opwitness.model.finding import Finding
from opwitness.model.problem import Symptom
from opwitness.model.signature import Signature
from opwitness.oracles.confirmation import confirm


def search_chunk(
    bench: Bench, deadline: float | None, chunk: Chunk, repeatable: bool
) -> ChunkResult:
    bench.refresh(now=repeatable)
    return search(
        bench.examiner, bench.ops[chunk.op], replace(chunk, deadline=deadline), bench.scope
    )


def shrink_suspect(
    bench: Bench, deadline: float | None, suspect: Suspect, known: Sequence[Signature]
) -> Finding | None:
    op = bench.ops[suspect.case.op]
    finding = make_finding(bench.examiner, op, suspect, known=known, deadline=deadline)
    if finding and bench.scope and bench.scope.reachability:
        finding = with_reachability(op, finding)
    return finding and bench.known.mark(bench.examiner, op, finding)


def revisit(bench: Bench, deadline: float | None, case: Case, symptom: Symptom) -> Suspect | None:
    """An earlier run's witness as a suspect, unless it passes now. Lines move between versions."""
    op = bench.ops[case.op]
    problem = confirm(bench.examiner, op.semantics, case, symptom, anywhere=True)
    return Suspect.of(op, case, problem, None) if problem else None
