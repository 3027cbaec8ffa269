"""The record that teaches the fuzzer one op."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, RepairableRule
from opwitness.model.case import Args, tensors_in
from opwitness.model.routes import MIXED_DTYPES, TRAIT
from opwitness.model.schema import Schema
from opwitness.model.tensor import Tensor
from opwitness.oracles.op_spec import OpSpec, Rule


@dataclass(frozen=True)
class Trait:
    """A corner case of a legal call that no single argument shows, such as an empty bag."""

    key: str  # Stored in corpora and hashed into ids, so it never changes.
    words: str
    holds: Callable[[Args], object]
    implies: tuple[str, ...] = ()  # Features that a trigger need not mention beside it.

    @property
    def feature(self) -> str:
        return f"{self.key}.{TRAIT}"


def mixed_dtypes_among(*names: str) -> Trait:
    """For ops that promote or convert these arguments."""

    def holds(args: Args) -> bool:
        given = {name: args[name] for name in names}
        return len({tensor.dtype for _, tensor in tensors_in(given)}) > 1

    return Trait(MIXED_DTYPES, "mixed dtypes", holds)


@dataclass(frozen=True, eq=False)
class Op:
    spec: OpSpec
    # Draws a legal call, with `Lanes` for tensors. Arguments left out take their defaults.
    draw: Callable[[Draw], Args]
    sets: tuple[str, ...] = ()  # Selected by `@name`.
    traits: tuple[Trait, ...] = ()  # The most telling first.
    enums: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Names of 0, 1, 2...
    # Each names a mistake if the outputs are just what that mistake would give for the call.
    diagnoses: tuple[Callable[[Args, Sequence[Tensor]], str | None], ...] = ()
    # Each draws a user's own call as it was made. A run starts its chunks with them, one each.
    seed_calls: tuple[Callable[[Draw], Args], ...] = ()
    # Where no rules say what is legal: given a failing call, the test that its edits must pass.
    edit_filter: Callable[[Args], Callable[[Args], bool]] | None = None
    may_break_rules: bool = False  # `draw` does not know them, so every payload is checked.

    @property
    def schema(self) -> Schema:
        return self.spec.schema

    @property
    def name(self) -> str:
        return self.spec.schema.op

    def repaired(self, args: Args, broken: Collection[Rule]) -> Args:
        """An edited call, with the arguments that follow others made to. `broken` may stay so."""
        for rule in self.spec.rules:
            if isinstance(rule, RepairableRule) and rule.repairs and rule not in broken:
                with contextlib.suppress(*MALFORMED):
                    args = args if rule.holds(args) else args | rule.repairs(args)
        return args

    @cached_property
    def breakable_rules(self) -> tuple[BreakableRule, ...]:
        """To draw from: a rule that must be enforced is listed three times."""
        rules = [rule for rule in self.spec.rules if isinstance(rule, BreakableRule)]
        return tuple(rule for rule in rules for _ in range(3 if rule.enforced else 1))
