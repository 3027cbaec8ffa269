"""A record for an op that has none, and example calls as a part of any record."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.fuzz.ops.inferred.examples import ExampleGenerator
from opwitness.fuzz.ops.inferred.guesses import GuessingGenerator
from opwitness.fuzz.ops.inferred.learning.options import Hints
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
_NO_HINTS = Hints()


def described_schema(name: str) -> Schema:
    """The op's schema, marked as random, since it may use torch's generator without the tag."""
    text = internals.schema_text(name)
    return replace(internals.schema_of(name), text=text, is_random=True)


def why_not_inferred(name: str) -> str | None:
    schema, text = internals.schema_of(name), internals.schema_text(name)
    if not internals.has_eager_kernel(name):
        return "it has no CPU kernel"
    return why_not_held(schema, text)


def why_not_held(schema: Schema, text: str) -> str | None:
    """Why no case could stand for a call to an op, by its schema alone."""
    given, _, returned = text.rpartition(" -> ")
    if "[][]" in given or any(
        p.type not in _TYPES and not (p.type == "Generator" and p.optional)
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
    generator = GuessingGenerator(op_spec)

    def edit_filter(args: Args) -> Callable[[Args], bool]:
        tests = generator.edit_filter(args), _keeps_roles(op_spec.schema, args)
        return lambda edit: all(test(edit) for test in tests)

    return Op(op_spec, generator, ("custom",), edit_filter=edit_filter)


def _keeps_roles(schema: Schema, args: Args) -> Callable[[Args], bool]:
    """Kernels trust their offsets and indices, so shrinking must not make nonsense of them."""
    return Template(schema, args, keeps_sizes=False).has_its_roles


def with_examples(
    op: Op, templates: Sequence[Template], hints: Hints = _NO_HINTS, *, learns: bool = True
) -> Op:
    """Draw from examples: in place of guessing, or half the time if the op has a generator.

    An op with no rules of ours is asked what may vary in them, if it `learns`.
    """
    if isinstance(op.draw, ExampleGenerator):
        templates, hints = [*op.draw.examples, *templates], op.draw.hints
    by_size = sorted(templates, key=lambda each: each.elements)
    examples = ExampleGenerator(op.spec, by_size, hints)
    seed_calls = tuple(each.as_it_was for each in by_size if each.elements <= _LARGEST_SEED_CALL)
    has_generator = not isinstance(op.draw, GuessingGenerator | ExampleGenerator)
    op = _beside_generator(op, examples) if has_generator else _in_place_of_guesses(op, examples)
    op = dataclasses.replace(op, seed_calls=seed_calls, may_break_rules=bool(op.spec.rules))
    if not (own_filter := op.edit_filter):
        return op
    return dataclasses.replace(
        op,
        edit_filter=lambda args: examples.admits if examples.admits(args) else own_filter(args),
        simpler_calls=lambda args: itertools.chain(
            examples.simpler_calls(args), op.simpler_calls(args)
        ),
        learn=examples.learn if learns else op.learn,
    )


def _beside_generator(op: Op, examples: ExampleGenerator) -> Op:
    return dataclasses.replace(op, draw=partial(_from_either, op, examples))


def _in_place_of_guesses(op: Op, examples: ExampleGenerator) -> Op:
    return dataclasses.replace(
        op,
        draw=examples,
        edit_filter=partial(_keeps_roles, op.schema),
        traits=examples.traits if op.spec.runs_users_reference else op.traits,
    )


def _from_either(op: Op, examples: ExampleGenerator, draw: Draw) -> Args:
    for _ in range(0 if draw.chance(0.5) else _TRIES_TO_VARY):
        args = examples(draw)
        try:
            if not op.spec.broken_rule(split_payloads(args, 1)[0]):
                return args
        except MALFORMED:
            continue
    return op.draw(draw)
