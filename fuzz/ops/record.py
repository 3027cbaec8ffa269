"""Shorthand for the record of an op."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Op, Trait
from opwitness.model.case import Args, tensors_in
from opwitness.model.dtypes import COMPLEX_PARTS, FLOAT8S
from opwitness.model.names import overload_name
from opwitness.model.schema import Parameter
from opwitness.oracles.numerics.reference_calls import contiguous, widened
from opwitness.oracles.numerics.tolerances import EXACT, Tolerance
from opwitness.oracles.op_spec import Function, OpSpec, Rule, StandIn
from opwitness.oracles.pytorch import internals

Tolerances = Callable[[Args], Sequence[Tolerance]]


def _avoids(unusual: Collection[str], args: Args) -> bool:
    named = [value for value in args.values() if type(value) is str]
    return not any(dtype in unusual for dtype in (*named, *(t.dtype for _, t in tensors_in(args))))


# Torch defines no promotion for them, and has few kernels.
_NO_FLOAT8 = Rule("usually-not-float8", partial(_avoids, FLOAT8S), enforced=False)
# Nor complex numbers, which most records' rules and error bounds leave out.
_USUALLY_REAL = Rule(
    "usual-real-dtypes", partial(_avoids, {*FLOAT8S, *COMPLEX_PARTS}), enforced=False
)


def parameters_of(name: str) -> dict[str, Parameter]:
    schema = internals.schema_of(overload_name(f"aten.{name}"))
    return {parameter.name: parameter for parameter in schema.parameters}


def aten(
    name: str,
    family: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule] = (),
    tolerances: Tolerances | None = None,
    *,
    traits: tuple[Trait, ...] = (),
    takes_complex: bool = False,
    **op_spec: Any,
) -> Op:
    """Without `criteria` the op only moves data: it is exact, and float64 has nothing to add."""
    schema = internals.schema_of(overload_name(f"aten.{name}"))
    op_spec["may_cast_output"] = True
    op_spec.setdefault("reference_call", widened if tolerances else contiguous)
    tolerances = tolerances or (lambda args: [EXACT])
    sets = (family, "core") if internals.is_core(schema.op) else (family,)
    usual = _NO_FLOAT8 if takes_complex else _USUALLY_REAL
    return Op(OpSpec(schema, (usual, *rules), tolerances, **op_spec), draw, sets, traits)


def quantized(
    signature: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule],
    tolerances: Tolerances,
    **op_spec: Any,
) -> Op:
    """One of ExecuTorch's quantized ops. Torch alone lacks them, so `semantics` has stand-ins."""
    op_spec["may_cast_output"] = True
    schema = internals.parse_schema(f"quantized_decomposed::{signature}")
    return Op(OpSpec(schema, (_USUALLY_REAL, *rules), tolerances, **op_spec), draw, ("quantized",))


def library_op(
    signature: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule],
    reference: Function,
    tolerances: Tolerances = lambda args: [EXACT],
    *,
    traits: tuple[Trait, ...] = (),
    enums: Mapping[str, tuple[str, ...]] | None = None,
    reference_call: Callable[[Args], Args] = contiguous,
) -> Op:
    """An op of FBGEMM's, or of torch's on its formats, which `reference` judges."""
    op_spec = OpSpec(
        internals.parse_schema(signature),
        (_USUALLY_REAL, *rules),
        tolerances,
        stand_in=StandIn(reference, yields_to_namesake=True),
        reference_call=reference_call,
    )
    return Op(op_spec, draw, ("fbgemm",), traits, enums or {})
