"""Shorthand for the record of an op."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Diagnosis, Op, Trait
from opwitness.fuzz.generation.strategies.illegal import usually
from opwitness.fuzz.generation.strategies.tensors import Payloads, made_contiguous
from opwitness.fuzz.ops.complex_calls import with_complex_calls
from opwitness.model.case import Args, tensors_in
from opwitness.model.dtypes import COMPLEX_PARTS, FLOAT8S
from opwitness.model.names import overload_name
from opwitness.model.schema import Parameter, Schema
from opwitness.oracles.numerics.reference_calls import contiguous, widened
from opwitness.oracles.numerics.tolerances import EXACT, Tolerance
from opwitness.oracles.op_spec import Function, OpSpec, Rule, StandIn
from opwitness.oracles.pytorch import internals
from opwitness.oracles.targets.executorch.llama_schemas import llama_schema

# One for each output, or a function that gives them for a call.
Tolerances = Tolerance | Sequence[Tolerance] | Callable[[Args], Sequence[Tolerance]]


def _avoids(unusual: Collection[str], args: Args) -> bool:
    named = [value for value in args.values() if type(value) is str]
    return not any(dtype in unusual for dtype in (*named, *(t.dtype for _, t in tensors_in(args))))


# Torch defines no promotion for float8, and has few kernels for it.
_NO_FLOAT8 = usually("usually-not-float8", partial(_avoids, FLOAT8S))
# Most records' rules leave out complex numbers too. Those of ATen's see a call's real twin.
_USUALLY_REAL = usually("usual-real-dtypes", partial(_avoids, {*FLOAT8S, *COMPLEX_PARTS}))
_CONTIGUOUS = usually("contiguous", lambda args: all(t.spec.is_plain for _, t in tensors_in(args)))


def parameters_of(name: str) -> dict[str, Parameter]:
    schema = internals.schema_of(overload_name(f"aten.{name}"))
    return {parameter.name: parameter for parameter in schema.parameters}


def record(
    schema: Schema,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule],
    tolerances: Tolerances,
    *,
    sets: tuple[str, ...],
    traits: tuple[Trait, ...] = (),
    enums: Mapping[str, tuple[str, ...]] | None = None,
    diagnoses: tuple[Diagnosis, ...] = (),
    **spec_fields: Any,
) -> Op:
    """An `Op` and its `OpSpec` in one call. The functions below pass their `fields` on to it."""
    if not callable(tolerances):
        fixed = (tolerances,) if isinstance(tolerances, Tolerance) else tolerances
        tolerances = lambda args: fixed  # noqa: E731
    op_spec = OpSpec(schema, rules, tolerances, **spec_fields)
    return Op(op_spec, draw, sets, traits, enums or {}, diagnoses)


def aten(
    name: str,
    family: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule] = (),
    tolerances: Tolerances | None = None,
    *,
    takes_complex: bool = False,
    **fields: Any,
) -> Op:
    """An ATen op. One without `tolerances` only moves data, so it is exact and needs no float64."""
    schema = internals.schema_of(overload_name(f"aten.{name}"))
    fields.setdefault("reference_call", widened if tolerances else contiguous)
    rules = (_NO_FLOAT8 if takes_complex else _USUALLY_REAL, *rules)
    fields["sets"] = (family, "core") if internals.is_core(schema.op) else (family,)
    op = record(schema, draw, rules, tolerances or EXACT, may_cast_output=True, **fields)
    if takes_complex:
        return op
    return with_complex_calls(
        op,
        is_elementwise=family == "pointwise",
        only_moves_data=not tolerances and family != "pointwise",
    )


def quantized(
    signature: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule],
    tolerances: Tolerances,
    **fields: Any,
) -> Op:
    """One of ExecuTorch's quantized ops. Torch lacks them, so `fields` must have a `stand_in`."""
    schema = internals.parse_schema(f"quantized_decomposed::{signature}")
    fields |= {"sets": ("quantized",), "may_cast_output": True}
    return record(schema, draw, (_USUALLY_REAL, *rules), tolerances, **fields)


def library_op(
    signature: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule],
    reference: Function,
    tolerances: Tolerances = EXACT,
    **fields: Any,
) -> Op:
    """An op of FBGEMM's, or one of torch's on FBGEMM's formats. It is judged by `reference`."""
    fields.setdefault("reference_call", contiguous)
    fields |= {"sets": ("fbgemm",), "stand_in": StandIn(reference, yields_to_namesake=True)}
    schema = internals.parse_schema(signature)
    return record(schema, draw, (_USUALLY_REAL, *rules), tolerances, **fields)


def own_op(
    signature: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule],
    tolerances: Tolerances,
    stand_in: StandIn,
    **fields: Any,
) -> Op:
    """An op of language models that no library defines, for users' kernels to implement."""
    schema = internals.parse_schema(f"opwitness::{signature}")
    fields |= {"sets": ("llm",), "stand_in": stand_in, "may_cast_output": True}
    return record(schema, draw, (_USUALLY_REAL, *rules), tolerances, **fields)


def llama_op(
    name: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule],
    tolerances: Tolerances,
    stand_in: StandIn,
    **fields: Any,
) -> Op:
    """One of ExecuTorch's `llama` ops, which take only contiguous tensors.

    Its kernels' own checks state the rules, so its fake kernel is right to refuse what breaks one.
    """

    def draw_contiguous(source: Draw) -> Args:
        return {
            k: made_contiguous(v) if type(v) is Payloads else v for k, v in draw(source).items()
        }

    rules = [replace(each, is_declared=True) for each in (_USUALLY_REAL, *rules, _CONTIGUOUS)]
    fields |= {"sets": ("llm", "llama"), "stand_in": stand_in._replace(yields_to_namesake=True)}
    return record(llama_schema(name), draw_contiguous, rules, tolerances, **fields)
