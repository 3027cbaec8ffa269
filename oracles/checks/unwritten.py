"""Checks that a path writes every element, by filling new memory with one byte and then another."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from opwitness.model import kinds
from opwitness.model.case import name_in, output_name
from opwitness.model.dtypes import COMPLEX_PARTS, DTYPES, Array
from opwitness.model.outcome import FILL, OTHER_FILL
from opwitness.model.problem import Assertion, Problem
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.tolerances import Unspecified
from opwitness.oracles.observation import Observation

_FILLED = {name: bytes([FILL]) * DTYPES[COMPLEX_PARTS.get(name, name)].size for name in DTYPES}


def writes_every_element(seen: Observation) -> Iterator[Problem]:
    schema = seen.call.op.schema
    for output, whole in enumerate(seen.outcome.outputs if seen.has_contents else ()):
        if not (may_hold_fill(whole) and seen.judges(output)):
            continue
        name = name_in(output_name(schema, seen.call.args, output))
        if not (schema.is_returned(output) or name in schema.outs):
            return
        tensor, tolerance = whole.parts, seen.call.reference.tolerance(output)
        if isinstance(tolerance, Unspecified) and not tolerance.must_be_written:
            continue
        if not (untouched := _holds_only(tensor, FILL)).any():
            continue
        again = seen.rerun(OTHER_FILL).outputs
        if output >= len(again) or again[output].spec != whole.spec:
            continue
        untouched &= _holds_only(again[output].parts, OTHER_FILL)
        if untouched.any():
            position = int(untouched.argmax())
            element = tensor.element_at(position)
            detail = f"never wrote {seen.name_element(output, element)}"
            if more := int(untouched.sum()) - 1:
                detail += f" and {more} more"
            assertion = Assertion(
                kinds.UNWRITTEN.name, FILL, None, element, position, output=output
            )
            assertion = replace(assertion, of_parts=tensor is not whole)
            yield seen.problem(kinds.UNWRITTEN, detail, assertion)
            return


def may_hold_fill(tensor: Tensor) -> bool:
    pattern = _FILLED.get(tensor.spec.dtype)
    return pattern is not None and pattern in tensor.data


def _holds_only(tensor: Tensor, byte: int) -> Array:
    bits = tensor.bits
    return np.asarray(bits == int.from_bytes(bytes([byte]) * bits.itemsize))
