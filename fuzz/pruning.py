"""Finds the cases of a corpus that reach no code of their own."""

from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus import Corpus
from opwitness.fuzz.ops import all_ops
from opwitness.model.case_file import CaseFile
from opwitness.model.trace import parse_trace
from opwitness.oracles.examiner import Examiner, new_epoch

_Reach = set[tuple[str, int, int]]  # Edges, each with the op that took it.


def find_redundant(examiner: Examiner, corpus: Corpus) -> list[Path]:
    """A case stays if it records a defect, has a note, fails, or does not run on the target.

    The smallest cover is hard to find, so the rest are chosen greedily, and then thinned.
    """
    reach = {path: _reach(examiner, stored) for path, stored in corpus.cases.items()}
    if not any(reach.values()):
        raise OpwitnessError("no case reached instrumented code: bundled, or c:FILE_OR_FOLDER")
    cases = corpus.cases
    free = [path for path in reach if reach[path] and not (cases[path].expect or cases[path].note)]
    kept = [path for path in reach if path not in free]

    def covered(paths: list[Path]) -> _Reach:
        return {edge for path in paths for edge in reach[path]}

    missing, chosen = covered(free) - covered(kept), list[Path]()
    while missing:
        chosen.append(max(free, key=lambda p: (len(reach[p] & missing), -cases[p].case.elements)))
        missing -= reach[chosen[-1]]
    for path in list(chosen):
        if reach[path] <= covered([*kept, *(each for each in chosen if each != path)]):
            chosen.remove(path)
    return [path for path in free if path not in chosen]


def _reach(examiner: Examiner, stored: CaseFile) -> _Reach:
    op = all_ops().get(stored.case.op)
    if op is None or not examiner.target.has(op.semantics):
        return set()
    [[verdict]] = examiner.examine_all(
        op.semantics, [[stored.case]], only="kernel", epoch=new_epoch()
    )
    if verdict.unsupported or any(each.symptom.path == "kernel" for each in verdict.problems):
        return set()
    return {(op.name, *edge) for edge in parse_trace(verdict.trace).edges}
