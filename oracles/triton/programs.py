"""The programs of one launch: which of them run in step just now, and where they are."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opwitness.model.dtypes import Array
from opwitness.model.outcome import SourceLine
from opwitness.oracles.triton.accesses import Accesses
from opwitness.oracles.triton.call_state import CallState
from opwitness.oracles.triton.errors import Divergence, Fault
from opwitness.oracles.triton.values import SYNCHRONIZED

Grid = tuple[int, int, int]

_MOST_LANES = 1 << 18  # In a value of several programs. More would not fit a processor's cache.
_LANES_PER_STATEMENT = 1 << 14  # So many cost as much time as visiting a statement does.


class Frame(NamedTuple):
    """A line of a kernel, or of a function that it calls."""

    function: str
    file: str
    line: int
    caller: "Frame | None"

    @property
    def place(self) -> str:
        # A generated file may be named after its process, and a site must be the same in all.
        return f"{Path(self.file).name.replace(f'_{os.getpid()}.', '_PID.')}:{self.line}"

    def lines(self) -> tuple[SourceLine, ...]:
        callers = self.caller.lines() if self.caller else ()
        return SourceLine(self.place, self.file, self.line), *callers


class Programs:
    def __init__(self, call: CallState, grid: Grid) -> None:
        self.call, self.grid = call, grid
        self.accesses = Accesses(self)
        self.most_in_step = _MOST_LANES
        self._widest = 1
        self.begin(np.zeros(1, np.int64))

    def begin(self, numbers: Array) -> None:
        """Run these programs in step. A program's number counts along the grid's first axis."""
        self.numbers = numbers
        self.frame: Frame | None = None
        self.is_synchronized = False  # They have branched on what another program did.

    def ids(self, axis: int) -> Array:
        if self.grid[axis] == 1:
            return np.zeros(1, np.int32)
        ids: Array = self.numbers // math.prod(self.grid[:axis]) % self.grid[axis]
        return ids.astype(np.int32)

    def name_of(self, number: int) -> str:
        x, y, _ = self.grid
        return f"program ({number % x}, {number // x % y}, {number // (x * y)})"

    def note_block(self, length: int) -> None:
        self.call.blocks.add(length)
        self.make_room(length)

    def make_room(self, lanes: int) -> None:
        """For a block of so many elements in each program, by running fewer in step."""
        if lanes > self._widest:
            self._widest, self.most_in_step = lanes, max(_MOST_LANES // lanes, 1)
            if len(self.numbers) > self.most_in_step:
                raise Divergence(np.zeros(len(self.numbers)))

    def note_branch(self, source: int) -> None:
        self.is_synchronized |= bool(source & SYNCHRONIZED)

    def count_statement(self) -> None:
        self.call.spend(1 + self._widest * len(self.numbers) / _LANES_PER_STATEMENT)

    def fault(self, status: Any, message: str, frame: Frame | None = None) -> Fault:
        frame = frame or self.frame
        assert frame
        return Fault(status, message, frame.function, frame.lines())
