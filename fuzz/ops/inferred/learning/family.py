"""What is learned from one example."""

from collections.abc import Sequence
from typing import NamedTuple

from opwitness.fuzz.ops.inferred.template import Template


class Family(NamedTuple):
    own: Template
    ranks: Sequence[Template] = ()  # One for each other set of ranks that works alike.
    shapes: Sequence[Template] = ()  # In the same ranks, with other relations among the sizes.

    @property
    def templates(self) -> list[Template]:
        return [self.own, *self.ranks, *self.shapes]
