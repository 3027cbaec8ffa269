"""Chooses a target's memory checkers. Each must first catch a planted fault."""

from collections.abc import Callable
from typing import NamedTuple

from opwitness.errors import OpwitnessError, listing
from opwitness.kernels_c.build import Library
from opwitness.kernels_c.options import BuildOptions
from opwitness.kernels_c.protocol import Placement
from opwitness.kernels_c.toolchain import INSTALL_HINT
from opwitness.model.case import Case
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Tensor

# The kernels in harness/probe.c.
_ARGUMENTS = (Parameter("self", "Tensor"), Parameter("place", "int"))
READ = Schema("opwitness.probe.read", _ARGUMENTS, returns=0)
UNDEFINED = Schema("opwitness.probe.undefined", _ARGUMENTS, returns=0)

Probe = Callable[[Schema, Case, Placement], Outcome]


class Checkers(NamedTuple):
    words: str  # As in "ASan and UBSan".
    placements: Placement


def choose_checkers(
    library: Library, options: BuildOptions, probe: Probe, *, needs_guards: bool
) -> Checkers:
    def catches(schema: Schema, place: int, placements: Placement) -> bool:
        case = Case(schema.op, ({"self": Tensor.of([1, 2], "float32"), "place": place},))
        return probe(schema, case, placements).status == "memory"

    def sanitizer_catches(schema: Schema, fault: str) -> bool:
        """A miss is an error, unless the user's flags cause it."""
        is_caught = catches(schema, 2, Placement.ON_HEAP)
        if not is_caught and not options.sanitizer_flags:
            cause = f"the sanitizers missed a planted {fault}, so their silence would mean nothing"
            raise OpwitnessError(f"{cause}. {INSTALL_HINT}")
        return is_caught

    names, placements = [], Placement(0)
    if library.is_instrumented and sanitizer_catches(READ, "overflow"):
        names.append("ASan")
        placements |= Placement.ON_HEAP
    is_compiled = library.runtimes and library.sources
    if is_compiled and sanitizer_catches(UNDEFINED, "undefined operation"):
        names.append("UBSan")
    if needs_guards or "ASan" not in names:
        if not all(catches(READ, place, Placement.GUARDED) for place in (2, -1)):
            raise OpwitnessError(
                "a guard page missed a planted overflow, so its silence would mean nothing"
            )
        names.append("guard pages")
        placements |= Placement.GUARDED
        if library.sources:
            placements |= Placement.GUARDED_MALLOC
    return Checkers(listing(names), placements)
