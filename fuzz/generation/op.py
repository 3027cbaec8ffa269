"""The record that teaches the fuzzer one op."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.illegal import BreakableRule, RepairableRule
from opwitness.model.case import Args, tensors_in
from opwitness.model.outcome import Outcome
from opwitness.model.problem import Verdict
from opwitness.model.routes import MIXED_DTYPES, TRAIT
from opwitness.model.schema import Schema
from opwitness.model.tensor import Tensor
from opwitness.oracles.op_spec import OpSpec, Rule

# Takes a call and a kernel's outputs, and names a mistake that would give just those outputs.
Diagnosis = Callable[[Args, Sequence[Tensor]], str | None]


class Oracle(Protocol):
    """Runs single calls, in processes where they may crash."""

    def answer(self, op: OpSpec, args: Args) -> Outcome: ...

    def kernel_verdict(self, op: OpSpec, args: Args) -> Verdict: ...


@dataclass(frozen=True)
class Trait:
    """A corner case of a legal call that no single argument shows, such as an empty bag."""

    key: str  # Stored in corpora and hashed into ids, so it never changes.
    holds: Callable[[Args], object]
    implies: tuple[str, ...] = ()  # Features that a trigger need not mention beside it.
    is_rare: bool = False  # Models have no use for it, so a defect that needs it matters less.

    @property
    def words(self) -> str:
        return self.key.replace("-", " ")

    @property
    def feature(self) -> str:
        return f"{self.key}.{TRAIT}"


def mixed_dtypes_among(*names: str) -> Trait:
    """The trait that these arguments differ in dtype, for an op that promotes or converts them."""

    def holds(args: Args) -> bool:
        given = {name: args[name] for name in names}
        return len({tensor.dtype for _, tensor in tensors_in(given)}) > 1

    return Trait(MIXED_DTYPES, holds)


@dataclass(frozen=True, eq=False)
class Op:
    spec: OpSpec
    # Draws a legal call, with `Payloads` for tensors. Arguments left out take their defaults.
    draw: Callable[[Draw], Args]
    sets: tuple[str, ...] = ()  # Selected by `@name`.
    traits: tuple[Trait, ...] = ()  # The most telling first.
    enums: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Names of 0, 1, 2...
    diagnoses: tuple[Diagnosis, ...] = ()
    # Each gives one of a user's calls unchanged. A run starts each chunk with the next of them.
    seed_calls: tuple[Callable[[Draw], Args], ...] = ()
    # For an op without rules: takes a failing call, and gives the test that its edits must pass.
    edit_filter: Callable[[Args], Callable[[Args], bool]] | None = None
    may_break_rules: bool = False  # `draw` does not know the rules, so every payload is checked.
    # Gives simpler calls of the kind that `draw` makes, where the shrinker could not guess them.
    simpler_calls: Callable[[Args], Iterator[Args]] = lambda _: iter(())
    # Runs calls like the op's examples, once, and says what that showed. It improves `draw`.
    learn: Callable[[Oracle], tuple[str, ...]] = lambda _: ()
    # It has no rules to break one at a time, so its calls are also changed at random.
    takes_malformed_calls: bool = False

    @property
    def schema(self) -> Schema:
        return self.spec.schema

    @property
    def name(self) -> str:
        return self.spec.schema.op

    def repaired(self, args: Args, broken: Collection[Rule]) -> Args:
        """Apply each rule's repair to an edited call. The rules in `broken` are left broken."""
        for rule in self.spec.rules:
            if isinstance(rule, RepairableRule) and rule.repairs and rule not in broken:
                with contextlib.suppress(*MALFORMED):
                    args = (
                        args if rule.holds(self.spec.as_ruled(args)) else args | rule.repairs(args)
                    )
        return args

    @cached_property
    def breakable_rules(self) -> tuple[BreakableRule, ...]:
        return tuple(rule for rule in self.spec.rules if isinstance(rule, BreakableRule))
