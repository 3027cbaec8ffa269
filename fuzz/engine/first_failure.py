"""The ordinary search, stopped at the first confirmed failure of a kernel."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from opwitness.fuzz.engine.scheduler import Budget, Scheduler, Share
from opwitness.fuzz.engine.search import search
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.model.search_space import SearchSpace
from opwitness.model.tally import Tally
from opwitness.oracles.confirmation import confirm
from opwitness.oracles.runner import Runner

_SHORTEST_CHUNK_SECONDS, _LONGEST_CHUNK_SECONDS = 0.05, 1.5


class SearchResult(NamedTuple):
    candidate: Candidate | None
    seconds: float  # Until it failed, or the time was up.
    shares: list[Share]


def first_failure(
    runner: Runner,
    ops: Mapping[str, Op],
    seed: int,
    seconds: float,
    space: SearchSpace | None = None,
) -> SearchResult:
    scheduler = Scheduler({op: Tally() for op in ops}, Budget(seed))
    shares, started = list(scheduler.shares.values()), time.time()
    while (now := time.time()) < started + seconds and (chunk := scheduler.next_chunk(now, 1)):
        # Short chunks at first, so that no op waits long for its turn.
        length = min(_SHORTEST_CHUNK_SECONDS + (now - started) / len(ops), _LONGEST_CHUNK_SECONDS)
        deadline, op = min(now + length, started + seconds), ops[chunk.op]
        chunk = replace(chunk, deadline=deadline, is_first=False, stops_early=True, spare_seconds=0)
        result, ended = search(runner, op, chunk, space), time.time()
        for candidate in scheduler.take(chunk, result, ended - now):
            symptom = candidate.symptom
            if symptom.is_in_kernel and confirm(runner, op.spec, candidate.case, symptom):
                return SearchResult(candidate, ended - started, shares)
    return SearchResult(None, time.time() - started, shares)
