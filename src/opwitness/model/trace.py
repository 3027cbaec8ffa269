"""What instrumented C code did for the first time, as kernels_c/harness/trace.c records it."""

import struct
from typing import NamedTuple

import msgspec

Edge = tuple[int, int]  # Offsets into the library: where it leads, and where it comes from.

# A comparison is reported once for each operand below this, and once for all the others.
OPERAND_CLASSES = 5

_EDGE, _EQUAL, _INTEGER, _REAL = range(4)
_RECORD = struct.Struct("4q")


class Trace(NamedTuple):
    edges: set[Edge]
    equalities: set[tuple[int, int]]  # A comparison's place, and the constant that it met.
    comparisons: list[tuple[int, int, int]]  # A place, a constant and the other operand.
    reals: dict[int, float]  # By their place.


def parse_trace(records: bytes) -> Trace:
    trace = Trace(set(), set(), [], {})
    for kind, site, first, second in _RECORD.iter_unpack(records):
        if kind == _EDGE:
            trace.edges.add((site, first))
        elif kind == _EQUAL:
            trace.equalities.add((site, first))
        elif kind == _INTEGER:
            trace.comparisons.append((site, first, second))
        else:
            (trace.reals[site],) = struct.unpack("d", struct.pack("q", first))
    return trace


class FileCoverage(msgspec.Struct, frozen=True):
    """The lines of a file that a search reached. A line counts if a basic block starts on it."""

    lines: int
    missed: dict[int, str]  # The text of each line that was never reached.

    def merged(self, other: "FileCoverage") -> "FileCoverage":
        missed = {line: text for line, text in self.missed.items() if line in other.missed}
        return FileCoverage(self.lines, missed)


def merge_coverage(*tables: dict[str, FileCoverage]) -> dict[str, FileCoverage]:
    merged: dict[str, FileCoverage] = {}
    for name, coverage in (item for table in tables for item in table.items()):
        merged[name] = coverage.merged(merged.get(name, coverage))
    return dict(sorted(merged.items()))
