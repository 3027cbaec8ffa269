"""Finds what a shrunk witness needs in order to fail, by changing one thing at a time."""

import random
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.features import choices_for, features_of, is_unusual, spell
from opwitness.fuzz.generation.generate import draw_legal_call
from opwitness.fuzz.generation.strategies.layouts import LAYOUTS
from opwitness.fuzz.shrink.feature_passes import (
    dtype_slots,
    edit_tensors,
    retype,
    set_option,
    subsets,
)
from opwitness.fuzz.shrink.size_passes import lower_ranks
from opwitness.fuzz.triage.reproducer import Reproducer
from opwitness.fuzz.triage.trigger_words import Trigger
from opwitness.model.case import Case, tensors_in
from opwitness.model.contract_inputs import why_outside
from opwitness.model.dtypes import DTYPES, HALVES
from opwitness.model.limits import MAX_RANK, VECTOR_BITS
from opwitness.model.paths import path_of
from opwitness.model.routes import (
    ANY_LAYOUT,
    DYNAMIC,
    FAR_STRIDED,
    VALUE_ASPECTS,
    VECTOR_WIDTH,
    Route,
    aspect_of,
    is_derived_call,
)
from opwitness.model.schema import Parameter
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import SupportedInputs
from opwitness.model.tensor import Tensor

_CALLS_TO_DRAW = 60


def find_trigger(reproducer: Reproducer) -> Trigger:
    features = features_of(reproducer.op, reproducer.case)
    for name, value in features.items():
        if is_derived_call(name, value):  # Each call passes without it, so it is the whole trigger.
            return Trigger({name: (value,)}, {}, features)
    reproducer.budget.renew(0.3)
    return _Prober(reproducer).trigger()


def _is_like(other: Tensor | None, tensor: Tensor) -> bool:
    """Whether it holds numbers of the same kind, and so is bound by the same range."""
    return bool(other and other.numel and DTYPES[other.dtype].kind == DTYPES[tensor.dtype].kind)


def _filled(value: float, tensor: Tensor) -> Tensor:
    return Tensor.laid_out(tensor.spec, np.full(tensor.numel, value))


