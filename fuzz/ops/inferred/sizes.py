"""The sizes of a call, and how they follow from a few that are free."""

import itertools
import math
import re
import string
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from opwitness.model.case import Args, tensors_in
from opwitness.model.schema import Schema

# Where a size stands: a tensor's label and a dimension, or an option's name and an item's position.
Slot = tuple[str, int]
Sizes = Mapping[Slot, int]

TOTAL = -1  # In place of a dimension: what a tensor of offsets or lengths adds up to.


def names_dims(name: str) -> bool:
    return bool(re.fullmatch(r"(dims?|axis|axes)\d*|(start|end|reduce|cat|split)_(dim|axis)", name))


def names_a_block(name: str) -> bool:
    return bool(re.search(r"(block|group|chunk|tile|page)_?(size|len)|^block$", name.lower()))


def names_a_code(name: str) -> bool:
    """Whether an integer stands for a choice, or a special value, and counts nothing."""
    return bool(re.search(r"mode|type|kind|bits|reduction|ignore|pad\w*_i|seed", name.lower()))


def sizes_in(schema: Schema, args: Args) -> dict[Slot, int]:
    """The dimensions of the tensors, and the integer options that may count something."""
    sizes = {(label, dim): n for label, t in tensors_in(args) for dim, n in enumerate(t.shape)}
    for p in schema.parameters:
        if p.type in ("int", "SymInt") and not (names_dims(p.name) or names_a_code(p.name)):
            items = args[p.name] if isinstance(args[p.name], tuple) else (args[p.name],)
            sizes |= {(p.name, at): n for at, n in enumerate(items) if type(n) is int and n >= 0}
    return sizes


def with_option_sizes(args: Args, sizes: Sizes) -> Args:
    """The call with these values in its integer options."""

    def changed(name: str, value: object, at: int = 0) -> object:
        if type(value) is tuple:
            return tuple(changed(name, item, position) for position, item in enumerate(value))
        return sizes.get((name, at), value) if type(value) is int else value

    return {name: changed(name, value) for name, value in args.items()}


@dataclass(frozen=True)
class Taken:
    """The values of a free size that the kernel does not decline: a range, or else a list."""

    step: int = 1
    least: int = 1
    most: int | None = None
    only: tuple[int, ...] = ()

    def near(self, value: int) -> int:
        if self.only:
            return self.only[value % len(self.only)]
        value = max(math.ceil(value / self.step) * self.step, self.least)
        return min(value, self.most or value)


@dataclass(frozen=True)
class FreeSize:
    """A number `n` that can be chosen. Some slots grow by `n - 1`, and others are multiplied."""

    adds: tuple[Slot, ...] = ()
    scales: tuple[Slot, ...] = ()  # A slot is listed twice for a square.
    may_be_zero: bool = True
    longest: int | None = None  # The most that is affordable, where that has been measured.
    taken: Taken | None = None

    @property
    def slots(self) -> tuple[Slot, ...]:
        return self.adds + self.scales


@dataclass(frozen=True)
class Relations:
    """Each slot is `(base + the free sizes that add) * those that scale + extra`."""

    base: Sizes  # With every free size at 1.
    free: tuple[FreeSize, ...] = ()
    extra: Sizes = field(default_factory=dict)
    # Groups of slots that may together be a little less, as when a last block is partly filled.
    ragged: tuple[tuple[Slot, ...], ...] = ()

    def at(self, values: Sequence[int]) -> dict[Slot, int]:
        sizes = dict(self.base)
        for size, value in zip(self.free, values, strict=True):
            for slot in size.adds:
                sizes[slot] += value - 1
        for size, value in zip(self.free, values, strict=True):
            for slot in size.scales:
                sizes[slot] *= value
        for slot, extra in self.extra.items():
            sizes[slot] += extra
        return sizes

    @cached_property
    def _uses(self) -> dict[Slot, list[int]]:
        """For each slot, the positions of the free sizes in it."""
        return {
            slot: [at for at, size in enumerate(self.free) for each in size.slots if each == slot]
            for slot in self.base
        }

    def is_constant(self, slot: Slot) -> bool:
        return not self._uses[slot]

    def solve(self, sizes: Sizes) -> list[int] | None:
        """The free sizes that give these slots, if any do. Slots that are missing may be any."""
        ragged = {slot for group in self.ragged for slot in group}
        known: dict[int, int] = {}
        slots = sorted(sizes.keys() & self.base.keys(), key=lambda slot: (slot in ragged, slot))
        while slot := next((s for s in slots if self._gives_one_more(s, known)), None):
            (at,) = (each for each in self._uses[slot] if each not in known)
            low, high = (self._with(known | {at: value})[slot] for value in (0, 1))
            known[at] = max(math.ceil((sizes[slot] - low) / (high - low)), 0)
        found = self._with(known)
        short = {slot: found[slot] - sizes[slot] for slot in slots}
        if any(by < 0 or (by and slot not in ragged) for slot, by in short.items()):
            return None
        if any(len({short[s] for s in group if s in short}) > 1 for group in self.ragged):
            return None
        return [known.get(at, 1) for at in range(len(self.free))]

    def _with(self, known: Mapping[int, int]) -> dict[Slot, int]:
        return self.at([known.get(at, 1) for at in range(len(self.free))])

    def _gives_one_more(self, slot: Slot, known: Mapping[int, int]) -> bool:
        unknown = [each for each in self._uses[slot] if each not in known]
        if len(unknown) != 1:
            return False
        low, high = (self._with({**known, unknown[0]: value})[slot] for value in (0, 1))
        return low != high

    def renamed(self, names: Mapping[Slot, Slot]) -> "Relations":
        """With the slots under other names. Those that have none are dropped."""

        def some(slots: Sequence[Slot]) -> tuple[Slot, ...]:
            return tuple(names[slot] for slot in slots if slot in names)

        free = (replace(each, adds=some(each.adds), scales=some(each.scales)) for each in self.free)
        return Relations(
            {names[slot]: value for slot, value in self.base.items() if slot in names},
            tuple(each for each in free if each.slots),
            {names[slot]: value for slot, value in self.extra.items() if slot in names},
            tuple(filter(None, map(some, self.ragged))),
        )

    def named(self, like: "Relations | None" = None) -> list[tuple[str, FreeSize]]:
        """The free sizes, with letters in the order of the slots, or as they are in `like`."""
        uses = [*(like or self)._uses.values(), range(len(self.free))]
        order = dict.fromkeys(itertools.chain(*uses))
        return list(zip(itertools.cycle(string.ascii_lowercase), (self.free[at] for at in order)))

    def formula(self, slot: Slot, like: "Relations | None" = None) -> str:
        """As in `2*a*b` or `a+1`."""
        named = self.named(like)
        adding = [name for name, size in named if slot in size.adds]
        factors = [name for name, size in named for each in size.scales if each == slot]
        constant = self.base[slot] - len(adding)
        first = (
            "+".join(adding) + (f"{constant:+}" if constant else "") if adding else str(constant)
        )
        if factors and first != "1":
            factors.insert(0, first if first.isalnum() else f"({first})")
        extra = f"+{self.extra[slot]}" if slot in self.extra else ""
        return ("*".join(factors) or first) + extra


