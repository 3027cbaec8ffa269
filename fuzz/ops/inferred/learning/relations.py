"""Finds which sizes are tied, by growing sets of them together.

If the op still answers when some slots all grow by one number, or all by one factor, they share a
free size. They are then shrunk as far as it allows, and what remains of them is constant.
"""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from opwitness.fuzz.generation.draw import LONGEST_WIDE
from opwitness.fuzz.ops.inferred.learning.questions import (
    Questions,
    are_alike,
    is_finite,
    moved,
)
from opwitness.fuzz.ops.inferred.sizes import (
    TOTAL,
    FreeSize,
    Relations,
    Sizes,
    Slot,
    elements_at,
    names_a_block,
)
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import map_tensors
from opwitness.model.dtypes import is_float
from opwitness.model.outcome import Outcome
from opwitness.model.tensor import Tensor
from opwitness.oracles.pytorch.work import MOST_WORK

Slots = tuple[Slot, ...]

# The last step shows whether a size is bounded by another, as a `k` is by its row.
_STEPS = (1, 2, 37)
_PRIMES = (3, 5, 7, 11, 13)
_MOST_SUBSETS, _MOST_JOINT_TRIES, _MOST_PARTS = 300, 700, 3
_LEAST_BLOCK = 8
_LENGTHS = (400, 1500, 5000, 70_000)
_MOST_WORK, _MOST_LONG_ELEMENTS = 1 << 21, 1 << 17


def learn_relations(template: Template, questions: Questions, start: Sizes) -> Relations:
    """`start` has small sizes that the op takes."""
    if questions.is_reference:
        start = _with_whole_blocks(template, questions, start)
    return _Search(template, questions, start).run()