class _Prober:
    def __init__(self, reproducer: Reproducer) -> None:
        self._reproducer = reproducer
        self._op, self._case = reproducer.op, reproducer.case
        self._features = features_of(self._op, self._case)
        executor = reproducer.runner.executors.get(path_of(reproducer.symptom))
        self._limits = executor.supported(self._op.name).limits if executor else ()

    @cached_property
    def _others(self) -> list[Case]:
        """Calls within the kernel's limits and its contract."""
        runner, source = self._reproducer.runner, random.Random(0)
        supported, contracts = SupportedInputs(limits=self._limits), runner.target.space.contracts
        space = SearchSpace(size_odds=(0, 0, 0), supported=supported, contracts=contracts)
        draws = (RandomDraw(source, 1) for _ in range(_CALLS_TO_DRAW))
        cases = (draw_legal_call(draw, self._op, space, runner.results_of) for draw in draws)
        return [case for case in cases if case and supported.admits(case)]

    def trigger(self) -> Trigger:
        slots = dtype_slots(self._op, self._case)
        route: Route = {}
        inevitable = self._inevitable_structure() | self._inevitable_values()
        for name, value in self._features.items():
            if name not in slots and name in inevitable:
                continue
            values = self._dtypes(name, slots) if name in slots else self._values(name, value)
            if values:
                route[name] = values
        implied = {
            name for trait in self._op.traits if trait.feature in route for name in trait.implies
        }
        route = {name: values for name, values in route.items() if name not in implied}
        route.pop(ANY_LAYOUT, None)
        if layout := self._interchangeable_layout(route):
            route[ANY_LAYOUT] = (self._features[ANY_LAYOUT],)
            del route[layout]
        context = dict(self._contrasting_dtypes(route, slots))
        return Trigger(route, context | dict(self._needed_defaults()), self._features)

    def _inevitable_structure(self) -> set[str]:
        """The features that shrinking has kept only since every admitted call has them."""
        if not (self._op.edit_filter or self._limits):
            return set()
        drawn = [features_of(self._op, case, of_values=False) for case in self._others]
        own = self._features.items() if drawn else ()
        return {name for name, value in own if all(each.get(name) == value for each in drawn)}

    def _inevitable_values(self) -> set[str]:
        """The special values that a tensor has in every admitted call, as a fixed table does."""
        inevitable: set[str] = set()
        for label, tensor in self._case.tensors.items():
            own = self._features.keys() & {f"{label}.{aspect}" for aspect in VALUE_ASPECTS}
            if own and not self._may_be_plain(label):
                others = [c for c in self._others if _is_like(c.tensors.get(label), tensor)]
                drawn = (features_of(self._op, case) for case in others)
                inevitable |= own.intersection(*drawn) if others else set()
        return inevitable

    def _may_be_plain(self, label: str) -> bool:
        """Whether it may hold only 0 or only 1. A long tensor is never drawn so by chance."""
        contract = self._reproducer.runner.target.adopt(self._op.spec).contract
        edits = (edit_tensors(self._case, [label], partial(_filled, value)) for value in (0, 1))
        return any(
            not (contract and why_outside(contract, self._op.schema, case))
            and self._reproducer.is_comparable(case)
            for case in edits
        )

    def _shows(self, case: Case, *, same_answer: bool = False) -> bool | None:
        """Whether an edit still fails. `None` if it says nothing either way."""
        reproducer = self._reproducer
        if not reproducer.is_comparable(case):
            return None
        (verdict,) = reproducer.run([case])
        if problem := reproducer.find(verdict):
            # Two modes that are wrong in different ways are more likely two defects than one.
            mine, theirs = reproducer.problem.assertion, problem.assertion
            return not same_answer or repr(mine.got) == repr(theirs.got)
        is_legal_now = reproducer.symptom.rule and not verdict.rule
        is_hidden = any(p.symptom.path == reproducer.symptom.path for p in verdict.problems)
        is_untried = verdict.unsupported or not (verdict.answer.ok or verdict.rule)
        return None if is_untried or is_legal_now or is_hidden else False

    def _values(self, name: str, value: str) -> tuple[str, ...]:
        aspect = aspect_of(name)
        if aspect == "layout" and value != FAR_STRIDED:
            return tuple(dict.fromkeys((value, *LAYOUTS)))
        if aspect == "rank" and value != "0":
            return self._ranks(name.removesuffix(".rank"), int(value))
        if name == VECTOR_WIDTH:  # Shrinking has tried the narrower ones.
            return tuple(str(bits) for bits in VECTOR_BITS if bits >= int(value))
        if name == DYNAMIC:
            return tuple(dict.fromkeys((value, "sequence")))
        parameter = next((p for p in self._op.schema.parameters if p.name == name), None)
        if parameter and parameter.name in self._op.enums:
            return (value, *self._other_choices(parameter))
        # Shrinking cannot try the other words of such an op.
        if parameter and parameter.type == "str" and self._op.edit_filter:
            return self._words(name, value)
        return (value,)

    def _words(self, name: str, own: str) -> tuple[str, ...]:
        """The values of a string that show the defect, if there is one that does not."""
        words = {case.first_call[name] for case in self._others} - {own, None}
        shown = {word: self._shows(set_option(self._case, name, word)) for word in sorted(words)}
        is_any = True in shown.values() and False not in shown.values()
        return () if is_any else (own, *(word for word, shows in shown.items() if shows))

    def _interchangeable_layout(self, route: Route) -> str | None:
        """The one layout in the route, if slicing another input gives the same wrong value."""
        names = [name for name in route if aspect_of(name) == "layout"]
        if len(names) != 1 or not self._reproducer.kind.depends_on_payload:
            return None
        own = names[0].removesuffix(".layout")
        plain = edit_tensors(self._case, [own], Tensor.contiguous)
        others = [label for label, _ in tensors_in(plain.first_call) if label != own]
        moved = (edit_tensors(plain, [label], Tensor.sliced) for label in others)
        return names[0] if any(self._shows(case, same_answer=True) for case in moved) else None

    def _ranks(self, label: str, rank: int) -> tuple[str, ...]:
        """The ranks that fail. Shrinking has tried a lower one, if the op allows that."""
        for case in lower_ranks(self._op, self._case):
            is_lower = case.tensors[label].ndim < rank
            if is_lower and not any(self._op.spec.broken_rules(case)) and self._passes(case):
                has_layout = f"{label}.layout" in self._features
                return () if has_layout else tuple(map(str, range(rank, MAX_RANK + 1)))
        return ()

    def _passes(self, case: Case) -> bool:
        """Whether an edit that shrinking has refused is a call that passes."""
        return not self._reproducer.effort.samples or self._shows(case) is False

    def _other_choices(self, parameter: Parameter) -> Iterator[str]:
        is_value = self._reproducer.kind.depends_on_payload
        for choice in choices_for(self._op, parameter):
            if choice != self._case.first_call[parameter.name] and not parameter.is_default(choice):
                case = set_option(self._case, parameter.name, choice)
                if self._shows(case, same_answer=is_value):
                    yield spell(self._op, parameter, choice)

    def _dtypes(self, slot: str, slots: dict[str, str]) -> tuple[str, ...]:
        """The dtypes that show the defect, if there is one that does not."""
        own = slots[slot]
        if not is_unusual(slot, own):
            return ()
        # Shrinking has tried the plain dtype, and the others may cost too much.
        if not self._reproducer.effort.samples:
            return (own, *(half for half in HALVES if own in HALVES and half != own))
        others = [name for name in slots if name != slot and slots[name] == own]
        groups = [(slot, *group) for group in (*subsets(others), ())][::-1]
        results = {}
        for dtype in DTYPES:
            if dtype != own and DTYPES[dtype].kind == DTYPES[own].kind:
                attempts = (self._shows(retype(self._case, group, dtype)) for group in groups)
                results[dtype] = next((shown for shown in attempts if shown is not None), None)
        if False not in results.values():
            return ()
        return (own, *(dtype for dtype, shown in results.items() if shown))

    def _contrasting_dtypes(self, route: Route, slots: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Plain dtypes that matter because they differ from an unusual one."""
        unusual = {route[slot][0] for slot in slots if slot in route}
        for slot, own in slots.items():
            kin = [dtype for dtype in unusual if DTYPES[dtype].kind == DTYPES[own].kind]
            if slot not in route and own not in unusual and kin:
                group = [name for name in slots if slots[name] == own and name not in route]
                attempts = (self._shows(retype(self._case, g, min(kin))) for g in ([slot], group))
                if next((shown for shown in attempts if shown is not None), None) is False:
                    yield slot, own

    def _needed_defaults(self) -> Iterator[tuple[str, str]]:
        """Modes that are at their default, and under no other value of which the defect shows."""
        for parameter in self._op.schema.parameters:
            own = self._case.first_call[parameter.name]
            if parameter.name in self._op.enums and parameter.name not in self._features:
                others = [choice for choice in choices_for(self._op, parameter) if choice != own]
                cases = [set_option(self._case, parameter.name, choice) for choice in others]
                if all(self._shows(case) is False for case in cases):
                    yield parameter.name, spell(self._op, parameter, own)
