"""Extends a record that was written for real numbers to calls with complex ones.

Such a call is legal if its real twin is. The record's error bounds do not carry over.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import Payloads
from opwitness.model.case import Args
from opwitness.model.complex_numbers import Part, has_complex, part_of, real_twin
from opwitness.model.dtypes import COMPLEX_PARTS, Array, cast
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.numerics.reference_calls import as_given, widened
from opwitness.oracles.numerics.tolerances import (
    UNSPECIFIED,
    Freedom,
    Tolerance,
    Unspecified,
    Within,
)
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

    def for_complex(at: int, real: Tolerance) -> Tolerance:
        if isinstance(real, Within):
            return UNSPECIFIED
        if real.free and not real.rounds:  # It leaves a choice open, such as which write is last.
            return dataclasses.replace(real, free=partial(_free_in_each_part, real.free, at))
        is_exact = only_moves_data and not real.rounds
        return real if isinstance(real, Unspecified) or is_exact else usual

    return [for_complex(*each) for each in enumerate(own.tolerances(real_twin(args)))]


def _free_in_each_part(free: Freedom, at: int, args: Args, outputs: Sequence[Tensor]) -> Array:
    masks = (free(real_twin(args, part), part_of(tuple(outputs), part)) for part in get_args(Part))
    real, imag = (np.broadcast_to(each, outputs[at].shape) for each in masks)
    return np.stack([real, imag], axis=-1) if outputs[at].dtype in COMPLEX_PARTS else real | imag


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
