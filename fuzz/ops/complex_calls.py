"""Extends a record that was written for real numbers to calls with complex ones.

Such a call is legal if its real twin is. The record's error bounds do not carry over.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import Payloads
from opwitness.model.case import Args
from opwitness.model.complex_numbers import has_complex, real_twin
from opwitness.model.dtypes import COMPLEX_PARTS, cast
from opwitness.model.tensor import Spec
from opwitness.oracles.numerics.reference_calls import as_given, widened
from opwitness.oracles.numerics.tolerances import UNSPECIFIED, Tolerance, Unspecified, Within
from opwitness.oracles.numerics.unknown_formula import UnknownFormula
from opwitness.oracles.op_spec import OpSpec

_SHARE = 0.06
_COMPLEX_OF = {part: whole for whole, part in COMPLEX_PARTS.items()}


def with_complex_calls(op: Op, *, is_elementwise: bool, only_moves_data: bool) -> Op:
    own = op.spec
    op_spec = dataclasses.replace(
        own,
        rules_are_real=True,
        tolerances=partial(_tolerances, own, is_elementwise, only_moves_data),
        reference_call=_reference_call(own.reference_call),
        readings=lambda args: () if has_complex(args) else own.readings(args),
    )
    return dataclasses.replace(op, spec=op_spec, draw=partial(_draw, op.draw))


def _reference_call(own: Callable[[Args], Args]) -> Callable[[Args], Args]:
    if own in (as_given, widened):
        return own
    return lambda args: widened(args) if has_complex(args) else own(args)


def _tolerances(
    own: OpSpec, is_elementwise: bool, only_moves_data: bool, args: Args
) -> Sequence[Tolerance]:
    if not has_complex(args):
        return own.tolerances(args)
    usual = UnknownFormula.for_call(args, is_elementwise=is_elementwise, is_normwise=False)

    def for_complex(real: Tolerance) -> Tolerance:
        if isinstance(real, Within) or real.free:
            return UNSPECIFIED
        return real if isinstance(real, Unspecified) or only_moves_data else usual

    return list(map(for_complex, own.tolerances(real_twin(args))))


def _draw(own: Callable[[Draw], Args], draw: Draw) -> Args:
    """A kernel is given complex tensors only if it says that it supports them."""
    args = own(draw)
    is_wanted = draw.space.is_pytorchs or not draw.dtypes.isdisjoint(COMPLEX_PARTS)
    if not (is_wanted and draw.chance(_SHARE)):
        return args
    return {name: _made_complex(value) for name, value in args.items()}


def _made_complex(value: object) -> object:
    if type(value) is str:
        return _COMPLEX_OF.get(value, value)
    if type(value) is tuple:
        return tuple(map(_made_complex, value))
    if type(value) is not Payloads or value.spec.dtype not in _COMPLEX_OF:
        return value
    spec, real = value
    values = cast(real, _COMPLEX_OF[spec.dtype])
    # From the same element of another payload, so that those which share a place stay equal.
    values.imag = np.roll(real, 1, axis=0) if len(real) > 1 else 1 - real / 2
    return Payloads(Spec(_COMPLEX_OF[spec.dtype], spec.shape, spec.strides, spec.offset), values)
