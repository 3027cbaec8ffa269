"""Skips the calls in which no wrong value could be caught, so that they do not count as passes.

The first result decides, since the others are by-products such as indices and statistics. If a
contract lists the outputs, the first of those does.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple, cast

import numpy as np

from opwitness.model import argument_roles
from opwitness.model.case import Args
from opwitness.model.contract import Contract
from opwitness.model.dtypes import DTYPES, Array, is_float
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.numerics.allowance import extra_error, narrow_bound, narrower_accumulator
from opwitness.oracles.numerics.tolerances import (
    Conditioned,
    Reconstructs,
    Unspecified,
    Within,
    useful_bound,
)
from opwitness.oracles.observation import Call, Observation, Skip

# These are stored in `run.json`.
EMPTY = "the result is empty"
UNREADABLE = "the result's dtype cannot be read"
UNSPECIFIED = "the values are unspecified"
RANDOM = "the values are random"
EXCUSED = "no element has one right value"
FLUSHED = "a subnormal reaches every element"
EXTREME = "an extreme input reaches every element"
ROUNDING_DECIDES = "rounding decides a comparison in the op"
NO_REFERENCE = "the reference gives no answer"
LOOSE = "the error bound admits any value"
ALLOWED = "the contract admits any value"

# After so many perturbations, further ones are taken to raise a spread by less than this factor.
_MARGINS = {1: 128, 2: 8, 4: 2, 8: 1}
_FEW_CODES = 8  # An allowance of fewer still tells a small integer from an arbitrary one.


class _Doubt(NamedTuple):
    """Only the reference can tell whether the bound on these elements of an output is useful."""

    output: int
    judged: Array


def can_be_judged(seen: Observation) -> list[Skip]:
    found = _screened(seen.call)
    if not isinstance(found, _Doubt):
        return [Skip(found)] if found else []
    contract = _loosening(seen.call)
    reason = _why_bound_is_useless(seen.call, *found, contract)
    if reason and contract:
        reason = _why_bound_is_useless(seen.call, *found, None) or ALLOWED
    return [Skip(reason)] if reason else []


def _loosening(call: Call) -> Contract | None:
    contract = call.allowance.contract if call.allowance else None
    return contract if contract and contract.loosens_values else None


def reference_runs(call: Call) -> Sequence[Args]:
    """The calls that `can_be_judged` will first ask the reference for."""
    if not isinstance(doubt := _screened(call), _Doubt):
        return ()
    wide, dtype = call.reference.wide_args, call.eager.outputs[doubt.output].parts.dtype
    return wide, *call.reference.tolerance(doubt.output).first_runs(wide, dtype)


def _screened(call: Call) -> str | _Doubt | None:
    if _screen not in call.memo:
        call.memo[_screen] = _screen(call)
    return cast("str | _Doubt | None", call.memo[_screen])


def deciding_output(call: Call) -> int:
    """The first output that is asked for and promised, and is not a placeholder."""
    mask = argument_roles.wanted_outputs(call.args)
    output = mask.index(True) if mask and True in mask else 0
    if call.allowance and (listed := call.allowance.contract.outputs):
        output = next((at for at in listed if not mask or any(mask[at : at + 1])), listed[0])
    if output or len(call.eager.outputs) <= (returns := call.op.schema.returns):
        return output
    # The op's work may be in an argument that it writes, as a cache update's is.
    first, written = (call.reference.tolerance(at) for at in (0, returns))
    return returns if isinstance(first, Unspecified) and not isinstance(written, Unspecified) else 0


def _screen(call: Call) -> str | _Doubt | None:
    """Why the call cannot be judged, as far as that shows without a bound from the reference."""
    outputs, output = call.eager.outputs, deciding_output(call)
    if output >= len(outputs) or not outputs[output].data:
        return EMPTY
    if outputs[output].dtype not in DTYPES:
        return UNREADABLE
    reference = call.reference
    tolerance = reference.tolerance(output)
    if isinstance(tolerance, Unspecified):
        return UNSPECIFIED
    if reference.is_unforeseeable:
        return RANDOM
    if isinstance(tolerance, Within):
        wrong = _with_garbage(outputs, output)
        return None if tolerance.mismatch(reference.args, wrong, output) else EXCUSED
    if isinstance(tolerance, Reconstructs):
        return None if tolerance.measure(reference.args, outputs) else EXTREME
    contract = _loosening(call)
    if not (tolerance.rounds or tolerance.free or call.flushed or contract):
        return None
    excused: Array = np.zeros(outputs[output].parts.numel, bool)
    # Some elements are excused only for certain values, as an index is if it points at a tie.
    if tolerance.free:
        excused = reference.free_elements(_with_garbage(outputs, output), output)
        if excused.all():
            return EXCUSED
    if call.flushed and (excused := excused | call.flushed[output]).all():
        return FLUSHED
    extreme = reference.reached_by_extremes(output)
    if extreme is not None and (excused := excused | extreme).all():
        return EXTREME
    eager = outputs[output].parts
    extra = extra_error(contract, eager.numbers(), eager.dtype) if contract else 0.0
    if not (tolerance.rounds and is_float(eager.dtype)):
        if not contract:
            return None
        least = 0 if is_float(eager.dtype) else _FEW_CODES
        limit = np.maximum(useful_bound(eager.numbers().astype(float)), least)
        return None if (~excused & (extra < limit)).any() else ALLOWED
    if contract and narrower_accumulator(contract, eager.dtype):
        return _Doubt(output, ~excused)
    rough, values = tolerance.rough_bound(reference.args, eager) + extra, eager.numbers()
    is_sure = (~excused & (rough < useful_bound(values)) & ~np.isinf(values)).any()
    return None if is_sure else _Doubt(output, ~excused)


def _why_bound_is_useless(
    call: Call, output: int, judged: Array, contract: Contract | None
) -> str | None:
    reference, eager = call.reference, call.eager.outputs[output].parts
    tolerance = reference.tolerance(output)
    sensitivity = reference.sensitivity(output, eager.dtype)
    if sensitivity is None or sensitivity.exact.size != eager.numel:
        return NO_REFERENCE
    limit = np.where(np.isfinite(sensitivity.exact), useful_bound(sensitivity.exact), np.inf)
    bound_at = partial(tolerance.bound, sensitivity)
    if contract:
        limit -= extra_error(contract, sensitivity.exact, eager.dtype)
        if accumulator := narrower_accumulator(contract, eager.dtype):
            bound_at = partial(narrow_bound, tolerance, sensitivity, accumulator)
    least = bound_at(0)
    if not (judged := judged & (least < limit)).any():
        return LOOSE
    for effort, margin in _MARGINS.items() if isinstance(tolerance, Conditioned) else ():
        bound = bound_at(effort)
        if not (judged := judged & (bound < limit)).any():
            return LOOSE
        is_safe = judged & (least + margin * (bound - least) < limit)
        # A few of many ill-conditioned elements stay put by chance.
        if is_safe.sum() > judged.size / 10:
            break
    return None


def _with_garbage(outputs: Sequence[Tensor], output: int) -> list[Tensor]:
    return [*outputs[:output], _garbage(outputs[output].spec), *outputs[output + 1 :]]


@lru_cache(maxsize=1)
def _garbage(spec: Spec) -> Tensor:
    return Tensor.laid_out(spec, np.full(spec.numel, 113))
