"""The calls that a kernel declares that it supports, as in "float32 index=int64 contiguous"."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from opwitness.errors import FieldError, suggestion
from opwitness.model.case import Case, tensors_in
from opwitness.model.dtypes import DTYPES, parse_dtype
from opwitness.model.schema import Schema
from opwitness.model.tensor import Spec

_LAYOUTS = ("contiguous", "channels-last")
_WORDS = (*_LAYOUTS, "static", "legal")
_OUTPUT = re.compile(r"output(\d*)")


class SupportedInputs(msgspec.Struct, frozen=True):
    """What is left empty is unrestricted."""

    dtypes: tuple[str, ...] = ()  # Of the arguments that are not in `named`.
    named: dict[str, tuple[str, ...]] = {}
    layouts: tuple[str, ...] = ()
    is_static: bool = False  # An instance serves one call, with outputs of just the right size.
    is_trusting: bool = False  # Its caller checks that a call is legal.

    @property
    def all_dtypes(self) -> frozenset[str]:
        """The dtypes that are worth drawing; none if some argument may have any."""
        return frozenset(self.dtypes).union(*self.named.values()) if self.dtypes else frozenset()

    def admits(self, case: Case) -> bool:
        if self.is_static and case.is_dynamic:
            return False
        specs = [tensor.spec for args in case.calls for _, tensor in tensors_in(args)]
        return all(map(self.admits_layout, specs)) and all(
            dtype in (self.named.get(name) or self.dtypes or DTYPES)
            for name, dtype in _dtypes_in(case)
        )

    def admits_layout(self, spec: Spec) -> bool:
        if not self.layouts:
            return True
        is_plain = spec.same_strides(Spec.contiguous(spec.dtype, spec.shape))
        return ("contiguous" in self.layouts and is_plain) or (
            "channels-last" in self.layouts
            and (spec.is_channels_last or (is_plain and len(spec.shape) not in (4, 5)))
        )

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


def _dtypes_in(case: Case) -> Iterator[tuple[str, str]]:
    args = case.first_call
    yield from ((label.partition("[")[0], tensor.dtype) for label, tensor in tensors_in(args))
    yield from ((name, v) for name, v in args.items() if type(v) is str and v in DTYPES)


def _field(op: str) -> str:
    return f"what the kernel for {op} supports"


def parse_supported(text: str, op: str) -> SupportedInputs:
    dtypes: list[str] = []
    named, words = {}, []
    for word in re.sub(r"\s*([=,])\s*", r"\1", text).split():
        name, _, listed = word.rpartition("=")
        items = [item for item in listed.split(",") if item]
        if name:
            named[name] = tuple(parse_dtype(item, _field(op)) for item in items)
            continue
        for item in items:
            if (spelled := item.lower().replace("_", "-")) in _WORDS:
                words.append(spelled)
            elif hint := suggestion(spelled, _WORDS):
                raise FieldError(_field(op), f"unknown word {item!r}{hint}")
            else:
                dtypes.append(parse_dtype(item, _field(op)))
    layouts = tuple(layout for layout in _LAYOUTS if layout in words)
    return SupportedInputs(tuple(dtypes), named, layouts, "static" in words, "legal" in words)
