"""What the judge must know about an op. It is handed this with each case."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opwitness.model.case import Args, Case, map_tensors, without_aliases
from opwitness.model.dtypes import COMPLEX_PARTS, FLOATS
from opwitness.model.schema import Schema
from opwitness.model.tensor import Shape, Spec, Tensor
from opwitness.oracles.criteria import Criterion
from opwitness.oracles.torch_calls import Function

_WIDE = dict.fromkeys(FLOATS, "float64") | dict.fromkeys(COMPLEX_PARTS, "complex128")

# What a test on a call may raise once an earlier rule is broken.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True, eq=False)
class Rule:
    """A condition on legal calls. Each may assume that the rules listed before it hold."""

    name: str
    holds: Callable[[Args], object]
    # If not, a call that breaks it is outside the op's contract: it may be refused or answered.
    enforced: bool = True
    # Set if the generator does not see to it that every payload of a structure keeps the rule.
    on_payload: bool = False
    # The op's own author has stated it, so a call that breaks it is judged only for its conduct.
    is_declared: bool = False


def contiguous(args: Args) -> Args:
    return map_tensors(args, lambda _, tensor: tensor.contiguous())


def as_given(args: Args) -> Args:
    """For an op whose result depends on where the elements lie."""
    return args


def widened(args: Args) -> Args:
    """The same call in float64, on contiguous tensors."""

    def widen(_: str, tensor: Tensor) -> Tensor:
        return (
            tensor.astype(_WIDE[tensor.dtype]) if tensor.dtype in _WIDE else tensor
        ).contiguous()

    wide = map_tensors(args, widen)
    return {name: _WIDE.get(v, v) if type(v) is str else v for name, v in wide.items()}


@dataclass(frozen=True)
class Variant:
    """Makes an op the `out=` or in-place form of another, which says what the results are."""

    functional: "Semantics"
    destinations: tuple[str, ...]  # The arguments that receive them.

    def call(self, args: Args) -> Args:
        """The same call to the functional form."""
        args = without_aliases(args)
        # A factory's `out=` form has no dtype but that of `out`.
        given = {"dtype": args[self.destinations[0]].dtype} | args
        return self.functional.schema.with_defaults(given)


@dataclass(frozen=True)
class Semantics:
    schema: Schema
    rules: Sequence[Rule]
    # How to compare each output of a legal call; written arguments follow the returned tensors.
    criteria: Callable[[Args], Sequence[Criterion]]
    # The outputs that a trusting caller would plan for an illegal call. Without it, a kernel whose
    # outputs are planned faces only the illegal calls that eager or fake lets through.
    plan_illegal: Callable[[Args], Sequence[Spec]] | None = None
    # For an op that torch lacks: module-level functions that stand in for its eager and fake.
    reference: Function | None = None
    fake: Function | None = None
    # If some library has registered an op of this name, that is judged against `reference`.
    judges_namesake: bool = False
    # For an op whose rules are not known: a call that eager refuses is outside its contract.
    eager_decides: bool = False
    # The call whose eager result settles a disagreement.
    arbiter: Callable[[Args], Args] = widened
    # Where eager is known to answer one call in two ways: given the arbiter's call, other calls
    # whose results a kernel may match instead.
    readings: Callable[[Args], Sequence[Args]] = lambda _: ()
    # As with torch's `out=`, a kernel may fill an output of another dtype, and need not refuse it.
    may_cast_output: bool = False
    # Where eager is known to get the first output's shape wrong: the shape that is documented.
    shape: Callable[[Args], Shape] | None = None
    variant: Variant | None = None
    stand_in: "Semantics | None" = None  # Our own version, while a target's is eager and fake.

    @property
    def authority(self) -> "Semantics":
        """The op whose eager runs settle what this one's results should be."""
        return self.variant.functional if self.variant else self.stand_in or self

    @property
    def is_torch_op(self) -> bool:
        return self.reference is None

    def broken_rule(self, args: Args) -> Rule | None:
        for rule in self.rules:
            if not rule.holds(args):
                return rule
        return None

    def all_broken(self, case: Case) -> set[Rule]:
        """All the rules that the case breaks, as far as they can be evaluated."""
        broken: set[Rule] = set()
        for args in case.calls:
            for rule in self.rules:
                with contextlib.suppress(*(MALFORMED if broken else ())):
                    if not rule.holds(args):
                        broken.add(rule)
        return broken

    def broken_rules(self, case: Case) -> list[Rule | None]:
        return [self.broken_rule(args) for args in case.calls]
