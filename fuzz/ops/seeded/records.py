"""Makes the record of an ATen op that has no hand-written one, when it is first asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.seeded import corners, factorizations, store
from opwitness.fuzz.ops.seeded.conventions import Conventions
from opwitness.fuzz.ops.seeded.generator import SeededGenerator
from opwitness.model.case import Args
from opwitness.model.dtypes import INTEGERS, Array
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.reference_calls import as_given, contiguous, widened
from opwitness.oracles.numerics.tolerances import SCRATCH, UNINITIALIZED, UNSPECIFIED, Tolerance
from opwitness.oracles.numerics.unknown_formula import UnknownFormula
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.pytorch import internals


def seeded_record(name: str) -> Op:
    schema, conventions = internals.schema_of(name), Conventions(name)
    if conventions.updates_statistics:
        schema = schema.writing(("running_mean", "running_var"))
    op_spec = OpSpec(
        schema,
        (),
        partial(_tolerances, name, conventions),
        may_cast_output=True,
        reference_call=_reference_call(conventions),
        eager_decides=True,
    )
    generator = SeededGenerator(op_spec, conventions, partial(store.calls_of, name))
    return Op(
        op_spec,
        generator,
        edit_filter=generator.edit_filter,
        takes_malformed_calls=not conventions.is_unchecked,
    )


def _reference_call(conventions: Conventions) -> Callable[[Args], Args]:
    if conventions.reads_storage:
        return as_given
    if conventions.matches_distance:
        return _widened_if_p_is_finite
    return contiguous if conventions.keeps_dtype else widened


def _widened_if_p_is_finite(args: Args) -> Args:
    return widened(args) if math.isfinite(args["p"]) else contiguous(args)


def _has_ties(args: Args, outputs: Sequence[Tensor]) -> Array:
    values = args["self"].numbers()
    return np.asarray(np.unique(values).size < values.size)


def _tolerances(name: str, conventions: Conventions, args: Args) -> Sequence[Tolerance]:
    if conventions.is_uninitialized:
        return [UNINITIALIZED]
    if conventions.truncates and args.get("dtype") in INTEGERS:
        return [UNSPECIFIED]
    usual = UnknownFormula.for_call(
        args, is_elementwise=conventions.is_elementwise, is_normwise=conventions.is_normwise
    )
    base = name.split(".")[1].removesuffix("_")
    usual = replace(
        usual,
        free=corners.OPEN_ELEMENTS.get(base),
        gain=corners.gain_of_a_norm(base, args),
        cancels_inputs=conventions.cancels,
        is_open_at_infinity=conventions.is_open_at_infinity,
    )
    special: dict[int, Tolerance] = dict.fromkeys(conventions.scratch_outputs, SCRATCH)
    if conventions.index_output is not None and not args.get("stable"):
        special[conventions.index_output] = Tolerance(free=_has_ties)
    special |= factorizations.tolerances(name, args)
    return [special.get(at, usual) for at in range(max(special, default=-1) + 2)]
