"""Finds the cases of a corpus that reach no code of their own."""

from collections.abc import Collection
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus.files import Listing
from opwitness.fuzz.ops.case_files import read_case
from opwitness.fuzz.ops.registry import find_op
from opwitness.model.case import Case
from opwitness.model.paths import KERNEL
from opwitness.model.target_names import is_same_target
from opwitness.model.trace import parse_trace
from opwitness.oracles.runner import Runner, new_epoch

_Reach = set[tuple[str, int, int]]  # Edges, each with the op that took it.


def find_redundant(runner: Runner, listing: Listing, linked: Collection[Path]) -> list[Path]:
    """The cases that add no edge to their folder, which may be gated alone.

    A case stays if it records a defect, has a note, fails, does not run on the target, serves
    another target, or is `linked` to.
    """
    reach, sizes, folders = {}, {}, dict[Path, list[Path]]()
    for path in listing.cases:
        case = read_case(path).case
        reach[path], sizes[path] = _reach(runner, case), case.elements
        folders.setdefault(path.parent, []).append(path)
    if not any(reach.values()):
        raise OpwitnessError("no case reached instrumented code: bundled, or c:FILE_OR_FOLDER")

    def is_free(path: Path) -> bool:
        summary, target = listing.cases[path], runner.target.subject
        is_only_ours = all(is_same_target(each, target, path) for each in summary.targets)
        is_bound = summary.expect or summary.note or path in linked
        return bool(reach[path]) and is_only_ours and not is_bound

    redundant = []
    for paths in folders.values():
        free = sorted(filter(is_free, paths), key=sizes.__getitem__)
        covered = set().union(*(reach[path] for path in set(paths).difference(free)))
        chosen = _cover({path: reach[path] - covered for path in free})
        redundant += [path for path in free if path not in chosen]
    return sorted(redundant)


def _cover(reach: dict[Path, _Reach]) -> set[Path]:
    """Cases that reach every edge. They are chosen greedily and then thinned."""
    missing, chosen = set().union(*reach.values()), list[Path]()
    while missing:
        chosen.append(max(reach, key=lambda path: len(reach[path] & missing)))
        missing -= reach[chosen[-1]]
    for path in list(chosen):
        if reach[path] <= set().union(*(reach[each] for each in chosen if each != path)):
            chosen.remove(path)
    return set(chosen)


def _reach(runner: Runner, case: Case) -> _Reach:
    op = find_op(case.op)
    if op is None or not runner.target.has(op.spec):
        return set()
    [[verdict]] = runner.run_all(op.spec, [[case]], only=KERNEL.name, epoch=new_epoch())
    if verdict.unsupported or verdict.has_kernel_problem:
        return set()
    return {(op.name, *edge) for edge in parse_trace(verdict.trace).edges}
