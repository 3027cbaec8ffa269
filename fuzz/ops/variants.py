"""Derives the records of an op's `out=` and in-place forms from its own."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Op, Trait
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, label, rule, usually
from opwitness.fuzz.generation.strategies.tensors import Payloads, split_payloads, tensors
from opwitness.model import argument_roles
from opwitness.model.case import Alias, Args, has_alias, tensors_in, without_aliases
from opwitness.model.dtypes import DTYPES
from opwitness.model.schema import Schema
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.op_spec import OpSpec, Rule, Variant
from opwitness.oracles.pytorch import internals


def variants_of(op: Op) -> Iterator[Op]:
    if op.spec.is_torch_op and not op.schema.has_listed_outputs:
        yield from (variant_of(op, each) for each in other_forms(op.schema))


def other_forms(schema: Schema) -> Iterator[Schema]:
    """The `out=` and in-place forms of a functional op."""
    # A gradient that is masked off has nothing to write.
    if schema.returned == "scalar" or argument_roles.OUTPUT_MASK in schema.names:
        return
    packet = schema.op.rpartition(".")[0]
    for other in map(internals.schema_of, internals.overloads_of(packet) if schema.returns else ()):
        if other.is_out_form_of(schema):
            yield other
    for name in internals.overloads_of(f"{packet}_") if schema.returns == 1 else ():
        other = internals.schema_of(name)
        if other.inputs == schema.inputs and not internals.changes_only_metadata(name):
            yield other


def variant_of(op: Op, schema: Schema) -> Op:
    destinations = schema.outs or schema.written[:1]
    variant = Variant(op.spec, destinations)
    is_elementwise = "pointwise" in op.sets
    rules = [
        *(_adapted(each, variant, schema) for each in op.spec.rules),
        *map(_does_not_overlap_itself, destinations),
        # Other ops read an element after they have written it, and few of them check.
        usually("only-elementwise-ops-alias", lambda a: is_elementwise or not has_alias(a)),
    ]
    if argument_roles.has_size_and_layout(schema.names):
        rules.append(usually("out-gives-the-layout", lambda a: not argument_roles.memory_format(a)))
    sets = [name for name in op.sets if name != "core"] + ["out" if schema.outs else "in-place"]
    draw = _with_outs if schema.outs else _in_place
    if op.schema.returned == "list":
        draw = _with_listed_outs if schema.outs else _listed_in_place
    return Op(
        OpSpec(
            schema,
            rules,
            op.spec.tolerances,
            variant=variant,
            rules_are_real=op.spec.rules_are_real,
        ),
        partial(draw, op, destinations, is_elementwise),
        (*sets, "core") if internals.is_core(schema.op) else tuple(sets),
        tuple(_adapted_trait(trait, variant) for trait in op.traits),
        op.enums,
        edit_filter=op.edit_filter and partial(_adapted_filter, op.edit_filter, variant),
        may_break_rules=op.may_break_rules,
    )


def _adapted_filter(
    edit_filter: Callable[[Args], Callable[[Args], bool]], variant: Variant, args: Args
) -> Callable[[Args], bool]:
    allows = edit_filter(variant.call(args))
    return lambda edit: allows(variant.call(edit))


def _adapted_trait(trait: Trait, variant: Variant) -> Trait:
    return dataclasses.replace(trait, holds=lambda args: trait.holds(variant.call(args)))


def _adapted(original: Rule, variant: Variant, schema: Schema) -> Rule:
    adapted = dataclasses.replace(original, holds=lambda args: original.holds(variant.call(args)))
    if not isinstance(original, BreakableRule):
        return adapted

    def breaks(draw: Draw, args: Args) -> Args:
        changes = original.breaks(draw, variant.call(args)) or {}
        return {name: value for name, value in changes.items() if name in schema.names}

    repairs = original.repairs and (lambda args: original.repairs(variant.call(args)))  # type: ignore[misc]
    return dataclasses.replace(adapted, breaks=breaks, repairs=repairs)  # type: ignore[call-arg]


def _does_not_overlap_itself(name: str) -> Rule:
    def breaks(draw: Draw, args: Args) -> Args:
        given = without_aliases(args)[name]
        if isinstance(given, tuple):
            return {}
        shape = given.shape if given.numel > 1 else (2,)
        spec = Spec(given.dtype, shape, (0,) * len(shape))
        return {name: Tensor.laid_out(spec, np.resize(given.flat, spec.numel))}

    def holds(args: Args) -> bool:
        given = tensors_in({name: without_aliases(args)[name]})
        return not any(tensor.spec.may_overlap for _, tensor in given)

    # PyTorch's manual warns that writing to such a tensor gives wrong results.
    outside = rule(f"{label(name)}-does-not-overlap-itself", holds, breaks, enforced=False)
    return dataclasses.replace(outside, is_declared=True)


def _results(op: Op, draw: Draw, args: Args) -> Sequence[Spec]:
    """What the functional form returns, if a case can hold tensors of those dtypes."""
    results = draw.results_of(op.spec, split_payloads(args, 1)[0]) if draw.results_of else ()
    return results if all(each.dtype in DTYPES for each in results) else ()


def _aliasable(op: Op, args: Args, dtype: str, shape: tuple[int, ...]) -> list[str]:
    """The arguments that a tensor of this dtype and shape could stand for."""
    given = {p.name: args[p.name] for p in op.schema.parameters if not p.optional}
    specs = {name: value.spec for name, value in given.items() if type(value) is Payloads}
    return [name for name, spec in specs.items() if (spec.dtype, spec.shape) == (dtype, shape)]


def _alias_chance(draw: Draw, is_elementwise: bool) -> bool:
    return not draw.space.planned and draw.chance(0.25 if is_elementwise else 0.05)


def _with_outs(op: Op, outs: Sequence[str], is_elementwise: bool, draw: Draw) -> Args:
    is_aliased, is_empty = _alias_chance(draw, is_elementwise), draw.chance(0.2)
    other_dtype = draw.pick(("float32", "float64", "int64")) if draw.chance(0.04) else None
    args = op.schema.with_defaults(op.draw(draw))
    results = [*_results(op, draw, args), *[Spec.contiguous("float32", (0,))] * len(outs)]
    chosen: Args = {}
    for name, result in zip(outs, results, strict=False):
        aliasable = _aliasable(op, args, result.dtype, result.shape)
        if is_aliased and aliasable and not chosen:
            chosen[name] = Alias(draw.pick(aliasable))
        else:
            shape = (0,) if is_empty else result.shape
            chosen[name] = tensors(draw, other_dtype or result.dtype, shape, writable=True)
    return args | chosen


def _with_listed_outs(op: Op, outs: Sequence[str], is_elementwise: bool, draw: Draw) -> Args:
    is_empty = draw.chance(0.2)
    args = op.schema.with_defaults(op.draw(draw))
    results = _results(op, draw, args)
    given = (tensors(draw, r.dtype, (0,) if is_empty else r.shape, writable=True) for r in results)
    return args | {outs[0]: tuple(given)}


def _listed_in_place(op: Op, written: Sequence[str], is_elementwise: bool, draw: Draw) -> Args:
    args = op.schema.with_defaults(op.draw(draw))
    given = (tensors(draw, s.dtype, s.shape, v, writable=True) for s, v in args[written[0]])
    return args | {written[0]: tuple(given)}


def _in_place(op: Op, written: Sequence[str], is_elementwise: bool, draw: Draw) -> Args:
    is_aliased, may_misfit = _alias_chance(draw, is_elementwise), draw.chance(0.15)
    args = op.schema.with_defaults(op.draw(draw))
    name = written[0]
    spec, values = args[name]
    dtype, shape = spec.dtype, spec.shape
    if not may_misfit and (results := _results(op, draw, args)):
        dtype, shape = dtype if results[0].dtype == "bool" else results[0].dtype, results[0].shape
    if (dtype, shape) != (spec.dtype, spec.shape) or spec.may_overlap:
        rows = np.stack([np.resize(row, int(np.prod(shape))) for row in values])
        args[name] = tensors(draw, dtype, shape, rows, writable=True)
    aliasable = [other for other in _aliasable(op, args, dtype, shape) if other != name]
    if is_aliased and aliasable:
        args[draw.pick(aliasable)] = Alias(name)
    return args
