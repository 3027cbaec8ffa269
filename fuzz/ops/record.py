"""Shorthand for the record of an op."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from opwitness.fuzz.draw import Draw
from opwitness.fuzz.op import Op, Trait
from opwitness.model.case import Args, tensors_in
from opwitness.model.dtypes import COMPLEX_PARTS, FLOAT8S
from opwitness.model.names import overload_name
from opwitness.model.schema import Parameter
from opwitness.oracles import torch_internals
from opwitness.oracles.criteria import EXACT, Criterion
from opwitness.oracles.semantics import Rule, Semantics, contiguous, widened
from opwitness.oracles.torch_calls import Function

Criteria = Callable[[Args], Sequence[Criterion]]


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
    schema = torch_internals.schema_of(overload_name(f"aten.{name}"))
    return {parameter.name: parameter for parameter in schema.parameters}


def aten(
    name: str,
    family: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule] = (),
    criteria: Criteria | None = None,
    *,
    traits: tuple[Trait, ...] = (),
    takes_complex: bool = False,
    **semantics: Any,
) -> Op:
    """Without `criteria` the op only moves data: it is exact, and float64 has nothing to add."""
    schema = torch_internals.schema_of(overload_name(f"aten.{name}"))
    semantics["may_cast_output"] = True
    semantics.setdefault("arbiter", widened if criteria else contiguous)
    criteria = criteria or (lambda args: [EXACT])
    sets = (family, "core") if torch_internals.is_core(schema.op) else (family,)
    usual = _NO_FLOAT8 if takes_complex else _USUALLY_REAL
    return Op(Semantics(schema, (usual, *rules), criteria, **semantics), draw, sets, traits)


def quantized(
    signature: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule],
    criteria: Criteria,
    **semantics: Any,
) -> Op:
    """One of ExecuTorch's quantized ops. Torch alone lacks them, so `semantics` has stand-ins."""
    semantics["may_cast_output"] = True
    schema = torch_internals.parse_schema(f"quantized_decomposed::{signature}")
    return Op(
        Semantics(schema, (_USUALLY_REAL, *rules), criteria, **semantics), draw, ("quantized",)
    )


def library_op(
    signature: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule],
    reference: Function,
    criteria: Criteria = lambda args: [EXACT],
    *,
    traits: tuple[Trait, ...] = (),
    enums: Mapping[str, tuple[str, ...]] | None = None,
    arbiter: Callable[[Args], Args] = contiguous,
) -> Op:
    """An op of FBGEMM's, or of torch's on its formats, which `reference` judges."""
    semantics = Semantics(
        torch_internals.parse_schema(signature),
        (_USUALLY_REAL, *rules),
        criteria,
        reference=reference,
        judges_namesake=True,
        arbiter=arbiter,
    )
    return Op(semantics, draw, ("fbgemm",), traits, enums or {})
