"""The ordinary search, stopped at the first confirmed failure of a kernel."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from opwitness.fuzz.engine.scheduler import Budget, Share
from opwitness.fuzz.engine.search import Chunk, search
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
    shares, started = [Share(op, Budget(seed), Tally()) for op in ops], time.time()
    while (now := time.time()) < started + seconds:
        share = min(shares, key=lambda each: each.turn)
        number, size = share.deal()
        length = min(_SHORTEST_CHUNK_SECONDS + (now - started) / len(ops), _LONGEST_CHUNK_SECONDS)
        deadline, feedback = min(now + length, started + seconds), share.feedback.lend()
        chunk = Chunk(share.op, seed, number, size, deadline, feedback=feedback, stops_early=True)
        result = search(runner, ops[share.op], chunk, space)
        share.seconds += (ended := time.time()) - now
        share.take(number, result)
        for candidate in result.candidates:
            op_spec, symptom = ops[share.op].spec, candidate.symptom
            if symptom.path == "kernel" and confirm(runner, op_spec, candidate.case, symptom):
                return SearchResult(candidate, ended - started, shares)
    return SearchResult(None, time.time() - started, shares)
