"""The calls that a kernel declares that it supports, as in "float32 index=int64 contiguous"."""

import contextlib
import re
from collections.abc import Iterator, Sequence

import msgspec

from opwitness.errors import FieldError, suggestion
from opwitness.model import argument_roles
from opwitness.model.argument_limits import (
    CHANNELS_LAST,
    CONTIGUOUS,
    GIVEN,
    LAYOUTS,
    NONE,
    STRIDED,
    Limit,
    as_word,
    check_limit,
    layouts_of,
    parse_limit,
    unmet,
)
from opwitness.model.case import Args, Case, planning_args, tensors_in
from opwitness.model.dtypes import DTYPES, parse_dtype
from opwitness.model.schema import Schema
from opwitness.model.tensor import Spec, channels_last_spec

_WORDS = (*LAYOUTS, "static", "legal")
_OUTPUT = re.compile(r"output(\d*)")


class SupportedInputs(msgspec.Struct, frozen=True):
    """What is left empty is unrestricted."""

    dtypes: tuple[str, ...] = ()  # Of the arguments that are not in `named`.
    named: dict[str, tuple[str, ...]] = {}
    layouts: tuple[str, ...] = ()  # Of the tensors that have no limit on their own.
    is_static: bool = False  # An instance serves one call, with outputs of just the right size.
    is_trusting: bool = False  # Its caller checks that a call is legal.
    limits: tuple[Limit, ...] = ()  # On ranks, sizes, options and single tensors' layouts.

    @property
    def all_dtypes(self) -> frozenset[str]:
        """The dtypes that are worth drawing; none if some argument may have any."""
        return frozenset(self.dtypes).union(*self.named.values()) if self.dtypes else frozenset()

    @property
    def own_layouts(self) -> dict[str, tuple[str, ...]]:
        return {limit.argument: limit.layouts for limit in self.limits if limit.layouts}

    @property
    def all_layouts(self) -> set[str]:
        """The layouts that are worth drawing, since some tensor may have them."""
        return set(self.layouts).union(*self.own_layouts.values()) if self.layouts else {STRIDED}

    def admits(self, case: Case) -> bool:
        if (self.is_static and case.is_dynamic) or self.is_past_limits(case):
            return False
        if self.layouts == (CONTIGUOUS,) and any(map(_asks_for_channels_last, case.calls)):
            return False  # Its outputs are allocated contiguous, so it could not comply.
        own, given = self.own_layouts, (each for args in case.calls for each in tensors_in(args))
        specs = (tensor.spec for label, tensor in given if label.partition("[")[0] not in own)
        laid_out = (self.admits_layout(spec) or self._passes_for_last(spec, case) for spec in specs)
        return all(laid_out) and all(
            dtype in (self.named.get(name) or self.dtypes or DTYPES)
            for name, dtype in _dtypes_in(case)
        )

    def _passes_for_last(self, spec: Spec, case: Case) -> bool:
        """Strides such as those of 1x1 filters on one channel are both layouts' own.

        They count as channels-last after a first tensor that is, since that decides the result's.
        """
        last = channels_last_spec(spec.dtype, spec.shape)
        if CHANNELS_LAST not in self.layouts or last is None or spec.strides != last.strides:
            return False
        return all(next(iter(tensors_in(args)))[1].spec.is_channels_last for args in case.calls)

    def is_past_limits(self, case: Case) -> bool:
        if not self.limits:
            return False
        calls = (*case.calls, planning_args(case)) if case.plan.bounds else case.calls
        return any(any(unmet(self.limits, case.op, args)) for args in calls)

    def admits_layout(self, spec: Spec) -> bool:
        return not self.layouts or any(each in self.layouts for each in layouts_of(spec))

    def admits_outputs(self, outputs: Sequence[Spec]) -> bool:
        return all(
            spec.dtype in (self.named.get(f"output{at}") or self.named.get("output") or DTYPES)
            for at, spec in enumerate(outputs)
        )

    def check_names(self, schema: Schema) -> None:
        for name in self.named:
            if name not in schema.names and not _OUTPUT.fullmatch(name):
                hint = suggestion(name, [*schema.names, "output"])
                raise FieldError(_field(schema.op), f"the op has no argument {name!r}{hint}")
        for limit in self.limits:
            check_limit(limit, schema, _field(schema.op))


def _asks_for_channels_last(args: Args) -> bool:
    return (argument_roles.memory_format(args) or "").startswith("channels_last")


def _dtypes_in(case: Case) -> Iterator[tuple[str, str]]:
    args = case.first_call
    yield from ((label.partition("[")[0], tensor.dtype) for label, tensor in tensors_in(args))
    yield from ((name, v) for name, v in args.items() if type(v) is str and v in DTYPES)


def _field(op: str) -> str:
    return f"what the kernel for {op} supports"


def parse_supported(text: str, op: str) -> SupportedInputs:
    dtypes: list[str] = []
    named, words, limits = {}, [], []
    for word in re.sub(r"\s*([=,%]|\.\.(?=\s*[-\d]))\s*", r"\1", text).split():
        if "=" in word or "%" in word:
            limit = parse_limit(word, _field(op))
            if not (own := _dtypes_of(limit, _field(op))):
                limits.append(limit)
                continue
            named[limit.argument] = own
            if GIVEN in limit.names:
                limits.append(Limit(word, limit.argument, names=(GIVEN,)))
            continue
        for item in filter(None, word.split(",")):
            if (spelled := as_word(item)) in _WORDS:
                words.append(spelled)
            elif hint := suggestion(spelled, _WORDS):
                raise FieldError(_field(op), f"unknown word {item!r}{hint}")
            else:
                dtypes.append(parse_dtype(item, _field(op)))
    layouts = tuple(layout for layout in LAYOUTS if layout in words)
    is_static, is_trusting = "static" in words, "legal" in words
    return SupportedInputs(tuple(dtypes), named, layouts, is_static, is_trusting, tuple(limits))


def _dtypes_of(limit: Limit, field: str) -> tuple[str, ...]:
    """The dtypes that a word lists for an argument or an output; none if it lists other values."""
    names = [name for name in limit.names if name not in (NONE, GIVEN)]
    lists_dtypes = bool(_OUTPUT.fullmatch(limit.argument)) and not limit.layouts
    for name in names:
        with contextlib.suppress(FieldError):
            lists_dtypes |= bool(parse_dtype(name, field))
    if lists_dtypes and (layout := next((n for n in names if as_word(n) in LAYOUTS), None)):
        raise FieldError(field, f"in {limit.word!r:.80}: {layout} is a layout, and not a dtype")
    return tuple(parse_dtype(name, field) for name in names) if lists_dtypes else ()
