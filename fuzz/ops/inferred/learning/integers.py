"""Finds what the integer tensors of an example mean, by asking the reference."""

import bisect
import re
from functools import partial

import numpy as np

from opwitness.fuzz.ops.inferred.learning.questions import Questions, are_alike, is_finite
from opwitness.fuzz.ops.inferred.roles import Role, kind_by_name
from opwitness.fuzz.ops.inferred.sizes import TOTAL, Relations, Sizes, Slot, names_a_code
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.case import Args, map_tensors
from opwitness.model.dtypes import DTYPES, INTEGERS
from opwitness.model.outcome import Outcome
from opwitness.model.tensor import Tensor

_LARGEST_TRIED = 1 << 16
_LATEST_POSITION = 1 << 15
_IGNORED_LABEL = -100  # By torch's losses.
_LEAST_TO_TELL = 4
_ANY_BITS = 1 << 24  # Numbers past this are packed fields or hashes.


def with_safe_roles(template: Template, questions: Questions) -> Template:
    """The template with a role for every integer tensor that keeps it legal as sizes change."""
    bare = template.changed(roles={})
    roles = {
        label: _structured_role(bare, label) or _safe_indices(bare, label, questions)
        for label, tensor in template.tensors.items()
        if tensor.dtype in INTEGERS
    }
    patterns = {label: each for label, each in template.patterns.items() if label not in roles}
    changed = template.changed(roles=roles, patterns=patterns, is_rigid=False)
    return changed.changed(relations=Relations(changed.sizes))


def _others(sizes: Sizes, label: str) -> dict[Slot, int]:
    return {slot: size for slot, size in sizes.items() if slot[0] != label}


def _structured_role(template: Template, label: str) -> Role | None:
    """Offsets, lengths or a permutation, which a reference seldom checks."""
    tensor, others = template.tensors[label], _others(template.sizes, label)
    values, hint = tensor.numbers(), kind_by_name(label)
    if tensor.ndim != 1 or values.size < 2 or values.min() < 0:
        return None
    is_rising = bool((np.diff(values) >= 0).all())
    if is_rising and values[0] == 0 and hint not in ("indices", "permutation"):
        is_a_range = (np.diff(values) == 1).all()
        if values[-1] in others.values() and (hint or not is_a_range):
            return Role("offsets", ((label, TOTAL),))
        later = [slot for slot, size in others.items() if size > values[-1]]
        if hint == "offsets" and later:
            return Role("starts", (min(later, key=partial(_unlike_a_list, template)),))
    is_long = values.size >= _LEAST_TO_TELL
    is_shuffled = (np.sort(values) == np.arange(values.size)).all()
    if is_shuffled and (hint == "permutation" or (is_long and not is_rising and not hint)):
        return Role("permutation")
    is_counting = hint == "lengths" or (not hint and re.search("sizes|repeats", label))
    if is_counting and values.sum() in others.values():
        return Role("lengths", ((label, TOTAL),))
    return None


def _unlike_a_list(template: Template, slot: Slot) -> tuple[bool, bool, int]:
    """A sort key. Offsets point into the rows of a tensor, and most often into a flat one."""
    label, dim = slot
    is_flat = label in template.tensors and template.tensors[label].ndim == 1
    return dim != 0, not is_flat, template.sizes[slot]


def _safe_indices(template: Template, label: str, questions: Questions) -> Role:
    """Indices below every size that they might point into."""
    tensor = template.tensors[label]
    values = tensor.numbers() if tensor.data else np.zeros(1, np.int64)
    sentinel = _sentinel(template, values)
    if not (values := values[values != sentinel]).size:
        values = np.zeros(1, np.int64)
    low, high = int(values.min()), int(values.max())
    if low < 0:
        return Role("indices", (max(high + 1, 1),), low, sentinel=sentinel)
    sizes = (slot for slot, size in _others(template.sizes, label).items() if size >= max(high, 2))
    if low and is_finite(questions.answer(_filled(template.args, label, 0))):
        low = 0
    steps = np.diff(values)
    is_sorted = (
        tensor.ndim == 1 and values.size >= _LEAST_TO_TELL and steps.min() == 0 < steps.max()
    )
    return Role("indices", (*sizes, high + 1), min(low, 1), False, sentinel, bool(is_sorted))


def _sentinel(template: Template, values: np.ndarray) -> int | None:
    """A value that an option says to ignore, or else the one negative value among indices."""
    for name, value in template.args.items():
        if type(value) is int and names_a_code(name) and re.search("ignore|pad", name):
            return value
    negative = np.unique(values[values < 0])
    is_alone = negative.size == 1 and negative[0] in (-1, _IGNORED_LABEL) and values.max() != 1
    return int(negative[0]) if is_alone else None


def _filled(args: Args, label: str, value: int) -> Args:
    def fill(name: str, tensor: Tensor) -> Tensor:
        return Tensor.of(np.full(tensor.shape, value), tensor.dtype) if name == label else tensor

    return map_tensors(args, fill)


