"""Asks an op and its fake kernel about small, plain calls of a sketch."""

import contextlib
import dataclasses
import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.fuzz.ops.inferred.guessing import names
from opwitness.fuzz.ops.inferred.guessing.calls import (
    LEAST_AMPLE,
    Sizes,
    call_of,
    meaningful_values,
)
from opwitness.fuzz.ops.inferred.guessing.choices import RANK, Sketch, leading_tensor
from opwitness.fuzz.ops.inferred.refusals import is_stated_refusal, source_line
from opwitness.model.case import Args, tensors_in
from opwitness.model.dtypes import Array, is_float
from opwitness.model.outcome import SKIPPED, Outcome
from opwitness.model.paths import EAGER, FAKE
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Shape, Spec, Tensor
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.targets.pytorch import PyTorchExecutor
from opwitness.oracles.targets.target import Target

Ask = Callable[[Args], Outcome]

# No two sizes of a call are equal, and no size is in both calls' same place, so that a sketch
# does not pass by luck. Each shape's last size is kept, and its first ones, as the rank allows.
_SIZES = (Sizes((3, 2, 5, 1, 7), 6), Sizes((4, 5, 2, 1, 10), 3))
_SECONDS_PER_CALL = 1.0
# Each costs a process, and a hang the time limit too. Past this, the op is asked no more.
_MOST_DEATHS, _DEATHS_PER_HANG = 60, 15
_LIMITS = {"uint8": 256, "int8": 128, "bool": 2}  # Wider integers may be indices.


class Answer(NamedTuple):
    status: Literal["accepted", "died", "refused"]
    eager: Outcome = SKIPPED
    fake: Outcome = SKIPPED

    @property
    def is_accepted(self) -> bool:
        return self.status == "accepted"

    @property
    def agrees(self) -> bool:
        """Whether the fake, if there is one, gives eager's dtypes and ranks."""
        if not (self.fake.ok and self.eager.ok):
            return self.fake.status != "rejected"
        eager, fake = (
            [(t.dtype, t.ndim) for t in each.outputs] for each in (self.eager, self.fake)
        )
        return eager == fake

    @property
    def complaint(self) -> str:
        """The refusals' messages, and the lines that raised them, which often say more."""
        refusals = [each for each in (self.eager, self.fake) if each.status == "rejected"]
        return " ".join(f"{each.message} {source_line(each)}" for each in refusals)


class Prober:
    def __init__(self, op_spec: OpSpec, eager: Ask, fake: Ask) -> None:
        self.schema, self._op_spec, self._eager, self._fake = op_spec.schema, op_spec, eager, fake
        self._answers: dict[object, Answer] = {}
        self._deaths = 0
        self.heeds_fake = True
        self.has_fake_answered = False
        self.refused_call: Args | None = None  # The first that eager itself refused.

    @property
    def is_spent(self) -> bool:
        return self._deaths >= _MOST_DEATHS

    def ask(self, sketch: Sketch) -> Answer:
        """The answer at the first sizes, unless others get a worse one."""
        first, *others = _SIZES
        if (answer := self._ask(sketch, first)).is_accepted:
            later = (self._ask(sketch, sizes) for sizes in others)
            return next((each for each in later if not each.is_accepted), answer)
        return answer

    def _ask(self, sketch: Sketch, sizes: Sizes) -> Answer:
        rank = sketch[RANK]
        shape = (*sizes.shape[: rank - 1], sizes.shape[-1]) if rank else ()
        make = partial(_plain_tensor, self.schema)
        args = call_of(self.schema, sketch, Sizes(shape, sizes.other), make)
        key = (self.heeds_fake, *args.values())
        if key not in self._answers:
            self._answers[key] = self._answer(args)
        return self._answers[key]

    def _answer(self, args: Args) -> Answer:
        if self.is_spent or self._breaks_a_rule(args):
            return Answer("refused")
        fake = self._noted(self._fake(args)) if self.heeds_fake else SKIPPED
        self.has_fake_answered |= fake.ok
        # A check in the fake is the author's word on what is legal, though eager may lack it.
        if fake.status == "rejected" and (not fake.lines or is_stated_refusal(fake)):
            return Answer("refused", fake=fake)
        eager = self._noted(self._eager(args))
        if eager.died and not (eager.failed_a_check or eager.is_taken):
            return Answer("died", eager, fake)
        if eager.status == "rejected":
            self.refused_call = self.refused_call or args
        is_meant = eager.is_taken and not _is_broadcast_by_accident(self.schema, args, eager, fake)
        return Answer("accepted" if is_meant else "refused", eager, fake)

    def _breaks_a_rule(self, args: Args) -> bool:
        try:
            return self._op_spec.broken_rule(args) is not None
        except MALFORMED:
            return True

    def _noted(self, outcome: Outcome) -> Outcome:
        self._deaths += _DEATHS_PER_HANG if outcome.status == "hang" else outcome.died
        return outcome


def _is_broadcast_by_accident(schema: Schema, args: Args, eager: Outcome, fake: Outcome) -> bool:
    """Whether the fake keeps the leading tensor's shape, which another operand has enlarged."""
    leading = args.get(leading_tensor(schema) or "")
    has_others = len(list(tensors_in(args))) > 1
    if not (isinstance(leading, Tensor) and has_others and fake.outputs and eager.outputs):
        return False
    kept, real = fake.outputs[0].shape, eager.outputs[0].shape
    return kept == leading.shape and len(real) > len(kept) and real[len(real) - len(kept) :] == kept


def _plain_tensor(
    schema: Schema, parameter: Parameter, dtype: str, shape: Shape, leading: Shape
) -> Tensor:
    values = _plain_values(schema, parameter.name, dtype, shape, leading)
    return Tensor.laid_out(Spec.contiguous(dtype, shape), values)


def _plain_values(schema: Schema, name: str, dtype: str, shape: Shape, leading: Shape) -> Array:
    """They are exact in half, and those of a longer tensor start with them and go on to others."""
    places, draw = np.arange(math.prod(shape)), RandomDraw(random.Random(name), 1)
    if names.content_of(name) == "levels" and is_float(dtype):
        return places / 128 - 1
    if (values := meaningful_values(draw, schema, name, dtype, shape, leading)) is not None:
        return values
    if is_float(dtype):
        return np.asarray((below(draw.rng, places.shape, 16) + 1) / 16 + places // LEAST_AMPLE)
    return below(draw.rng, places.shape, _LIMITS.get(dtype, min(leading, default=1)))


@contextlib.contextmanager
def prober_for(op_spec: OpSpec, target: Target) -> Iterator[Prober]:
    """It has processes of its own, so that memory which a wrong guess corrupts harms no case."""
    op = op_spec.schema.op
    as_users = dataclasses.replace(
        target.user_code,
        kernels=frozenset((op, path.name) for path in (EAGER, FAKE)),
        declared=frozenset([op]),
    )
    executor = partial(PyTorchExecutor, target=dataclasses.replace(target, user_code=as_users))
    with (
        contextlib.closing(executor(EAGER)) as eager,
        contextlib.closing(executor(FAKE)) as fake,
    ):
        asks = (partial(each.run_one, op_spec, _SECONDS_PER_CALL) for each in (eager, fake))
        yield Prober(op_spec, *asks)
