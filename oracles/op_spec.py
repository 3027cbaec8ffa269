"""What the runner must know about an op: how to call it, what is legal, and what is right."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from opwitness.errors import MALFORMED
from opwitness.model.case import Args, Case, with_label, without_aliases
from opwitness.model.complex_numbers import real_twin
from opwitness.model.contract import Contract
from opwitness.model.derivative import DerivativeRules
from opwitness.model.schema import Schema
from opwitness.model.tensor import Shape, Spec, Tensor
from opwitness.oracles.numerics.reference import ReferenceRules
from opwitness.oracles.numerics.reference_calls import as_given, widened
from opwitness.oracles.numerics.tolerances import Tolerance

Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Rule:
    """A condition on legal calls. Each may assume that the rules listed before it hold."""

    name: str
    holds: Callable[[Args], object]
    # If not, a call that breaks it is outside the op's contract: it may be refused or answered.
    enforced: bool = True
    # The generator does not ensure that every payload of a structure keeps it.
    on_payload: bool = False
    # The op's author has stated it, so a call that breaks it must only not crash or change inputs.
    is_declared: bool = False


# No call shows that it breaks this rule: the plan of a malformed case says so.
WELL_FORMED = Rule("arguments-fit-together", lambda _: True, enforced=False, is_declared=True)


class StandIn(NamedTuple):
    """Picklable functions that run on the eager and fake paths, for an op that torch lacks."""

    eager: Function
    fake: Function | None = None
    # If a library has registered an op of this name, that one runs, and `eager` is its reference.
    yields_to_namesake: bool = False
    is_users: bool = False  # `eager` is a reference that the user wrote.


@dataclass(frozen=True)
class Variant:
    """Makes an op the `out=` or in-place form of another, which says what the results are."""

    functional: "OpSpec"
    destinations: tuple[str, ...]  # The arguments that receive the results.

    def call(self, args: Args) -> Args:
        """The same call to the functional form."""
        args = without_aliases(args)
        # A factory's `out=` form has no dtype but that of `out`.
        given = {"dtype": getattr(args[self.destinations[0]], "dtype", None)} | args
        return self.functional.schema.with_defaults(given)

    def receivers(self, args: Args) -> list[tuple[str, Tensor]]:
        """The tensor that receives each result, with its label."""
        args = without_aliases(args)
        return [each for name in self.destinations for each in with_label(name, args[name])]


@dataclass(frozen=True)
class OpSpec:
    """An op's schema, rules and tolerances, how it is called, and what its reference is."""

    schema: Schema
    rules: Sequence[Rule]
    # One for each output of a legal call; written arguments follow the returned tensors.
    tolerances: Callable[[Args], Sequence[Tolerance]]
    # The outputs that a trusting caller would plan for an illegal call. Without it, they are
    # those of a legal call nearby.
    plan_illegal: Callable[[Args], Sequence[Spec]] | None = None
    # As with torch's `out=`, a kernel may fill an output of another dtype, and need not refuse it.
    may_cast_output: bool = False
    contract: Contract | None = None  # What its kernel promises, if that is less.
    rules_are_real: bool = False  # They, and its traits, see only the real parts of a call.
    leaves_strides_open: bool = False  # Its outputs may have any layout.
    derivatives: DerivativeRules = DerivativeRules()  # noqa: RUF009

    # How it is called: through torch's dispatcher, unless it has a stand-in.
    stand_in: StandIn | None = None

    # Its reference is its own eager kernel, unless it has a `variant` or a `judged_by`.
    variant: Variant | None = None
    judged_by: "OpSpec | None" = None
    reference_call: Callable[[Args], Args] = widened  # Gives the call that the reference runs.
    # Where eager is known to answer one call in two ways: given the reference's call, other calls
    # whose results a kernel may match instead.
    readings: Callable[[Args], Sequence[Args]] = lambda _: ()
    # Where eager is known to get the first output's shape wrong: the shape that is documented.
    shape: Callable[[Args], Shape] | None = None
    # The op's rules are not known, so a call that eager refuses is outside its contract.
    eager_decides: bool = False

    @property
    def reference_op(self) -> "OpSpec":
        """The op whose eager runs say what this one's results should be."""
        return self.variant.functional if self.variant else self.judged_by or self

    @property
    def functional(self) -> "OpSpec | None":
        """The op of which this is the `out=` or in-place form."""
        return self.variant.functional if self.variant else None

    @property
    def differentiated_reference(self) -> "OpSpec":
        """The op whose derivatives say what this one's should be. Our references have none."""
        return self.judged_by if self.judged_by and self.judged_by.runs_users_reference else self

    @property
    def is_seeded(self) -> bool:
        """Whether it is an ATen op, or a form of one, that has no rules of ours."""
        return self.schema.is_aten and (self.functional or self).eager_decides

    @property
    def variant_outs(self) -> tuple[str, ...]:
        """The `out` arguments of an op that also has a functional form."""
        return self.schema.outs if self.variant else ()

    @cached_property
    def reference_rules(self) -> ReferenceRules:
        source = self.reference_op
        return ReferenceRules(
            source.tolerances,
            source.reference_call,
            source.readings,
            translate=self.variant.call if self.variant else as_given,
            is_another_op=source is not self,
            is_inferred=source.eager_decides,
            judges_metadata=bool(self.judged_by or self.eager_decides),
        )

    @property
    def is_torch_op(self) -> bool:
        """Whether eager and fake are the op's own. Our stand-ins face only legal calls."""
        return self.stand_in is None

    @property
    def runs_users_reference(self) -> bool:
        """Whether its eager path is a reference that the user wrote."""
        return self.stand_in is not None and self.stand_in.is_users

    @property
    def needs_library(self) -> bool:
        """Whether only a library's op of this name gives anything to test."""
        return self.stand_in is not None and self.stand_in.yields_to_namesake

    def as_registered(self) -> "OpSpec":
        """The op that torch has under this name, with the stand-in as its reference."""
        return replace(self, stand_in=None, judged_by=self) if self.stand_in else self

    def against_itself(
        self,
        tolerances: Callable[[Args], Sequence[Tolerance]],
        reference_call: Callable[[Args], Args],
    ) -> "OpSpec":
        """The op with no rules, and with its own answer to another call as its reference."""
        return OpSpec(
            self.schema, (), tolerances, reference_call=reference_call, eager_decides=True
        )

    def as_ruled(self, args: Args) -> Args:
        """A call as the op's rules and traits see it."""
        return real_twin(args) if self.rules_are_real else args

    def broken_rule(self, args: Args) -> Rule | None:
        args = self.as_ruled(args)
        for rule in self.rules:
            if not rule.holds(args):
                return rule
        return None

    def broken_rules(self, case: Case) -> list[Rule | None]:
        """The first rule that each call breaks."""
        if case.plan.malformed:
            return [WELL_FORMED] * len(case.calls)
        return [self.broken_rule(args) for args in case.calls]

    def all_broken(self, case: Case) -> set[Rule]:
        """All the rules that the case breaks, as far as they can be evaluated."""
        broken = {WELL_FORMED} if case.plan.malformed else set[Rule]()
        for args in map(self.as_ruled, case.calls):
            for rule in self.rules:
                with contextlib.suppress(*(MALFORMED if broken else ())):
                    if not rule.holds(args):
                        broken.add(rule)
        return broken
