"""Finds two programs of a launch that use one element, where at least one of them changes it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwitness.model.dtypes import Array
from opwitness.oracles.triton.accesses import Access
from opwitness.oracles.triton.buffers import Buffer
from opwitness.oracles.triton.values import LOADED, SYNCHRONIZED, bits_of

_ROOM_PER_ACCESS = 16  # A storage that has more elements for each access gets no table of its own.


class Use(NamedTuple):
    access: Access
    program: int


class Conflict(NamedTuple):
    write: Use
    other: Use
    offset: int  # In bytes.


class _Lanes(NamedTuple):
    """The lanes of many accesses to one storage, in one row."""

    cells: Array
    programs: Array
    accesses: Array  # Each lane's, as its position in the log.
    values: Array  # What it wrote, as bits.
    changes: Array  # Whether that differs from what was there.


def conflicts(log: Sequence[Access]) -> list[Conflict]:
    """At most one for each storage. What programs do after they have synchronized is left out."""
    by_buffer: dict[Buffer, list[Access]] = {}
    written = {each.argument.buffer for each in log if each.new is not None}
    for access in log:
        if access.argument.buffer in written and not access.source & SYNCHRONIZED:
            by_buffer.setdefault(access.argument.buffer, []).append(access)
    found = (_conflict_in(accesses) for accesses in by_buffer.values())
    return [each for each in found if each]


def _conflict_in(log: Sequence[Access]) -> Conflict | None:
    if {each.verb for each in log} in ({"updates"}, {"loads"}):
        return None
    unit = min(each.memory.itemsize for each in log)
    lanes = _Lanes(*map(np.concatenate, zip(*_lanes_of(log, unit), strict=True)))
    cells, size = lanes.cells, log[0].argument.buffer.size // unit
    if size > _ROOM_PER_ACCESS * len(cells):
        cells, size = np.unique(cells, return_inverse=True)[1], len(cells)
    any_user = np.empty(size, np.int64)
    any_user[cells] = lanes.programs
    if (any_user[cells] == lanes.programs).all():
        return None
    loads, stores, updates = (
        np.array([each.verb == verb for each in log])[lanes.accesses]
        for verb in ("loads", "stores", "updates")
    )
    # Where the data choose the address, as in a scatter, any of the stores may win.
    is_placed = ~np.array([bool(each.source & LOADED) for each in log])[lanes.accesses]
    for writes, others, needs_other_value in (
        (lanes.changes, loads, False),
        (stores & is_placed, stores & is_placed, True),
        (stores, updates, False),
    ):
        for order in (1, -1):  # The last and the first write to each cell.
            writer, candidates = np.full(size, -1), np.flatnonzero(writes)[::order]
            writer[cells[candidates]] = candidates
            rival = writer[cells]
            is_conflict = others & (rival >= 0) & (lanes.programs[rival] != lanes.programs)
            if needs_other_value:
                is_conflict &= lanes.values[rival] != lanes.values
            if is_conflict.any():
                other = int(is_conflict.argmax())
                uses = (
                    Use(log[lanes.accesses[k]], int(lanes.programs[k]))
                    for k in (rival[other], other)
                )
                return Conflict(*uses, int(lanes.cells[other]) * unit)  # type: ignore[call-arg, arg-type]
    return None


def _lanes_of(log: Sequence[Access], unit: int) -> list[_Lanes]:
    rows = []
    for number, access in enumerate(log):
        parts = access.memory.itemsize // unit
        cells = (access.positions[:, None] * parts + np.arange(parts)).reshape(-1)
        values = old = np.zeros(len(cells), f"u{unit}")
        if access.new is not None and access.old is not None:
            values, old = (bits_of(each).view(f"u{unit}") for each in (access.new, access.old))
        programs = access.programs().repeat(parts)
        rows.append(_Lanes(cells, programs, np.full(len(cells), number), values, values != old))
        if access.is_shared:
            rows.append(rows[-1]._replace(programs=np.full(len(cells), access.numbers[-1])))
    return rows
