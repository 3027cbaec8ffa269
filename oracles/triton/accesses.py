"""Checks and makes the accesses of one launch, and keeps a log from which they can be undone."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch

from opwitness.model.dtypes import Array
from opwitness.oracles.triton.buffers import Argument, Buffer
from opwitness.oracles.triton.call_state import TOO_MUCH_WORK
from opwitness.oracles.triton.errors import Fault, Obstacle
from opwitness.oracles.triton.values import LOADED, SYNCHRONIZED, Value, bits_of

if TYPE_CHECKING:
    from opwitness.oracles.triton.programs import Frame, Programs

Verb = Literal["loads", "stores", "updates"]

_MOST_LOGGED = 1 << 25  # Elements, each of which takes about ten bytes.
_FEW_CELLS, _WORK_PER_TURN = 8, 0.05
_FURTHEST_STRAY = 64  # In bytes. An address further from any known tensor may be in another.


class Access(NamedTuple):
    """One load, store or atomic update, by programs that ran in step."""

    verb: Verb
    argument: Argument
    memory: Array  # The whole storage, in the pointer's dtype.
    positions: Array  # In that, one for each lane that is not masked off.
    lanes: Array  # Which those are. Its first axis is that of `numbers`.
    numbers: Array
    frame: "Frame | None"
    source: int  # Of its addresses, and whether it waited for another program.
    old: Array | None = None  # What it wrote over.
    new: Array | None = None

    def programs(self) -> Array:
        """The program of each position. Lanes that all programs share go to the first and last."""
        counts = self.lanes.reshape(len(self.lanes), -1).sum(1)
        return np.repeat(self.numbers[: len(counts)], counts)

    @property
    def is_shared(self) -> bool:
        """Whether several programs make it at the same positions, which it has only once."""
        return len(self.lanes) < len(self.numbers)


class Accesses:
    def __init__(self, programs: "Programs") -> None:
        self._programs = programs
        self._arguments: list[Argument] = []
        self._buffers: dict[int, Buffer] = {}
        self._logged = 0
        self.log: list[Access] = []
        self.changes = 0  # Counts the writes that have changed memory.

    def add_argument(self, name: str, tensor: torch.Tensor, address: int) -> Argument:
        if not tensor.is_cpu:
            raise Obstacle(f"a tensor that is really on {tensor.device.type}")
        key = id(tensor.untyped_storage())
        if key not in self._buffers:
            self._buffers[key] = Buffer(tensor, self._programs.call.given)
        buffer = self._buffers[key]
        # torch gives no address for an empty tensor, though its storage may have one.
        address = address or buffer.start + int(tensor.storage_offset()) * tensor.element_size()
        self._arguments.append(Argument(name, tensor, buffer, address))
        return self._arguments[-1]

    def load(
        self, pointer: Value, mask: Value | None, other: Value | None, *, is_volatile: bool
    ) -> Value:
        """A lane that is masked off and has no `other` is 0, as in compiled code."""
        assert pointer.pointee
        programs = max(len(each.data) for each in (pointer, mask, other) if each)
        shape = (programs, *pointer.shape)
        data = other.whole(programs).copy() if other else np.zeros(shape, pointer.pointee.dtype)
        source = LOADED | pointer.source | (SYNCHRONIZED if is_volatile else 0)
        for access in self._checked("loads", pointer, mask, programs, source & SYNCHRONIZED):
            data[access.lanes] = access.memory[access.positions]
            self._add(access)
        return Value(data, pointer.shape, source)

    def store(self, pointer: Value, mask: Value | None, value: Value) -> None:
        programs = len(self._programs.numbers)
        for access in self._checked("stores", pointer, mask, programs):
            old = access.memory[access.positions]
            new = value.whole(programs)[access.lanes].view(old.dtype)
            access.memory[access.positions] = new
            self._add(access._replace(old=old, new=new))

    def update(
        self, pointer: Value, mask: Value | None, operation: Callable[..., Array], *operands: Value
    ) -> Value:
        """An atomic operation. Lanes that share an address take their turns in order."""
        programs = len(self._programs.numbers)
        seen = np.zeros((programs, *pointer.shape), operands[0].data.dtype)
        for access in self._checked("updates", pointer, mask, programs):
            memory, positions = access.memory.view(seen.dtype), access.positions
            given = [each.whole(programs)[access.lanes] for each in operands]
            old = access.memory[positions]
            seen[access.lanes] = self._apply_in_turn(operation, memory, positions, given)
            self._add(access._replace(old=old, new=access.memory[positions]))
        return Value(seen, pointer.shape, LOADED | SYNCHRONIZED)

    def _apply_in_turn(
        self, operation: Any, memory: Array, positions: Array, operands: list[Array]
    ) -> Array:
        """Returns what each lane found there."""
        found, cells = np.empty(len(positions), memory.dtype), np.unique(positions)
        if isinstance(operation, np.ufunc) and len(cells) <= _FEW_CELLS < len(positions):
            for cell in cells:
                terms = np.append(memory[cell], operands[0][lanes := positions == cell])
                totals = operation.accumulate(terms, dtype=memory.dtype)
                found[lanes], memory[cell] = totals[:-1], totals[-1]
            return found
        for turn in _turns(positions):
            self._programs.call.spend(_WORK_PER_TURN)
            found[turn] = before = memory[positions[turn]]
            memory[positions[turn]] = operation(before, *[each[turn] for each in operands])
        return found

    def undo(self, length: int) -> None:
        """Go back to when the log was so long."""
        for access in reversed(self.log[length:]):
            self._logged -= len(access.positions)
            if access.old is not None:
                access.memory[access.positions] = access.old
        del self.log[length:]

    def _add(self, access: Access) -> None:
        self.log.append(access)
        if access.old is not None and access.new is not None:
            self.changes += bool((bits_of(access.old) != bits_of(access.new)).any())
        self._logged += len(access.positions)
        if self._logged > _MOST_LOGGED:
            raise Obstacle(TOO_MUCH_WORK)

    def _checked(
        self, verb: Verb, pointer: Value, mask: Value | None, programs: int, source: int = 0
    ) -> Iterator[Access]:
        """An access for each argument that the pointers reach."""
        assert pointer.pointee
        state, (dtype, known) = self._programs, pointer.pointee
        addresses = pointer.whole(programs)
        active = mask.whole(programs) if mask else np.ones(addresses.shape, np.bool_)
        source |= pointer.source | (mask.source & SYNCHRONIZED if mask else 0)
        source |= SYNCHRONIZED if state.is_synchronized else 0
        for argument, lanes in [(known, active)] if known else self._owners(addresses, active):
            offsets = addresses[lanes] - argument.buffer.start
            if not len(offsets):
                continue
            memory, shift = argument.buffer.array(dtype), dtype.itemsize.bit_length() - 1
            access = Access(
                verb, argument, memory, offsets >> shift, lanes, state.numbers, state.frame, source
            )
            strays = argument.buffer.strays(offsets, dtype.itemsize)
            if strays is None and not (known and argument.tensor.element_size() >= dtype.itemsize):
                strays = (addresses[lanes] % dtype.itemsize).astype(np.bool_)
                if strays.any():
                    raise self._fault(access, offsets, strays, "which is misaligned")
            elif strays is not None:
                access = self._judge_strays(access, offsets, strays)
            yield access

    def _judge_strays(self, access: Access, offsets: Array, strays: Array) -> Access:
        """Raises the fault. In a sampled call it needs a wrap, or else the strays are dropped."""
        argument = access.argument
        if argument.has_wrapped(int(offsets[strays.argmax()])):
            where = f"outside {argument.describe()}, since its offset wrapped at 32 bits"
            fault = self._fault(access, offsets, strays, where)
            fault.site += ", past 32 bits"  # Another defect than a stray access on the same line.
            raise fault
        if not self._programs.call.samples:
            place = argument.buffer.where(int(offsets[strays.argmax()]))
            raise self._fault(access, offsets, strays, f"{place} {argument.describe()}")
        lanes = access.lanes.copy()
        lanes[access.lanes] = ~strays
        return access._replace(positions=access.positions[~strays], lanes=lanes)

    def _fault(self, access: Access, offsets: Array, strays: Array, where: str) -> Fault:
        first, argument = int(strays.argmax()), access.argument
        program = self._programs.name_of(int(access.programs()[first]))
        element = f"`{argument.name}`[{argument.index_of(int(offsets[first]))}]"
        return self._programs.fault("memory", f"{program} {access.verb} {element}, {where}")

    def _owners(self, addresses: Array, active: Array) -> Iterator[tuple[Argument, Any]]:
        """For pointers of unknown origin: the tensors that hold their addresses, or are nearest."""
        known = {id(each.tensor) for each in self._arguments}
        for tensor in self._programs.call.addressed:
            if id(tensor) not in known:
                known.add(id(tensor))
                self.add_argument("a pointer from memory", tensor, tensor.data_ptr())
        buffers = [each.buffer for each in self._arguments]
        distances = [
            np.maximum(
                np.maximum(each.start - addresses, addresses - each.start - each.size + 1), 0
            )
            for each in buffers
        ]
        if not distances or (np.min(distances, axis=0)[active] > _FURTHEST_STRAY).any():
            raise Obstacle("a pointer to memory that is no tensor's")
        nearest = np.argmin(distances, axis=0)
        for number in np.unique(nearest[active]):
            yield self._arguments[number], active & (nearest == number)


def _turns(positions: Array) -> list[Array]:
    """The lanes in groups, so that a group has each position once and lanes keep their order."""
    order = positions.argsort(kind="stable")
    ordered = positions[order]
    ranks = np.arange(len(order)) - ordered.searchsorted(ordered)
    return np.split(order[ranks.argsort(kind="stable")], np.bincount(ranks).cumsum()[:-1])