def _with_whole_blocks(template: Template, questions: Questions, sizes: Sizes) -> Sizes:
    """Fill a last block that is partly filled, so that the size shows as a product."""
    for block in (sizes[slot] for slot in template.options if names_a_block(slot[0])):
        for size in sorted({n for n in sizes.values() if 0 < block < n and n % block}):
            count = -(-size // block)
            whole = {slot: count * block if n == size else n for slot, n in sizes.items()}
            if count in sizes.values() and questions.accepts(template, whole):
                sizes = whole
    return sizes


def _subsets(slots: Slots) -> Iterator[Slots]:
    """The smallest first. Of many slots only the smaller subsets are given, and then them all."""
    every = (c for n in range(1, len(slots)) for c in itertools.combinations(slots, n))
    return itertools.chain(itertools.islice(every, _MOST_SUBSETS), [slots] if slots else [])


def _by_dimension(ones: Slots) -> Iterator[Slots]:
    """Sets of the same dimension of several tensors, the largest first.

    A batch of 1 could grow in one operand alone, by broadcasting, but is meant to grow in all.
    """
    for dim in sorted({dim for _, dim in ones}):
        subsets = _subsets(tuple(slot for slot in ones if slot[1] == dim))
        yield from (slots for slots in reversed(list(subsets)) if len(slots) > 1)


def _has_elements(answer: Outcome) -> bool:
    return any(each.numel for each in answer.outputs)


class _Search:
    def __init__(self, template: Template, questions: Questions, start: Sizes) -> None:
        self._template, self._questions, self._start = template, questions, start
        self._base, self._free = dict(start), list[FreeSize]()
        self._answers: dict[tuple[int, ...], bool] = {}
        self._is_empty = not _has_elements(questions.at(template, start))

    def run(self) -> Relations:
        if not self._questions.is_reference:
            self._try_guesses()
            return Relations(self._base, tuple(self._free))
        groups = self._equal_groups()
        self._try_products(groups)
        for group in groups:
            dims = tuple(slot for slot in group if slot not in self._template.options)
            batches = _by_dimension(dims) if self._start[group[0]] == 1 else ()
            for slots in filter(self._are_open, itertools.chain(batches, _subsets(group))):
                unties = slots != group
                self._try(slots, adds=True, scales=self._start[slots[0]] > 1, unties=unties)
        for slots, adds in itertools.islice(self._joint_moves(groups), _MOST_JOINT_TRIES):
            self._try(slots, adds=adds, scales=not adds, is_joint=True)
        self._try_margins()
        relations = Relations(self._base, tuple(self._free))
        return dataclasses.replace(relations, ragged=tuple(self._ragged(relations)))

    def _try_margins(self) -> None:
        """Where several sizes grow together, one may only have to fit in the others."""
        for size in [each for each in self._free if len(each.adds) > 2]:
            for slots in itertools.combinations(size.adds, len(size.adds) - 1):
                within = (each.slots for each in self._free if set(each.slots) <= set(slots))
                if set(itertools.chain(*within)) != set(slots):
                    self._try(slots, adds=True, scales=False, unties=True)

    def _try_guesses(self) -> None:
        """Only relations that the example shows are tried, since the op may check none."""
        guessed = [size.scales for size in self._template.relations.free]
        guessed.sort(key=lambda slots: -self._start[slots[0]])
        for count in range(1, _MOST_PARTS + 1):
            for sets in itertools.islice(itertools.combinations(guessed, count), _MOST_SUBSETS):
                if any(map(self._are_open, sets)) or count == 1:
                    slots = tuple(itertools.chain(*sets))
                    extra = self._template.relations.extra
                    is_plain = len({self._start[s] - extra.get(s, 0) for s in slots}) == 1
                    self._try(slots, adds=is_plain, scales=extra.keys().isdisjoint(slots))

    def _try_products(self, groups: Sequence[Slots]) -> None:
        """A size that cannot grow alone stays the product of two others, though they might."""
        by_size = {self._start[group[0]]: group for group in groups}
        for size, product in by_size.items():
            factors = [
                n for n in by_size if 1 < n < size and size % n == 0 and size // n in by_size
            ]
            if factors and not self._accepts(
                moved(self._base, product, times=self._factor(product))
            ):
                for slots in itertools.chain(*(_subsets(by_size[n]) for n in factors)):
                    if self._are_open(slots):
                        self._try((*product, *slots), adds=False, scales=True)

    def _equal_groups(self) -> list[Slots]:
        """The slots that may change, by their value, and the largest first."""
        groups: dict[int, list[Slot]] = {}
        for slot, size in self._start.items():
            is_option = slot in self._template.options
            if slot not in self._template.held and not (
                self._is_idle(slot) if is_option else not size
            ):
                groups.setdefault(size, []).append(slot)
        return [tuple(groups[size]) for size in sorted(groups, reverse=True)]

    def _is_idle(self, option: Slot) -> bool:
        """Whether an option changes no result, and so only tunes the kernel."""
        size, ask, at = self._start[option], self._questions.answer, self._template.at
        usual = ask(at(self._start))
        others = {1, size // 2 or 1, size + 1, 2 * size} - {size}
        return all(are_alike(usual, ask(at({**self._start, option: each}))) for each in others)

    def _are_open(self, slots: Sequence[Slot]) -> bool:
        """Whether none of the slots has a free size yet."""
        return not any(slot in size.slots for size in self._free for slot in slots)

    def _joint_moves(self, groups: Sequence[Slots]) -> Iterator[tuple[Slots, bool]]:
        """For slots that are still constant: sets with other sizes, and whether those add."""
        for count in range(1, _MOST_PARTS + 1):
            for group in reversed(groups):
                for own in reversed(list(_subsets(self._open(group)))[-_MOST_PARTS * 10 :]):
                    for move in self._moves_with(own, groups, count):
                        if not self._are_open(own):
                            break
                        yield move

    def _open(self, group: Slots) -> Slots:
        return tuple(slot for slot in group if self._are_open([slot]))

    def _moves_with(
        self, own: Slots, groups: Sequence[Slots], count: int
    ) -> Iterator[tuple[Slots, bool]]:
        """`own` with `count` other sets of slots: larger ones to add to, and multiples to scale."""
        size, start = self._start[own[0]], self._start
        shared = [size.slots for size in self._free]
        larger = [tuple(slot for slot in each if start[slot] >= size) for each in shared]
        singles = [(slot,) for group in groups for slot in group]
        parts = dict.fromkeys([*map(self._open, groups), *shared, *larger, *singles])
        others = [part for part in parts if part and set(part).isdisjoint(own)]

        def divide(part: Slots) -> bool:
            pairs = (sorted((size, start[slot])) for slot in part)
            return all(low > 1 and high % low == 0 for low, high in pairs)

        addends = [p for p in others if count < _MOST_PARTS and start[p[0]] >= size - 1]
        for adds, fitting in ((True, addends), (False, list(filter(divide, others)))):
            for chosen in itertools.combinations(fitting, count):
                if len(set(slots := tuple(itertools.chain(own, *chosen)))) == len(slots):
                    yield slots, adds

    def _points(self, base: Sizes) -> Iterator[Sizes]:
        """The sizes with the free ones at 2 or 3, and at 1, where they are least but broadcast."""
        relations, count = Relations(base, tuple(self._free)), len(self._free)
        yield from (relations.at(values) for values in (([2, 3] * count)[:count], [1] * count))

    def _accepts(self, base: Sizes) -> bool:
        return all(map(self._is_answered, self._points(base)))

    def _is_answered(self, sizes: Sizes) -> bool:
        if (key := tuple(sizes.values())) not in self._answers:
            answer = self._questions.at(self._template, sizes)
            # A size of 1 broadcasts even with 0, which a division of unfit sizes may give.
            is_answered = answer.ok and (self._is_empty or _has_elements(answer))
            self._answers[key] = is_answered or answer.was_stopped
        return self._answers[key]

    def _is_ignored(self, slots: Slots) -> bool:
        """Whether the op only overlooks what is added to these dimensions, as slicing does."""
        template, dims = self._template, dict(slots)
        limits = {each for role in template.roles.values() for each in role.sizes}
        tensors = [template.tensors.get(label) for label in dims]
        if not (limits.isdisjoint(slots) and all(t and is_float(t.dtype) for t in tensors)):
            return False

        def spoiled(label: str, tensor: Tensor) -> Tensor:
            values = tensor.values
            if label in dims:
                np.moveaxis(values, dims[label], 0)[-_STEPS[-1] :] = np.nan
            return Tensor.laid_out(tensor.contiguous().spec, values)

        sizes = next(self._points(self._base))
        grown = map_tensors(template.at(moved(sizes, slots, plus=_STEPS[-1])), spoiled)
        return are_alike(self._questions.at(template, sizes), self._questions.answer(grown))

    def _splits_a_total(self, slots: Slots) -> bool:
        """Offsets and lengths cover their rows, which a reference that slices would not check."""
        for total in (slot for slot in self._start if slot[1] == TOTAL):
            equal = (
                s for s, n in self._start.items() if n == self._start[total] and s[0] != total[0]
            )
            if (rows := next(equal, None)) and (total in slots) != (rows in slots):
                return True
        return False

    def _try(
        self,
        slots: Slots,
        *,
        adds: bool,
        scales: bool,
        unties: bool = False,
        is_joint: bool = False,
    ) -> None:
        """Give the slots a free size, if they can grow.

        It `unties` them if others equal them. If it `is_joint`, some may have a free size already.
        """
        is_block, base = any(names_a_block(name) for name, _ in slots), self._base
        if self._splits_a_total(slots):
            return
        if adds and not is_block and all(self._accepts(moved(base, slots, plus=n)) for n in _STEPS):
            if unties and self._is_ignored(slots):
                return
            self._lower(slots)
            self._free.append(FreeSize(adds=slots))
        elif scales and self._accepts(moved(base, slots, times=self._factor(slots))):
            slots = self._without_needless(slots) if is_joint else slots
            self._divide(slots, _LEAST_BLOCK if is_block else 1)
            self._free.append(FreeSize(scales=slots))

    def _without_needless(self, slots: Slots) -> Slots:
        """The slots, less those of other free sizes that equal one of them only by chance."""
        for size in self._free:
            fewer = tuple(slot for slot in slots if slot not in size.slots)
            is_new = fewer != slots and any(self._are_open([slot]) for slot in fewer)
            if is_new and self._accepts(moved(self._base, fewer, times=self._factor(fewer))):
                slots = fewer
        return slots

    def _factor(self, slots: Slots) -> int:
        """One that no other size has, so that it cannot divide them by chance."""
        others = [size for slot, size in self._base.items() if size and slot not in slots]
        return next((p for p in _PRIMES if all(size % p for size in others)), _PRIMES[0])

    def _lower(self, slots: Slots) -> None:
        most = max(min(self._base[slot] for slot in slots) - 1, 0)

        def is_refused(less: int) -> bool:
            return not self._accepts(moved(self._base, slots, plus=-less))

        if is_refused(most):
            most = bisect.bisect(range(most), False, lo=1, key=is_refused) - 1
        self._base = moved(self._base, slots, plus=-max(most, 0))

    def _divide(self, slots: Slots, least: int) -> None:
        common = math.gcd(*(self._base[slot] for slot in slots))
        for divisor in (n for n in range(common // least, 1, -1) if common % n == 0):
            powers = {slot: divisor ** slots.count(slot) for slot in slots}
            divided = self._base | {slot: self._base[slot] // by for slot, by in powers.items()}
            if all(self._base[slot] % by == 0 for slot, by in powers.items()) and self._accepts(
                divided
            ):
                self._base = divided
                return

    def _ragged(self, relations: Relations) -> Iterator[Slots]:
        """The dimensions that seem to be multiples, but may also be a little less."""
        groups: dict[str, list[Slot]] = {}
        for slot in relations.base:
            is_dimension = slot[0] in self._template.tensors and slot[1] != TOTAL
            if is_dimension and not any(slot in size.adds for size in relations.free):
                groups.setdefault(relations.formula(slot), []).append(slot)
        sizes = relations.at([3] * len(relations.free))
        for slots in groups.values():
            is_open = sizes[slots[0]] > 4 and set(slots).isdisjoint(self._template.held)
            if is_open and self._questions.accepts(self._template, moved(sizes, slots, plus=-1)):
                yield tuple(slots)


def measure_sizes(template: Template, questions: Questions) -> Template:
    """Note which free sizes may be 0, and how long each may be before a call is too much work."""
    relations, usual = template.relations, questions.distinct_values(template)
    has_structure = any(role.kind not in ("data", "indices") for role in template.roles.values())

    limits = {each for role in template.roles.values() for each in role.sizes}

    def sizes_with(at: int, value: int, others: Sequence[int]) -> Sizes:
        return relations.at([*others[:at], value, *others[at + 1 :]])

    def is_affordable(at: int, value: int) -> bool:
        sizes = sizes_with(at, value, [1] * len(usual))
        if elements_at(sizes, template.tensors) > _MOST_LONG_ELEMENTS:
            return False
        return questions.answer(template.at(sizes) | {MOST_WORK: _MOST_WORK}).is_taken

    free = []
    for at, size in enumerate(relations.free):
        is_option = set(size.slots) <= set(template.options)
        lengths = () if is_option else _LENGTHS
        longest = [LONGEST_WIDE, *itertools.takewhile(lambda n: is_affordable(at, n), lengths)][-1]  # noqa: B023
        is_counted = is_option or set(size.slots).isdisjoint(template.options)
        may_be_zero = is_counted and not has_structure and limits.isdisjoint(size.slots)
        if may_be_zero:  # An overrun of an empty tensor is often a null pointer's.
            empty = questions.at(template, sizes_with(at, 0, usual))
            may_be_zero = is_finite(empty) or empty.status == "memory"
        free.append(dataclasses.replace(size, may_be_zero=may_be_zero, longest=longest))
    return template.changed(relations=dataclasses.replace(relations, free=tuple(free)))
