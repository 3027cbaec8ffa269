"""Gradients: a call that has passed is differentiated, in reverse mode and in one other."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from opwitness.errors import listing
from opwitness.fuzz.derived.gradients import settings
from opwitness.fuzz.derived.gradients.comparison import HALF_STEP, LEAST, MOST
from opwitness.fuzz.derived.gradients.cotangents import CONTIGUOUS, LAYOUTS
from opwitness.fuzz.derived.gradients.point import is_differentiable
from opwitness.fuzz.derived.gradients.settings import Gradients, settings_of
from opwitness.fuzz.generation.derived import DerivedCall
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.fitting import draw_args
from opwitness.fuzz.generation.generate import equally_legal, payloads_for
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import elements_in, split_payloads
from opwitness.model.case import Args, Case, Plan, name_in, tensors_in
from opwitness.model.derivative import MODES, REVERSE
from opwitness.model.dtypes import HALVES, Array
from opwitness.model.search_space import SearchSpace
from opwitness.model.tally import Tally
from opwitness.oracles.numerics.sensitivity import map_floats

_MODE, _INCOMING = "gradient.mode", "gradient.incoming"
_SHARE, _EXTREME_SHARE = 0.9, 0.12
_PAYLOADS, _MOST_ELEMENTS = 4, 20_000
# Only code that keeps state of its own can fail in these, and ATen's keeps none.
_FOR_USERS_CODE = ("reverse-after-another-call", "reverse-twice")


class GradientCalls(DerivedCall):
    name = Gradients.key
    decode = staticmethod(settings.decode)
    needs_autograd = True

    def draw(self, draw: Draw, op: Op) -> list[Case] | None:
        is_wanted = self.name in draw.space.derived or op.spec.derivatives.are_wanted
        is_too_large = draw.is_large and not draw.space.launches
        if not is_wanted or op.schema.outs or is_too_large or draw.chance(1 - _SHARE):
            return None
        draw.n_payloads = min(draw.n_payloads, _PAYLOADS)
        args, keeps_extremes = draw_args(draw, op), draw.chance(_EXTREME_SHARE)
        calls = split_payloads(args, payloads_for(draw, elements_in(args)))
        chosen = _draw_settings(draw, op, calls[0])
        cases = [Case(op.name, (call,)) for call in calls]
        if chosen and not cases[0].is_vast and cases[0].elements <= _MOST_ELEMENTS:
            change = _finite if keeps_extremes else _moderate
            if not keeps_extremes and draw.chance(0.9 if draw.space.is_pytorchs else 0.3):
                change = _coarse_in_half
            plan = Plan(derived=(chosen,))
            cases = [Case(op.name, (map_floats(call, change),), plan) for call in calls]
        return equally_legal(op, cases, is_edited=True)

    def features(self, case: Case) -> dict[str, str]:
        if (own := settings_of(case)) is None:
            return {}
        return {_MODE: own.mode} | ({} if own.incoming == CONTIGUOUS else {_INCOMING: own.incoming})

    def phrase(self, feature: str, case: Case) -> str | None:
        if (own := settings_of(case)) is None:
            return None
        inputs = listing([label for label in own.inputs if label in case.tensors] or own.inputs)
        mode = f"{MODES[own.mode].words} for {inputs}"
        return {_MODE: mode, _INCOMING: f"an incoming gradient that is {own.incoming}"}.get(feature)

    def simplify(self, case: Case) -> Iterator[Case]:
        if (own := settings_of(case)) is None:
            return
        yield case.with_plan(derived=())
        fewer = [tuple(k for k in own.inputs if k != label) for label in own.inputs]
        simpler = [replace(own, inputs=inputs) for inputs in fewer if inputs]
        simpler += [replace(own, mode=mode) for mode in list(MODES)[: list(MODES).index(own.mode)]]
        simpler += [replace(own, incoming=each) for each in LAYOUTS[: LAYOUTS.index(own.incoming)]]
        yield from (case.with_plan(derived=(each,)) for each in simpler)

    def complexity(self, case: Case) -> int:
        if (own := settings_of(case)) is None:
            return 0
        return len(own.inputs) + list(MODES).index(own.mode) + LAYOUTS.index(own.incoming)

    def allows(self, case: Case) -> bool:
        own, tensors = settings_of(case), case.tensors
        return not own or all(k in tensors and is_differentiable(tensors[k]) for k in own.inputs)

    def space_around(self, witness: Case, space: SearchSpace) -> SearchSpace:
        others = tuple(name for name in space.derived if name != self.name)
        return replace(space, derived=(*others, self.name) if settings_of(witness) else others)

    def was_compared(self, tally: Tally) -> bool:
        return bool(tally.derivatives)


def _draw_settings(draw: Draw, op: Op, args: Args) -> Gradients | None:
    named = op.spec.derivatives.inputs
    floats = {
        label: tensor
        for label, tensor in tensors_in(args)
        if is_differentiable(tensor) and tensor.numel and (not named or name_in(label) in named)
    }
    if not floats:
        return None
    inputs = list(floats)
    if len(inputs) > 1 and draw.chance(0.6):
        first = draw.pick(inputs)
        inputs = [label for label in inputs if label == first or draw.chance(0.3)]
    is_half = any(tensor.dtype in HALVES for tensor in floats.values())
    is_pytorchs = op.schema.is_aten and draw.space.is_pytorchs
    modes = [
        name
        for name, mode in MODES.items()
        if not (is_half and mode.order > 1) and not (is_pytorchs and name in _FOR_USERS_CODE)
    ]
    incoming = draw.pick(LAYOUTS) if draw.chance(0.6) else CONTIGUOUS
    return Gradients(tuple(inputs), draw.pick([REVERSE.name, *modes]), incoming)


def _finite(values: Array, _: str) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _moderate(values: Array, dtype: str) -> Array:
    """A function of the value alone, so that elements which share a place stay equal."""
    sizes = np.abs(values := _finite(values, dtype))
    return np.where((sizes > MOST) | (sizes < LEAST), 4 * np.frexp(values)[0], values)


def _coarse_in_half(values: Array, dtype: str) -> Array:
    values = _moderate(values, dtype)
    return np.round(values / HALF_STEP) * HALF_STEP if dtype in HALVES else values


DERIVED_CALL = GradientCalls()
