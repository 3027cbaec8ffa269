"""A kernel's limits on one argument, as in "input.rank=2,3" or "self.shape[-1]%32"."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from opwitness.errors import FieldError, suggestion
from opwitness.model import argument_roles
from opwitness.model.case import Alias, Args, tensors_in
from opwitness.model.dtypes import parse_dtype
from opwitness.model.schema import NAMED_VALUES, Parameter, Schema
from opwitness.model.tensor import Spec

NONE, GIVEN = "none", "given"
CONTIGUOUS, CHANNELS_LAST, NEAR, STRIDED = "contiguous", "channels-last", "near", "strided"
LAYOUTS = (CONTIGUOUS, CHANNELS_LAST, NEAR, STRIDED)
_RANK, _NUMEL, _SHAPE, _LENGTH, _LAYOUT = _MEASURES = ("rank", "numel", "shape", "length", "layout")
_SUBJECT = re.compile(r"(?:(\w+)\.)?(\w+)(?:\[(-?\d{1,3})\])?")
_SPELLED: dict[str, object] = {NONE: None, "true": True, "false": False}
_INTEGERS, _REALS = ("int", "SymInt"), ("float", "Scalar")

Span = tuple[float, float]


class Limit(msgspec.Struct, frozen=True):
    """One word of what a kernel supports. A value passes if any one part allows it."""

    word: str  # As it was written.
    argument: str  # Empty for every tensor that has no such limit of its own.
    measure: str = ""  # Empty for the argument's own value.
    axis: int = 0  # For a shape.
    spans: tuple[Span, ...] = ()
    names: tuple[str, ...] = ()  # The values that are not numbers.
    divisor: int = 0

    @property
    def is_of_a_size(self) -> bool:
        return self.measure in (_SHAPE, _NUMEL)

    @property
    def layouts(self) -> tuple[str, ...]:
        return self.names if self.measure == _LAYOUT else ()

    def allows(self, value: object) -> bool:
        if value is None:
            return NONE in self.names
        if GIVEN in self.names:
            return True
        if isinstance(value, tuple):  # An empty list stands for some default.
            return bool(value) and all(map(self.allows, value))
        if isinstance(value, str | bool) and str(value).lower() in map(str.lower, self.names):
            return True
        if not isinstance(value, int | float):
            return False
        if self.divisor:
            return value % self.divisor == 0
        return any(low <= value <= high for low, high in self.spans)


def layouts_of(spec: Spec) -> list[str]:
    """Every word that admits a tensor's layout. Most ranks have no channels-last of their own."""
    is_plain = spec.same_strides(Spec.contiguous(spec.dtype, spec.shape))
    is_last = spec.is_channels_last or (is_plain and len(spec.shape) not in (4, 5))
    holds = (is_plain, is_last, not spec.is_far, True)
    return [word for word, admits in zip(LAYOUTS, holds, strict=True) if admits]


def as_word(text: str) -> str:
    return text.lower().replace("_", "-")


def unmet(limits: Sequence[Limit], op: str, args: Args) -> Iterator[tuple[Limit, Any]]:
    """Each limit that the call breaks, with the value that breaks it."""
    for limit in limits:
        for spellings in _measured(limit, limits, op, args):
            if not any(map(limit.allows, spellings)):
                yield limit, spellings[0]


def _measured(limit: Limit, limits: Sequence[Limit], op: str, args: Args) -> Iterator[list[Any]]:
    """What the limit applies to. Each value comes in all of its spellings."""
    value = args.get(limit.argument)
    if limit.measure == _LENGTH:
        yield from [[len(value)]] if isinstance(value, tuple) else []
    elif limit.measure:
        own = {each.argument for each in limits if each.measure == limit.measure}
        for label, tensor in tensors_in(args):
            name = label.partition("[")[0]
            if name == limit.argument or not (limit.argument or name in own):
                yield layouts_of(tensor.spec) if limit.layouts else [_measure(limit, tensor.spec)]
    elif argument_roles.names_dimensions(limit.argument) and value and type(value) is tuple:
        yield from (_both_spellings(dim, op, args) for dim in value)
    elif argument_roles.names_dimensions(limit.argument) and type(value) is int:
        yield _both_spellings(value, op, args)
    else:
        yield [args.get(value.name) if isinstance(value, Alias) else value]


def _measure(limit: Limit, spec: Spec) -> int | None:
    rank = len(spec.shape)
    if limit.measure == _SHAPE:
        return spec.shape[limit.axis] if -rank <= limit.axis < rank else None
    return rank if limit.measure == _RANK else spec.numel


def _both_spellings(dim: int, op: str, args: Args) -> list[int]:
    rank = max(argument_roles.dimensions_to_name(op, args), 1)
    return [dim, dim % rank, dim % rank - rank] if -rank <= dim < rank else [dim]


def option_values(limit: Limit, parameter: Parameter) -> list[Any]:
    """Values that a generator can give to the argument, or to its items, to meet the limit."""
    values: list[Any] = []
    for name in limit.names:
        if parameter.type in ("str", *NAMED_VALUES) and not (name == NONE and parameter.optional):
            values += [name] if name != GIVEN else []
        elif name in _SPELLED:
            values.append(_SPELLED[name])
    convert = {"float": float, "bool": bool}.get(parameter.type, lambda number: number)
    ends = [convert(end) for span in limit.spans for end in span if math.isfinite(end)]
    return list(dict.fromkeys([*values, *ends, *([limit.divisor] if limit.divisor else [])]))