def with_ranges(template: Template, questions: Questions) -> Template:
    """The template with the true range of each tensor of indices, counts or other numbers."""
    sizes = template.relations.at(questions.distinct_values(template))
    roles = {
        label: _Range(template, questions, label, sizes).role() if role.kind == "indices" else role
        for label, role in template.roles.items()
    }
    return template.changed(roles=roles)


class _Range:
    def __init__(self, template: Template, questions: Questions, label: str, sizes: Sizes) -> None:
        self._label, self._safe, self._sizes = label, template.roles[label], _others(sizes, label)
        self._example, self._example_sizes = template.tensors[label], template.sizes
        self._limits = np.iinfo(DTYPES[self._example.dtype].numpy)
        self._ask, self._call = questions.answer, partial(_filled, template.at(sizes), label)
        self._formula = template.relations.formula

    def _answer(self, value: int) -> Outcome:
        return self._ask(self._call(value))

    def role(self) -> Role:
        safe, largest = self._safe, min(self._limits.max, _LARGEST_TRIED)
        if not self._answer(max(safe.low, 0)).ok:
            return safe
        if safe.sentinel is None and safe.low >= 0 and self._ignores_a_label():
            safe = safe._replace(sentinel=_IGNORED_LABEL)
        if not (at_largest := self._answer(largest)).ok:
            start = max(safe.low, 0)
            refused = bisect.bisect(range(largest), False, lo=start, key=self._is_refused)
            if safe.sentinel is None and safe.low >= 0 and self._takes_minus_1_for_none(refused):
                safe = safe._replace(sentinel=-1)
            return (
                self._below(safe, refused)
                or self._below(safe, refused - 1, True)
                or (self._up_to_constant(safe, refused))
            )
        # A length past its row changes nothing more, and nor does a label past the last class.
        for size in sorted(set(self._sizes.values())) if safe.low >= 0 else ():
            is_last = are_alike(self._answer(size), at_largest)
            if size and is_last and not are_alike(self._answer(size - 1), at_largest):
                return self._below(safe, size, self._is_a_length()) or safe
        return (self._is_a_length() and self._up_to_its_row(safe)) or self._numbers(safe)

    def _is_refused(self, value: int) -> bool:
        return not self._answer(value).ok

    def _ignores_a_label(self) -> bool:
        is_held = self._limits.min < _IGNORED_LABEL
        return is_held and self._is_refused(_IGNORED_LABEL + 1) and self._answer(_IGNORED_LABEL).ok

    def _takes_minus_1_for_none(self, limit: int) -> bool:
        """Whether the reference tests for -1, and does not merely count it from the end."""
        if self._limits.min == 0 or limit < 2 or not (answer := self._answer(-1)).ok:
            return False
        is_alone = self._is_refused(-2) or are_alike(answer, self._answer(-2))
        return is_alone and not are_alike(answer, self._answer(limit - 1))

    def _is_a_length(self) -> bool:
        is_named = kind_by_name(self._label) == "lengths" or "len" in self._label
        is_full = self._example.numbers().max(initial=0) in self._example_sizes.values()
        return is_named or (is_full and self._limits.bits > 8 and "pos" not in self._label)

    def _up_to_its_row(self, safe: Role) -> Role | None:
        """Up to the least of the example's sizes that holds every length, if there is one."""
        own = {self._formula((self._label, dim)) for dim in range(self._example.ndim)}
        slots = [each for each in safe.sizes if not isinstance(each, int)]
        others = [slot for slot in slots if self._formula(slot) not in own] or slots
        least = min(map(self._example_sizes.__getitem__, others), default=None)
        rows = tuple(slot for slot in others if self._example_sizes[slot] == least)
        return safe._replace(sizes=rows, reaches_size=True) if rows else None

    def _below(self, safe: Role, size: int, reaches_size: bool = False) -> Role | None:
        slots = tuple(slot for slot, each in self._sizes.items() if each == size)
        return safe._replace(sizes=slots, reaches_size=reaches_size) if slots else None

    def _up_to_constant(self, safe: Role, limit: int) -> Role:
        """A limit that the example exceeds must follow its sizes, in a way that is not known."""
        is_exceeded = self._example.numbers().max(initial=0) >= limit
        return safe if is_exceeded else safe._replace(sizes=(limit,))

    def _numbers(self, safe: Role) -> Role:
        """Values that nothing bounds get as many bits as the example's have."""
        values = self._example.numbers()
        values = values[values != safe.sentinel]
        low, high = int(values.min(initial=0)), int(values.max(initial=0))
        size = 1 << max(high, -low - 1, 1).bit_length()
        is_a_byte = self._limits.bits == 8 and (low < 0 or size > 16)
        if size > _ANY_BITS or is_a_byte:
            return Role("data")
        if "pos" in self._label.lower():
            size = min(max(size, _LATEST_POSITION), self._limits.max)
        return safe._replace(sizes=(size,), low=-size if low < 0 else safe.low)
