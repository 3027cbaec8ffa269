"""A record for an op that has none, and example calls as a part of any record."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.fuzz.ops.inferred.guesses import GuessingGenerator
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import Args
from opwitness.model.schema import NAMED_VALUES, Schema
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.tolerances import Reordered, Tolerance
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.pytorch import internals

_TYPES = ("Tensor", "int", "SymInt", "float", "bool", "Scalar", "str", "ScalarType", *NAMED_VALUES)
# In elements. One such convolution under ASan takes a quarter of a minute.
_LARGEST_SEED_CALL = 1 << 20
_TRIES_TO_VARY = 3


def described_schema(name: str) -> Schema:
    """The op's schema, marked as random, since it may use torch's generator without the tag."""
    text = internals.schema_text(name)
    return replace(internals.schema_of(name), text=text, is_random=True)


def why_not_inferred(name: str) -> str | None:
    schema, text = internals.schema_of(name), internals.schema_text(name)
    given, _, returned = text.rpartition(" -> ")
    if not internals.has_eager_kernel(name):
        return "it has no CPU kernel"
    if "[][]" in given or any(
        (p.type not in _TYPES and not (p.type == "Generator" and p.optional))
        or (p.written and p.is_list)
        for p in schema.parameters
    ):
        return "a case cannot hold one of its arguments"
    return None if "Tensor" in returned or schema.written else "it computes no tensor"


def _tolerances(args: Args) -> Sequence[Tolerance]:
    return [Reordered()]


def inferred_op(name: str) -> Op:
    """A record whose reference is the op on contiguous tensors. Float64 may change its meaning."""
    op_spec = OpSpec(
        described_schema(name), (), _tolerances, eager_decides=True, reference_call=contiguous
    )
    return guessed_op(op_spec)


def guessed_op(op_spec: OpSpec) -> Op:
    edit_filter = partial(_edit_filter, op_spec.schema, ())
    return Op(op_spec, GuessingGenerator(op_spec), ("custom",), edit_filter=edit_filter)


def _edit_filter(
    schema: Schema, templates: Sequence[Template], args: Args
) -> Callable[[Args], bool]:
    """Kernels trust their offsets and indices, so shrinking must not make nonsense of them."""
    itself = Template(schema, args, keeps_sizes=False)
    return next((each for each in templates if each.admits(args)), itself).admits


def with_examples(op: Op, templates: Sequence[Template]) -> Op:
    """Draw from examples: in place of guessing, or half the time if the op has a generator."""
    by_size = sorted(templates, key=lambda each: each.elements)
    return dataclasses.replace(
        op,
        draw=partial(_from_examples, op, by_size),
        seed_calls=tuple(each.as_it_was for each in by_size if each.elements <= _LARGEST_SEED_CALL),
        edit_filter=op.edit_filter and partial(_edit_filter, op.schema, by_size),
        may_break_rules=bool(op.spec.rules),
    )


def _from_examples(op: Op, templates: Sequence[Template], draw: Draw) -> Args:
    if isinstance(op.draw, GuessingGenerator):
        return draw.pick(templates).vary(draw)
    for _ in range(0 if draw.chance(0.5) else _TRIES_TO_VARY):
        args = draw.pick(templates).vary(draw)
        try:
            if not op.spec.broken_rule(split_payloads(args, 1)[0]):
                return args
        except MALFORMED:
            continue
    return op.draw(draw)