def guessed_relations(
    sizes: Sizes, held: Collection[Slot], options: Collection[Slot], ends: Collection[Slot]
) -> Relations:
    """The relations that one call suggests: equal sizes stay equal, and a product stays one.

    `options` only follow other sizes. Each of `ends` counts offsets, and so is one more than a
    size. Sizes of 0 and 1, and those that equal one in `held`, are constant.
    """
    constant = {0, 1, *(sizes[slot] for slot in held if slot not in options)}
    counts = {sizes[slot] for slot in ends} - constant
    own = {n - (n in counts) for slot, n in sizes.items() if slot not in options} - constant
    factors: dict[int, Counter[int]] = {}
    for size in sorted(own):
        factors[size] = _as_product(size, factors) or Counter([size])
    base, extra = dict[Slot, int](), dict[Slot, int]()
    scales = {size: list[Slot]() for size in sorted(own)}
    for slot, size in sizes.items():
        follows = factors.get(size - (size in counts)) or _as_product(size, factors)
        if slot in held or size in constant or not follows:
            base[slot] = size
            continue
        base[slot] = 1
        extra |= {slot: 1} if size in counts else {}
        for each in follows.elements():
            scales[each].append(slot)
    return Relations(base, tuple(FreeSize(scales=tuple(s)) for s in scales.values() if s), extra)


def _as_product(number: int, factors: Mapping[int, Counter[int]]) -> Counter[int] | None:
    pairs = (size for size in factors if number % size == 0 and number // size in factors)
    return next((factors[size] + factors[number // size] for size in pairs), None)


def elements_at(sizes: Sizes, labels: Collection[str]) -> int:
    """The elements of these tensors. An empty one counts as if it had a row."""
    counts = dict.fromkeys(labels, 1)
    for (label, dim), size in sizes.items():
        if label in counts and dim != TOTAL:
            counts[label] *= max(size, 1)
    return sum(counts.values())


def smaller_sizes(shapes: Sequence[Sequence[int]], most: int) -> Iterator[dict[int, int]]:
    """Ways to replace the sizes of a large call, with the fewest elements first.

    Equal sizes stay equal. Any of them may be one that a function insists on, so each way keeps
    some. None gives more than `most` elements, or gives a size that it would also replace.
    """
    large = sorted({size for shape in shapes for size in shape if size > 8})[-8:]
    ways = []
    for bits in range(1, 1 << len(large)):
        chosen = [size for at, size in enumerate(large) if bits >> at & 1]
        for least in (8, 32):
            spare = [size for size in range(least, 4 * least + 64, 4) if size not in large]
            ways.append({size: min(size, new) for size, new in zip(chosen, spare, strict=False)})
        if (
            divisor := min(
                math.gcd(*chosen) & -math.gcd(*chosen), 1 << max(chosen[0].bit_length() - 5, 0)
            )
        ) > 1:
            ways.append({size: size // divisor for size in chosen})

    def elements(way: Mapping[int, int]) -> int:
        return sum(math.prod(way.get(size, size) for size in shape) for shape in shapes)

    distinct = {tuple(way.get(size, size) for size in large): way for way in ways}.values()
    for way in sorted(distinct, key=elements):
        if elements(way) <= most and all(way.get(new, new) == new for new in way.values()):
            yield way
