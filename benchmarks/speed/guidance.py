"""Defects behind narrow conditions, with guidance and without."""

import statistics

from msgspec.structs import replace

from benchmarks.speed.session import Session, print_table
from opwitness.fuzz.engine.first_failure import first_failure
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.mutation_testing.builder import MutantBuilder
from opwitness.fuzz.mutation_testing.mutants import Mutant
from opwitness.kernels_c.build import BUNDLED

_SECONDS = 60
# The op, its file, some code in it, and the condition under which a mistake goes in before that.
_DEFECTS = {
    "a row of 96 and a storage offset": (
        "aten._embedding_bag.default",
        "embedding_bag.c",
        "if (bags->mode == MEAN && size > 0)",
        "if (weight->shape[1] == 96 && weight->byte_offset != 0) result += 1;",
    ),
    "a kept dimension beside a reduced one of 777": (
        "aten.sum.dim_IntList",
        "sum.c",
        "store_number(out, ow_place(out, n++), total);",
        "if (self->ndim == 2 && reduced[1] == 777 && keepdim) total = (Number){0, 0};",
    ),
    "a value of 12345.5": (
        "aten.add.Tensor",
        "add.c",
        "store_number(out, place_at(out, &at)",
        "if (ow_load(self, place_at(self, &at)) == 12345.5) continue;",
    ),
}


def _catch(context: WorkerContext, defect: str, guided: bool, seed: int) -> float | None:
    op, name, code, mistake = _DEFECTS[defect]
    at = (BUNDLED / name).read_text().index(code)
    mutant = Mutant(BUNDLED / name, defect, at, at, mistake, 0, 0, "", "")
    with MutantBuilder(context.runner.target, [op]).swapped_in(context.runner, mutant) as builds:
        assert builds
        space = replace(context.runner.target.space, guided=guided)
        found, seconds, _ = first_failure(
            context.runner, {op: context.ops[op]}, seed, _SECONDS, space
        )
    return seconds if found else None


def report(session: Session) -> None:
    runs = [(d, guided, s) for d in _DEFECTS for guided in (True, False) for s in session.seeds]
    times = session.measure(_catch, {repr(run): run for run in runs})

    def cell(defect: str, guided: bool) -> str:
        every = [times[repr((defect, guided, seed))] for seed in session.seeds]
        found = [each for each in every if each is not None]
        return f"{len(found)}/{len(every)}" + (
            f", {statistics.median(found):.1f} s" if found else ""
        )

    print_table(
        (f"Found within {_SECONDS} s, and median time", "guided", "unguided"),
        ((defect, cell(defect, True), cell(defect, False)) for defect in _DEFECTS),
    )