def parse_limit(word: str, field: str) -> Limit:
    """Read a word with `=` or `%` in it. Only `check_limit` knows whether it fits an op."""
    subject, sign, listed = re.split(r"([=%])", word, maxsplit=1)
    field = f"{field}: in {word!r:.80}"
    if not (found := _SUBJECT.fullmatch(subject)):
        raise FieldError(field, f"expected a name before the {sign}, as in dim or self.shape[-1]")
    argument, measure, axis = found.groups("")
    if not (argument or axis or measure in (_RANK, _NUMEL)):
        argument, measure = measure, ""
    elif measure not in _MEASURES:
        hint = (
            suggestion(measure, _MEASURES) or "; expected rank, shape[N], numel, length or layout"
        )
        raise FieldError(field, f"unknown property {measure!r:.40}{hint}")
    if bool(axis) != (measure == _SHAPE):
        raise FieldError(field, "a shape takes a dimension, as in shape[-1], and nothing else does")
    limit = Limit(word, argument, measure, int(axis or 0))
    if measure == _LAYOUT:
        return msgspec.structs.replace(limit, names=_layouts(listed, field))
    if sign == "%":
        if not re.fullmatch(r"0*[1-9]\d{0,8}(==?0)?", listed):
            raise FieldError(field, "expected a positive integer after the %")
        return msgspec.structs.replace(limit, divisor=int(listed.partition("=")[0]))
    items = [item.strip("'\"") for item in listed.removeprefix("=").split(",") if item]
    spans = [_span(item, field) for item in items]
    names = [_name(item) for item, span in zip(items, spans, strict=True) if not span]
    if not items or (measure and names):
        raise FieldError(field, f"expected {'numbers' if measure else 'values'}, as in 2,3 or 1..4")
    return msgspec.structs.replace(limit, spans=tuple(filter(None, spans)), names=tuple(names))


def _layouts(listed: str, field: str) -> tuple[str, ...]:
    names = tuple(as_word(item.strip("'\"")) for item in listed.removeprefix("=").split(","))
    for name in names:
        if name not in LAYOUTS:
            hint = suggestion(name, LAYOUTS) or f"; expected one of {', '.join(LAYOUTS)}"
            raise FieldError(field, f"unknown layout {name!r:.40}{hint}")
    return names


def _name(item: str) -> str:
    return item.lower() if item.lower() in (*_SPELLED, GIVEN) else item.removeprefix("torch.")


def _span(item: str, field: str) -> Span | None:
    first, dots, last = item.partition("..")
    try:
        low = _number(first) if first or not dots else -math.inf
        high = _number(last) if last else math.inf if dots else low
    except ValueError:
        if dots:
            raise FieldError(field, "expected a number on either side of the two dots") from None
        return None
    if not low <= high:
        raise FieldError(field, f"{item} holds no number")
    return low, high


def _number(text: str) -> float:
    return int(text) if re.fullmatch(r"[-+]?\d{1,18}", text) else float(text)


def check_limit(limit: Limit, schema: Schema, field: str) -> None:
    """Raise an error if no call to the op could be measured by the limit."""
    if not limit.argument:
        return
    field = f"{field}: in {limit.word!r:.80}"
    name, parameters = limit.argument, {each.name: each for each in schema.parameters}
    if (parameter := parameters.get(name)) is None:
        hint = suggestion(name, [*parameters, _RANK, _NUMEL])
        raise FieldError(field, f"the op has no argument {name!r}{hint}")
    if limit.measure == _LENGTH and not parameter.is_list:
        raise FieldError(field, f"{name} is not a list")
    if limit.measure not in ("", _LENGTH) and parameter.type != "Tensor":
        raise FieldError(field, f"{name} is not a tensor")
    if not limit.measure:
        _check_values(limit, parameter, field)


def _check_values(limit: Limit, parameter: Parameter, field: str) -> None:
    name, kind = parameter.name, parameter.type
    if NONE in limit.names and kind != "str" and not parameter.optional:
        raise FieldError(field, f"{name} cannot be left out")
    others = [each for each in limit.names if each not in (NONE, GIVEN)]
    numbers = [end for span in limit.spans for end in span if math.isfinite(end)]
    if kind == "Tensor" and others and as_word(others[0]) in LAYOUTS:
        raise FieldError(field, f"a layout is given as {name}.layout={others[0]}")
    if kind in ("Tensor", "ScalarType") and others:
        parse_dtype(others[0], field)
    if (numbers or limit.divisor) and kind not in (*_INTEGERS, *_REALS, "bool"):
        hint = f"; did you mean {name}.rank or {name}.shape[-1]?" if kind == "Tensor" else ""
        raise FieldError(field, f"{name} is not a number{hint}")
    if kind in _INTEGERS and not all(isinstance(each, int) for each in numbers):
        raise FieldError(field, f"{name} is an integer")
    known = ("true", "false") if kind == "bool" else NAMED_VALUES.get(kind, ())
    if wrong := [each for each in others if kind != "str" and each not in known]:
        expected = f"one of {', '.join(known)}" if known else "a number"
        raise FieldError(field, f"expected {expected} for {name}, got {wrong[0]!r:.40}")
