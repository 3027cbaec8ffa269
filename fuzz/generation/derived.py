"""The interface of a derived call, which builds on an op's ordinary calls."""

import importlib
import random
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from opwitness.fuzz.generation.draw import Draw, Results
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case, Derivation
from opwitness.model.registry import Registry
from opwitness.model.search_space import SearchSpace
from opwitness.model.tally import Tally

Pass = Callable[[Op, Case], Iterator[Case]]  # Gives simpler forms of a case, for the shrinker.


class DerivedCall:
    """Each method is a point at which the engine consults it. The defaults do nothing."""

    name: str
    # If it has settings of its own: reads them from under its name in a case file's plan.
    decode: Callable[[object, Case], Derivation] | None = None
    needs_any_size = False  # Only a target that takes tensors of any size can run it.
    needs_autograd = False  # Only a target whose kernels run on torch can.
    runs_alone = False  # With its flag, a run has one job and tries its cases one at a time.
    rarity = ""  # If set, a defect that needs it has a normal priority at most, for this reason.

    def draw(self, draw: Draw, op: Op) -> list[Case] | None:
        """Cases of one structure, if it chooses to supply this draw of an ordinary search."""
        return None

    def vary(self, draw: Draw, cases: list[Case]) -> list[Case]:
        """The cases of any draw, with whatever it adds to them."""
        return cases

    def draw_on_request(
        self, source: random.Random, op: Op, space: SearchSpace, results_of: Results
    ) -> Case | None:
        """One case, for a derived call that `runs_alone`."""
        return None

    def features(self, case: Case) -> dict[str, str]:
        """Its features of the case. A feature `call.NAME` that is `PRESENT` is a whole trigger."""
        return {}

    def phrase(self, feature: str, case: Case) -> str | None:
        """The words for a feature in a trigger, if the feature is its own."""
        return None

    def simplify(self, case: Case) -> Iterator[Case]:
        """The case with less of this derived call in it."""
        return iter(())

    def complexity(self, case: Case) -> int:
        """What `simplify` lowers, where no feature shows it."""
        return 0

    def allows(self, case: Case) -> bool:
        """Whether its settings still fit a case that has been edited."""
        return True

    def adapt_passes(self, case: Case, passes: Sequence[Pass]) -> Sequence[Pass]:
        """The shrinker's passes, as they apply to the case."""
        return passes

    def space_around(self, witness: Case, space: SearchSpace) -> SearchSpace:
        """Where a survey draws cases like the witness."""
        return space

    def was_compared(self, tally: Tally) -> bool:
        """Whether a run with its flag has compared such a call of an op."""
        return f"special {self.name}" in tally.reach


def running_alone(space: SearchSpace) -> list[DerivedCall]:
    return [each for name in space.derived if (each := derived_calls().by_name[name]).runs_alone]


@cache
def derived_calls() -> Registry[DerivedCall]:
    """The packages build on this one, so they are imported by name, and on first use."""
    home = importlib.import_module("opwitness.fuzz.derived")
    packages = [importlib.import_module(f"{home.__name__}.{name}") for name in home.PACKAGES]
    return Registry("derived call", [package.DERIVED_CALL for package in packages])
