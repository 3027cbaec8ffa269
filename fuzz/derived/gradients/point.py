"""A call as a function of one flat vector: the real numbers in the inputs that need a gradient."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from opwitness.model.case import Args, Case, Plan, map_tensors, tensors_in
from opwitness.model.derivative import DERIVATIVE, Derivative, Mode
from opwitness.model.dtypes import COMPLEX_PARTS, FLOATS, Array, float_limits
from opwitness.model.launches import Config
from opwitness.model.outcome import Outcome
from opwitness.model.tensor import Tensor
from opwitness.oracles.executor import Executor, Request
from opwitness.oracles.op_spec import OpSpec


def is_differentiable(tensor: Tensor) -> bool:
    return tensor.dtype in FLOATS or tensor.dtype in COMPLEX_PARTS


def flat(tensors: Sequence[Tensor]) -> Array:
    return np.concatenate([np.zeros(0), *(each.parts.numbers() for each in tensors)])


def narrowest(tensors: Sequence[Tensor]) -> str:
    dtypes = (each.parts.dtype for each in tensors if is_differentiable(each))
    return max(dtypes, key=lambda each: float_limits(each).eps)


class Point:
    """One call on one path. Its methods run it, or the same call at nearby values."""

    def __init__(
        self,
        executor: Executor,
        op: OpSpec,
        args: Args,
        asked: Derivative,
        seconds: float,
        config: Config = (),
    ) -> None:
        self._executor, self._op, self._seconds = executor, op, seconds
        self._plan = Plan(config=config)
        self.args, self.asked = args, asked
        given = dict(tensors_in(args))
        self.inputs = [given[label] for label in asked.inputs]
        self.x = flat(self.inputs)
        self._ends = np.cumsum([each.parts.numel for each in self.inputs])

    @cached_property
    def forward(self) -> Outcome:
        return self.run([self.request(None)])[0]

    def take_cotangents(self, outputs: Sequence[int], cotangents: Sequence[Tensor]) -> None:
        self.asked = replace(self.asked, outputs=tuple(outputs), cotangents=tuple(cotangents))

    def request(
        self, mode: Mode | None, direction: Array | None = None, tangents: Array | None = None
    ) -> Derivative:
        if mode is None:
            return replace(self.asked, cotangents=())
        along = [() if each is None else self._shaped(each) for each in (direction, tangents)]
        return replace(self.asked, mode=mode.name, direction=along[0], tangents=along[1])

    def run(self, requests: Sequence[Derivative], places: Sequence[Array] = ()) -> list[Outcome]:
        """Each request at this point, or at its own place."""
        calls = [self._moved(each) for each in places] or [self.args] * len(requests)
        return self.run_on(calls, requests)

    def run_on(self, calls: Sequence[Args], requests: Sequence[Derivative]) -> list[Outcome]:
        """Each request on its own variation of the call."""
        pairs = zip(calls, requests, strict=True)
        op = self._op.schema.op
        cases = [Case(op, (args | {DERIVATIVE: each},), self._plan) for args, each in pairs]
        (answers,) = self._executor.run(self._op, [Request(cases, (), self._seconds)])
        return [outcome for (outcome,) in answers]

    def outputs_at(self, places: Sequence[Array]) -> list[Array]:
        """The outputs that have cotangents, flat. They are NaN where the call fails."""
        shapes = [each.shape for each in self.asked.cotangents]
        failed = np.full_like(flat(self.asked.cotangents), np.nan)

        def read(outcome: Outcome) -> Array:
            given = [t for at, t in enumerate(outcome.outputs) if at in self.asked.outputs]
            return flat(given) if [each.shape for each in given] == shapes else failed

        return list(map(read, self.run([self.request(None)] * len(places), places)))

    def by_element(self, outcome: Outcome) -> Array:
        """A derivative for each element. A missing one is 0, and all are NaN if the call failed."""
        if not outcome.ok:
            return np.full_like(self.x, np.nan)
        pairs = zip(outcome.outputs, self.inputs, strict=True)
        parts = (
            got.astype(like.dtype).parts.numbers() if got.data else np.zeros(like.parts.numel)
            for got, like in pairs
        )
        return np.concatenate(list(parts))

    def locate(self, position: int) -> tuple[int, int]:
        """The number of the input that holds a position of the vector, and the position in that."""
        number = int(np.searchsorted(self._ends, position, side="right"))
        return number, position - int(self._ends[number - 1] if number else 0)

    def for_each_input(self, values: Sequence[float]) -> Array:
        """A vector that has each input's value in all of that input's places."""
        return np.repeat(values, np.diff(self._ends, prepend=0))

    def split(self, vector: Array) -> list[Array]:
        return np.split(vector, self._ends[:-1])

    def _shaped(self, vector: Array) -> tuple[Tensor, ...]:
        pairs = zip(self.inputs, self.split(vector), strict=True)
        return tuple(like.contiguous().with_parts(values) for like, values in pairs)

    def _moved(self, place: Array) -> Args:
        moved = dict(zip(self.asked.inputs, self._shaped(place), strict=True))
        return map_tensors(self.args, moved.get)
