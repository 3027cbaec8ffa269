"""What elementwise ops share: operands that broadcast, and are promoted to a common dtype."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from opwitness.fuzz.generation.op import mixed_dtypes_among
from opwitness.fuzz.generation.strategies import operands
from opwitness.fuzz.generation.strategies.operands import ANY, result_dtype, scalars
from opwitness.fuzz.generation.strategies.payloads import payloads
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.record import aten, parameters_of
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Spec, Tensor, Trait
from opwitness.model import argument_roles
from opwitness.model.case import map_tensors
from opwitness.model.dtypes import is_float
from opwitness.model.routes import BROADCASTING
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import EXACT, Tolerance

# Draws an argument that is not an operand, given the operands' common dtype.
Option = Callable[[Draw, str], object]

_PROMOTED = ("self", "other", "exponent", "min", "max")

_BROADCASTING = Trait(
    BROADCASTING, lambda args: len({t.shape for t in args.values() if isinstance(t, Tensor)}) > 1
)


def promoted(args: Args) -> Args:
    return {name: args[name] for name in _PROMOTED if args.get(name) is not None}


def common_dtype(args: Args) -> str:
    return result_dtype(*promoted(args).values())


def _zero_dim_operands_fit(args: Args) -> bool:
    """A 0-d integer does not widen the result, and eager variously wraps it or refuses it."""
    given = [each for each in promoted(args).values() if isinstance(each, Tensor) and not each.ndim]
    integers = [int(each.numbers()[0]) for each in given if each.flat.dtype.kind in "biu"]
    return all(operands.fits(value, common_dtype(args)) for value in integers)


_OPERANDS_FIT = Rule("operands-fit-dtype", _zero_dim_operands_fit, enforced=False, on_payload=True)


def _plan(args: Args) -> Sequence[Spec]:
    shape = operands.broadcast_shape(*args.values())
    if shape is None:
        shape = max((t.shape for t in args.values() if isinstance(t, Tensor)), key=len)
    return (Spec.contiguous(common_dtype(args), shape),)


@dataclass(frozen=True)
class Family:
    dtypes: Sequence[str] = ANY
    # For a float result that is rounded, given its dtype.
    tolerance: Callable[[str], Tolerance] | None = None
    rules: Sequence[Rule] = ()
    options: Mapping[str, Option] = field(default_factory=dict)
    exact: Tolerance = EXACT  # For any other result.
    to_float: bool = False  # Integers give a float32 result.
    # Makes integer values of the last operand legal, such as divisors.
    repair: Callable[[Array], Array] | None = None
    traits: tuple[Trait, ...] = ()

    def ops(self, names: str) -> Iterator[Op]:
        for name in names.split():
            parameters = parameters_of(name)
            types = {k: p.type for k, p in parameters.items() if k in (*_PROMOTED, "condition")}
            given = [each for each, kind in types.items() if kind == "Tensor"]
            may_be_numbers = argument_roles.may_be_numbers(f"aten.{name}")
            numbers = [each for each in types if each not in given or each in may_be_numbers]
            rules = [*self.rules, *(operands.scalar_fits(each, *types) for each in numbers)]
            traits: tuple[Trait, ...] = ()
            if len(given) > 1:
                rules = [operands.broadcastable(*given), *rules, _OPERANDS_FIT]
                traits = _BROADCASTING, mixed_dtypes_among(*set(given) - {"condition"})
            yield aten(
                name,
                "pointwise",
                partial(self._calls, types, may_be_numbers),
                rules,
                self._tolerances,
                traits=(*self.traits, *traits),
                reference_call=self._reference_call,
                plan_illegal=_plan,
            )

    def _inexact_dtype(self, args: Args) -> str | None:
        """The result's dtype, if the op rounds."""
        if self.tolerance and is_float(common := common_dtype(args)):
            return common
        return "float32" if self.to_float and args.get("rounding_mode") is None else None

    def _tolerances(self, args: Args) -> Sequence[Tolerance]:
        dtype = self._inexact_dtype(args)
        return (self.tolerance(dtype) if self.tolerance and dtype else self.exact,)

    def _reference_call(self, args: Args) -> Args:
        if not self._inexact_dtype(args):
            return contiguous(args)
        # Sliced, because the vector loops overflow or lose digits where the scalar ones do not.
        return map_tensors(args, lambda _, tensor: tensor.astype("float64").sliced())

    def _calls(self, types: Mapping[str, str], may_be_numbers: Sequence[str], draw: Draw) -> Args:
        names = [name for name, kind in types.items() if kind == "Tensor"]
        dtypes = dict(zip(names, operands.mixed_dtypes(draw, self.dtypes, len(names)), strict=True))
        shape = operands.any_shapes(draw)
        args: Args = {}
        for name, kind in types.items():
            is_integral = not is_float(dtypes.get(name, dtypes[names[0]]))
            is_repaired = is_integral and name == list(types)[-1]
            repair = self.repair if self.repair and is_repaired else np.asarray
            is_number = name in may_be_numbers and draw.space.is_pytorchs and draw.chance(0.1)
            if kind == "Tensor" and not is_number:
                dtype = "bool" if name == "condition" else dtypes[name]
                own = operands.broadcasting_to(draw, shape) if len(names) > 1 else shape
                values = repair(payloads(draw, dtype, *own))
                args[name] = tensors(draw, dtype, own, values)
            else:
                value = scalars(draw, dtypes[names[0]], any_kind=any(map(is_float, self.dtypes)))
                args[name] = repair(np.array(value)).item() if type(value) is int else value
        if "min" in args and (absent := draw.pick((None, None, "min", "max"))):
            args[absent] = None
        common = common_dtype(args)
        return args | {name: option(draw, common) for name, option in self.options.items()}
