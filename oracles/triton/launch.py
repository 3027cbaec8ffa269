"""Runs one launch of a kernel: its programs in step, and again in other orders if they may race."""

import contextlib
import itertools
import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from opwitness.model.dtypes import Array
from opwitness.oracles.triton import internals, races
from opwitness.oracles.triton.call_state import TOO_MUCH_WORK, CallState
from opwitness.oracles.triton.errors import Divergence, Fault, Obstacle
from opwitness.oracles.triton.internals import Binding, language
from opwitness.oracles.triton.memory_builder import Builder
from opwitness.oracles.triton.programs import Frame, Grid, Programs
from opwitness.oracles.triton.reductions import Semantic
from opwitness.oracles.triton.values import Pointee, Value, bits_of, numpy_dtype
from opwitness.oracles.triton.visitor import Visitor, as_value

_GRID_LIMITS = (2**31 - 1, 65_535, 65_535)  # CUDA's.
_MOST_PROGRAMS = 1 << 24


class Launch:
    def __init__(self, call: CallState, binding: Binding, grid: Sequence[Any]) -> None:
        self._call, self._binding = call, binding
        sizes = (*map(operator.index, grid[:3]), 1, 1)
        self._grid: Grid = sizes[0], sizes[1], sizes[2]
        self._programs = Programs(call, self._grid)
        self._accesses = self._programs.accesses
        self._semantic = Semantic(Builder(self._programs, *binding.settings()))

    @property
    def frame(self) -> Frame:
        """Where the kernel is or last was, or else its first line."""
        function = self._binding.function
        return self._programs.frame or Frame(function.__name__, *internals.place_of(function), None)

    def run(self) -> None:
        if min(self._grid) <= 0:
            return
        self._check_grid()
        pairs = zip(self._binding.arguments.items(), self._binding.specialization, strict=True)
        self._arguments = {k: self._value(k, given, type_) for (k, given), (type_, _) in pairs}
        numbers = self._numbers()
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            self._run_in_order([numbers])
            if len(numbers) > 1 and not self._call.samples:
                self._check_races(numbers)

    def updated_arguments(self) -> set[str]:
        """Those whose new contents may depend on the old, so that a second run would differ."""
        read, updated = set(), set()
        for access in self._accesses.log:
            buffer = access.argument.buffer
            if access.verb != "stores":
                read.add(buffer)
            if access.verb != "loads" and buffer in read:
                updated.add(access.argument.name)
        return updated

    def close(self) -> None:
        """Let go of the tensors now, which would otherwise wait for a garbage collection."""
        del self._programs.accesses

    def _check_grid(self) -> None:
        if self._grid[0] > _GRID_LIMITS[0] and self._call.samples:
            raise Obstacle("a grid of more than 2^31 programs")  # Only tiny rows need so many.
        for axis, (size, limit) in enumerate(zip(self._grid, _GRID_LIMITS, strict=True)):
            if size > limit:
                self._call.is_past_grid = True
                said = f"the grid {self._grid} is past CUDA's limit of {limit:,} in axis {axis}"
                raise self._programs.fault("rejected", said, self.frame)

    def _numbers(self) -> Array:
        x, y, _ = self._grid
        if self._call.samples:
            corners = itertools.product(*[{0, max(n - 2, 0), n - 1} for n in self._grid])
            return np.array(sorted(i + x * (j + y * k) for i, j, k in corners))
        if (count := math.prod(self._grid)) > _MOST_PROGRAMS:
            raise Obstacle(TOO_MUCH_WORK)
        return np.arange(count)

    def _value(self, name: str, given: Any, type_name: Any) -> Any:
        """An argument as the kernel sees it. An integer that is 1 is a constant."""
        if isinstance(type_name, tuple):
            parts = zip(given, type_name, strict=True)
            values = [self._value(f"{name}[{at}]", *part) for at, part in enumerate(parts)]
            fields = getattr(given, "_fields", None)
            return language.tuple(values, language.tuple_type([v.type for v in values], fields))
        if type_name == "constexpr":
            return language.constexpr(given) if isinstance(given, tuple) else as_value(given)
        if isinstance(given, internals.TensorDescriptor):
            if given.round_f32_to_tf32:
                raise Obstacle("a descriptor that rounds to tf32")
            base = self._value(name, given.base, "*" + type_name.split("<")[1].partition("[")[0])
            layout = given.shape, given.strides, given.block_shape
            return self._semantic.make_tensor_descriptor(base, *map(list, layout), given.padding)
        type_ = language.str_to_ty(type_name, None)
        if not type_.is_ptr():
            number = np.array([given]).astype(numpy_dtype(type_))
            return language.tensor(Value(number), type_)
        tensor, address, argument = internals.tensor_in(given), given.data_ptr(), None
        if tensor is not None:
            argument = self._accesses.add_argument(name, tensor, address)
            address = argument.address
        pointee = Pointee(numpy_dtype(type_.element_ty), argument)
        return language.tensor(Value(np.array([address]), (), 0, pointee), type_)

    def _run_in_order(self, groups: Sequence[Array]) -> None:
        """Each group runs in step. One that diverges is undone, and its parts run in turn."""
        programs, pending = self._programs, [each for each in reversed(groups) if len(each)]
        while pending:
            numbers, length = pending.pop(), len(self._accesses.log)
            if len(numbers) > programs.most_in_step:
                pending.append(numbers[programs.most_in_step :])
                numbers = numbers[: programs.most_in_step]
            programs.begin(numbers)
            try:
                Visitor(self._binding.function, self._semantic, dict(self._arguments)).run()
            except Divergence as divergence:
                self._accesses.undo(length)
                order = divergence.labels.argsort(kind="stable")
                starts = np.unique(divergence.labels[order], return_index=True)[1]
                parts = np.split(numbers[order], starts[1:])
                pending += sorted(parts, key=lambda part: -part[0])

    def _check_races(self, numbers: Array) -> None:
        """A conflict is a race if memory ends up otherwise when one of its programs is moved."""
        if not (conflicts := races.conflicts(self._accesses.log)):
            return
        # The order of atomics changes how they round, which is no race.
        stored = {each.argument.buffer for each in self._accesses.log if each.verb == "stores"}
        stored |= {each.write.access.argument.buffer for each in conflicts}
        writes = [
            a for a in self._accesses.log if a.new is not None and a.argument.buffer in stored
        ]

        def contents() -> list[bytes]:
            return [bits_of(each.memory[each.positions]).tobytes() for each in writes]

        first = contents()
        for conflict in conflicts:
            is_moved = numbers == conflict.write.program
            for order in (1, -1):
                self._accesses.undo(0)
                with contextlib.suppress(Fault):  # What it left undone then differs.
                    self._run_in_order([numbers[is_moved], numbers[~is_moved]][::order])
                if contents() != first:
                    raise self._race(conflict)

    def _race(self, conflict: races.Conflict) -> Fault:
        write, other = conflict.write.access, conflict.other.access
        assert write.frame and other.frame
        element = f"`{write.argument.name}`[{write.argument.index_of(conflict.offset)}]"
        programs = [self._programs.name_of(use.program) for use in (conflict.write, conflict.other)]
        message = (
            f"{programs[0]} {write.verb} {element} and {programs[1]} {other.verb} it at "
            f"{other.frame.place}, and the result depends on which comes first"
        )
        fault = self._programs.fault("race", message, write.frame)
        fault.lines = tuple(dict.fromkeys((*fault.lines, *other.frame.lines())))
        return fault
