"""Shorthand for the record of an ATen op."""

from collections.abc import Callable, Sequence
from typing import Any

from opwitness.fuzz.draw import Draw
from opwitness.fuzz.op import Op, Trait
from opwitness.model.case import Args, tensors_in
from opwitness.model.dtypes import FLOAT8S
from opwitness.model.names import overload_name
from opwitness.model.schema import Parameter
from opwitness.oracles import torch_internals
from opwitness.oracles.criteria import EXACT, Criterion
from opwitness.oracles.semantics import Rule, Semantics, contiguous, widened

Criteria = Callable[[Args], Sequence[Criterion]]


def _has_no_float8(args: Args) -> bool:
    dtypes = [*args.values(), *(tensor.dtype for _, tensor in tensors_in(args))]
    return not any(dtype in FLOAT8S for dtype in dtypes)


# Torch defines no promotion for them, and has few kernels.
_NO_FLOAT8 = Rule("usually-not-float8", _has_no_float8, enforced=False)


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
    **semantics: Any,
) -> Op:
    """Without `criteria` the op only moves data: it is exact, and float64 has nothing to add."""
    schema = torch_internals.schema_of(overload_name(f"aten.{name}"))
    semantics.setdefault("arbiter", widened if criteria else contiguous)
    criteria = criteria or (lambda args: [EXACT])
    sets = (family, "core") if torch_internals.is_core(schema.op) else (family,)
    return Op(Semantics(schema, (_NO_FLOAT8, *rules), criteria, **semantics), draw, sets, traits)
