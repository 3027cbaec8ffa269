"""One seed call, and the other sizes at which it is tried."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.ops.inferred.contents import Pattern
from opwitness.fuzz.ops.inferred.roles import Role, has_role
from opwitness.fuzz.ops.inferred.sizes import FreeSize, Relations, Slot
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.fuzz.ops.seeded.untying import untied
from opwitness.model.case import Args, name_in, tensors_in
from opwitness.model.schema import Schema

_LARGEST_CALL = 3000  # In elements. Many of these ops take the square or the cube of a size.
_LONGEST = 600
_MULTIPLES = (3, 4)


class Seed(Template):
    def __init__(self, schema: Schema, args: Args, data: Collection[str], *, trusts: bool) -> None:
        """`data` names the tensors that may hold any values.

        An op that `trusts` its arguments keeps its indices, since it would not refuse wrong ones.
        """
        self._data, self._trusts = data, trusts
        self._untied: Seed | None = None
        super().__init__(schema, args)

    def untied(self, is_answered: Callable[[Args], bool]) -> "Seed":
        """With only those sizes kept equal that the op wants so. It must check its arguments."""
        if self.is_rigid or self._trusts or not self.has_values:
            return self
        if self._untied is None:
            self._untied = self.changed(relations=untied(self, is_answered))
        return self._untied

    def _guess_role(self, label: str) -> Role | None:
        if name_in(label) in self._data:
            return Role("data")
        return None if self._trusts else super()._guess_role(label)

    def _guess_relations(self) -> Relations:
        """An op that checks nothing keeps a size that is a few times another so, as for gates."""
        guessed = super()._guess_relations()
        if not self._trusts or (usual := guessed.solve(self.sizes)) is None:
            return guessed
        base, kept = dict(guessed.base), dict[int, FreeSize]()
        for value, size in sorted(zip(usual, guessed.free, strict=True), key=lambda each: each[0]):
            if times := next((n for n in _MULTIPLES if value / n in kept), None):
                other = kept[value // times]
                kept[value // times] = replace(other, scales=other.scales + size.scales)
                for slot in size.scales:
                    base[slot] *= times
            else:
                kept[value] = size
        return replace(guessed, base=base, free=tuple(kept.values()))

    def _guess_patterns(self) -> Iterator[tuple[str, Pattern]]:
        return iter(())  # One call would show many by chance, so all of an op's seeds decide.

    def draw_sizes(self, draw: Draw) -> dict[Slot, int]:
        """Change only some of the free sizes, since a guess about one of them may be wrong."""
        if not (usual := self.usual) or draw.chance(0.2):
            return self.sizes
        values, focus = list(usual), draw.integer(0, len(usual) - 1)
        for at, size in enumerate(self.relations.free):
            empty = min(0.25 / len(usual), 0.1) if size.may_be_zero else 0
            longest = size.longest or _LONGEST
            if at == focus:
                values[at] = min(draw.size(usual=6, empty=empty, wide=0.35, long=0.05), longest)
            elif draw.chance(0.5):
                values[at] = min(draw.size(usual=4, empty=empty, wide=0.05), longest)
        limit = max(_LARGEST_CALL, self.bulk(self.sizes))
        while self.bulk(sizes := self.relations.at(values)) > limit and max(values) > 1:
            others = [at for at, value in enumerate(values) if value > 1 and at != focus]
            at = max(others, key=values.__getitem__, default=focus)
            values[at] = math.ceil(values[at] / 2)
        return sizes

    def fits(self, args: Args) -> bool:
        """Whether a call's sizes and indices go together as this one's do."""
        given = dict(tensors_in(args))
        if not all(k in self.tensors and t.ndim == self.tensors[k].ndim for k, t in given.items()):
            return False
        sizes = self.sizes_of(args)
        kept = (k for k in given if self.is_table(k))
        return (
            all(len(v) == len(self.args[k] or ()) for k, v in args.items() if type(v) is tuple)
            and self.relations.solve(sizes) is not None
            and all(has_role(r, given[k], sizes) for k, r in self.roles.items() if k in given)
            and all(
                given[k].astype("int64").data == self.tensors[k].astype("int64").data for k in kept
            )
        )

    def is_table(self, label: str) -> bool:
        """Whether a tensor holds integers of unknown meaning, which are kept as they are."""
        is_integral = self.tensors[label].flat.dtype.kind in "iu"
        return is_integral and label not in self.roles and name_in(label) not in self._data
