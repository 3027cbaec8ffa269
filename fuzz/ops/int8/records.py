"""The rules and traits that the records of `@int8` share, and the shorthand for such a record."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import label, rule, usually
from opwitness.fuzz.ops.int8.codes import RANGES, middle
from opwitness.fuzz.ops.int8.simpler import LIMITS, no_limits, plainer_grids, with_small_codes
from opwitness.fuzz.ops.record import record
from opwitness.fuzz.ops.types import Args, Draw, Op, Rule, Shape, Spec, Trait
from opwitness.model.case import tensors_in
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import Tolerance
from opwitness.oracles.op_spec import StandIn
from opwitness.oracles.pytorch import internals

# Firmware has static shapes, and its kernels need not expect an empty one.
NOT_EMPTY = usually("not-empty", lambda args: all(t.numel for _, t in tensors_in(args)))
# As a trait it makes the shrinker prefer int8, whose zero point of 0 is easier to read.
_UNSIGNED = Trait(
    "unsigned-codes",
    lambda args: any(tensor.dtype == "uint8" for _, tensor in tensors_in(args)),
    implies=("input.dtype", "self.dtype", "other.dtype"),
)


def holds_codes(name: str) -> Rule:
    return illegal.has_dtype(name, RANGES, ("int16", "float32", "int32"))


def is_a_code(name: str, tensor: str) -> Rule:
    def holds(args: Args) -> bool:
        low, high = RANGES[args[tensor].dtype]
        return bool(low <= args[name] <= high)

    def breaks(draw: Draw, args: Args) -> Args:
        low, high = RANGES[args[tensor].dtype]
        below, above = (low - 1, args[name] - 2**32), (high + 1, args[name] + 2**32)
        # A limit that left by the other end would also be out of order.
        wrong = {"activation_min": below, "activation_max": above}.get(name, below + above)
        return {name: draw.pick(wrong)}

    return rule(f"{label(name)}-is-a-code", holds, breaks)


def is_a_scale(name: str) -> Rule:
    return rule(
        f"{label(name)}-positive-and-finite",
        lambda args: 0 < args[name] < math.inf,
        lambda draw, args: {name: draw.pick((0.0, -args[name], math.inf, math.nan))},
    )


def grid_rules(prefix: str, tensor: str) -> tuple[Rule, ...]:
    return is_a_scale(f"{prefix}_scale"), is_a_code(f"{prefix}_zero_point", tensor)


def activation_rules(tensor: str) -> tuple[Rule, ...]:
    return (
        is_a_code("activation_min", tensor),
        is_a_code("activation_max", tensor),
        rule(
            "activation-limits-in-order",
            lambda args: args["activation_min"] <= args["activation_max"],
            lambda _, a: {
                "activation_min": a["activation_max"],
                "activation_max": a["activation_min"],
            },
        ),
    )


def pair_rules(name: str, least: int) -> tuple[Rule, ...]:
    """A size for the height and one for the width."""

    def too_small(draw: Draw, args: Args) -> Args:
        sizes = list(args[name])
        sizes[draw.integer(0, 1)] = least - draw.pick((1, 1, 2))
        return {name: tuple(sizes)}

    title = f"{label(name)}-{'positive' if least else 'not-negative'}"
    return illegal.has_length(name, 2), rule(title, lambda a: min(a[name]) >= least, too_small)


def off_the_middle(key: str, name: str, tensor: str) -> Trait:
    """The trait of a zero point that is not that of a symmetric grid."""
    return Trait(key, lambda args: args[name] != middle(args[tensor].dtype))


def int8_op(
    signature: str,
    draw: Callable[[Draw], Args],
    rules: Sequence[Rule],
    tolerance: Tolerance,
    stand_in: StandIn,
    *,
    shape: Callable[[Args], Shape],
    traits: tuple[Trait, ...] = (),
    simpler: Callable[[Args], Iterator[Args]] = lambda _: iter(()),
) -> Op:
    """An op whose result has its first argument's dtype, and the given `shape`."""
    schema = internals.parse_schema(f"opwitness::int8_{signature} -> Tensor")
    first = schema.names[0]

    def plan(args: Args) -> Sequence[Spec]:
        sizes = args[first].shape
        with contextlib.suppress(*MALFORMED):
            sizes = tuple(max(size, 0) for size in shape(args))
        return (Spec.contiguous(args[first].dtype, sizes),)

    def unrounded(args: Args) -> Args:
        wide = {first: args[first].astype("float64")} if tolerance.rounds else {}
        return contiguous(args | wide)

    def simpler_calls(args: Args) -> Iterator[Args]:
        with contextlib.suppress(*MALFORMED):
            yield from plainer_grids(args, first)
            for edited in simpler(args):
                yield from (edited, with_small_codes(edited))

    if LIMITS[0] in schema.names:
        limited = Trait("activation-limits", lambda a: a | no_limits(a[first].dtype) != a)
        traits = (*traits, limited)
    op = record(
        schema,
        draw,
        rules,
        tolerance,
        sets=("int8",),
        traits=(*traits, _UNSIGNED),
        stand_in=stand_in,
        plan_illegal=plan,
        reference_call=unrounded,
    )
    return dataclasses.replace(op, simpler_calls=simpler_calls)
