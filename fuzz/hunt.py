"""The ordinary search, stopped at the first confirmed failure of a kernel."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from opwitness.fuzz.dealing import Budget, Share
from opwitness.fuzz.op import Op
from opwitness.fuzz.search import Chunk, search
from opwitness.fuzz.shrink.suspect import Suspect
from opwitness.model.scope import Scope
from opwitness.model.tally import Tally
from opwitness.oracles.confirmation import confirm
from opwitness.oracles.examiner import Examiner

_SHORTEST_CHUNK_SECONDS, _LONGEST_CHUNK_SECONDS = 0.05, 1.5


class Hunt(NamedTuple):
    suspect: Suspect | None
    seconds: float  # Until it failed, or the time was up.
    shares: list[Share]


def hunt(
    examiner: Examiner, ops: Mapping[str, Op], seed: int, seconds: float, scope: Scope | None = None
) -> Hunt:
    shares, started = [Share(op, Budget(seed), Tally()) for op in ops], time.time()
    while (now := time.time()) < started + seconds:
        share = min(shares, key=lambda each: each.turn)
        number, size = share.deal()
        length = min(_SHORTEST_CHUNK_SECONDS + (now - started) / len(ops), _LONGEST_CHUNK_SECONDS)
        deadline, knowledge = min(now + length, started + seconds), share.knowledge.lend()
        chunk = Chunk(share.op, seed, number, size, deadline, knowledge=knowledge, stops_early=True)
        result = search(examiner, ops[share.op], chunk, scope)
        share.seconds += (ended := time.time()) - now
        share.take(number, result)
        for suspect in result.suspects:
            semantics, symptom = ops[share.op].semantics, suspect.symptom
            if symptom.path == "kernel" and confirm(examiner, semantics, suspect.case, symptom):
                return Hunt(suspect, ended - started, shares)
    return Hunt(None, time.time() - started, shares)
