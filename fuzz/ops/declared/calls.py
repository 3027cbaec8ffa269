"""Draws calls with a user's `calls` function, and keeps a witness to those that it could draw."""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from opwitness.errors import OpwitnessError
from opwitness.fuzz.generation.draw import Draw, RandomDraw
from opwitness.fuzz.generation.strategies.layouts import restride
from opwitness.fuzz.generation.strategies.tensors import Payloads, split_payloads, tensors
from opwitness.fuzz.ops.declared.drawer import (
    ANY_VALUES,
    Drawer,
    Drawn,
    Limits,
    TooLargeError,
    dtype_of,
    shown_payload,
)
from opwitness.fuzz.ops.declared.errors import cause_of
from opwitness.fuzz.ops.inferred.live_calls import UnholdableError, held_tensor
from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.schema import Schema
from opwitness.model.search_space import SearchSpace
from opwitness.model.tensor import Tensor

Calls = Callable[[Drawer], Mapping[str, object] | Sequence[object]]

_SMALL_SAMPLES, _OTHER_SAMPLES, _MOST_OFFERED = 300, 100, 80
_MOST_RECENT = 1000
_METADATA = frozenset(["__get__", "__len__", "dim", "numel", "size", "is_floating_point"])


class _Watching(TorchFunctionMode):
    """Notes whether anything is computed from a tensor's values."""

    has_computed = False

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        is_metadata = getattr(func, "__name__", "") in _METADATA
        self.has_computed |= not is_metadata or isinstance(result, torch.Tensor)
        return result


def run_calls(calls: Calls, draw: Draw) -> tuple[Any, list[Drawn], bool]:
    """What `calls` returns, the tensors that it drew, and whether it computed with them.

    If a long size makes too large a tensor, the call is drawn again without one.
    """
    state = torch.get_rng_state()
    try:
        for allows_long in (True, False):
            torch.default_generator.manual_seed(draw.seed)  # So that `torch.randn` repeats too.
            drawn, watching = list[Drawn](), _Watching()
            try:
                with watching:
                    given = calls(Drawer(draw, drawn, allows_long=allows_long))
                break
            except TooLargeError:
                draw.start_call()
    except OpwitnessError:
        raise
    except Exception as error:
        raise OpwitnessError(f"`calls` raised {cause_of(error)}") from None
    finally:
        torch.set_rng_state(state)
    if not isinstance(given, Mapping | tuple | list):
        raise OpwitnessError(f"`calls` must return the arguments by name, not {given!r:.40}")
    return given, drawn, watching.has_computed


class _Call(NamedTuple):
    args: Args
    limits: Mapping[str, Limits | None]  # By label.

    def covers(self, args: Args) -> bool:
        """Whether a call of the same shapes has values that could have been drawn for this one."""
        own = dict(tensors_in(self.args))
        return all(_fits(tensor, own[k], self.limits[k]) for k, tensor in tensors_in(args))


def _fits(tensor: Tensor, own: Tensor, limits: Limits | None) -> bool:
    if limits is None:
        return tensor.data == own.astype(tensor.dtype).data
    values = tensor.numbers()
    return limits == ANY_VALUES or bool(((limits[0] <= values) & (values <= limits[1])).all())


class CallsGenerator:
    def __init__(self, calls: Calls, schema: Schema) -> None:
        self._calls, self._schema = calls, schema
        self._recent: list[_Call] = []  # Those drawn during this shrink, by Hypothesis.

    def __call__(self, draw: Draw) -> Args:
        args, limits = self._draw(draw)
        if len(self._recent) < _MOST_RECENT:
            self._recent += (_Call(each, limits) for each in split_payloads(args, 1))
        return args

    def _draw(self, draw: Draw) -> tuple[Args, dict[str, Limits | None]]:
        given, drawn, has_computed = run_calls(self._calls, draw)
        by_identity = {id(each.tensor): each for each in drawn}
        limits: dict[str, Limits | None] = {}

        def plain(label: str, value: object) -> object:
            if type(value) in (list, tuple, torch.Size):
                items = enumerate(value)  # type: ignore[var-annotated, arg-type]
                return tuple(plain(f"{label}[{at}]", item) for at, item in items)
            if not isinstance(value, torch.Tensor | np.ndarray):
                return dtype_of(value) if isinstance(value, torch.dtype) else value
            own = by_identity.get(id(value))
            limits[label] = own.limits if own and not has_computed else None
            if own and not has_computed:
                return own.payloads
            return _as_computed(draw, label, value, own, self._schema)

        args = {name: plain(name, value) for name, value in self._by_name(given).items()}
        return self._schema.with_defaults(args), limits

    def _by_name(self, given: Any) -> Mapping[str, object]:
        names = self._schema.names
        named = given if isinstance(given, Mapping) else dict(zip(names, given, strict=False))
        missing = [p.name for p in self._schema.parameters if p.required and p.name not in named]
        if missing or len(given) > len(names) or not set(named) <= set(names):
            raise OpwitnessError(f"`calls` must give the arguments of {self._schema.op}: {names}")
        return named

    @cached_property
    def _samples(self) -> list[_Call]:
        """Calls from a fixed seed, most of them small, with the fewest elements first."""
        source, samples = random.Random(0), []
        for at in range(_SMALL_SAMPLES + _OTHER_SAMPLES):
            draw = RandomDraw(source, 1)
            draw.space = SearchSpace(size_odds=(0.2, 0, 0) if at < _SMALL_SAMPLES else (1, 1, 0))
            args, limits = self._draw(draw)
            samples.append(_Call(split_payloads(args, 1)[0], limits))
        return sorted(samples, key=lambda each: _elements(each.args))

    @cached_property
    def _by_outline(self) -> dict[str, list[_Call]]:
        found: dict[str, list[_Call]] = {}
        for each in self._samples:
            found.setdefault(self._outline(each.args), []).append(each)
        return found

    def _outline(self, args: Args) -> str:
        """The shapes and the options, but for dtypes."""
        dtypes = {p.name: None for p in self._schema.parameters if p.type == "ScalarType"}
        return repr(map_tensors(args | dtypes, lambda _, tensor: tensor.shape))

    def _dtypes(self, args: Args) -> dict[str, object]:
        named = {p.name: args[p.name] for p in self._schema.parameters if p.type == "ScalarType"}
        return named | {label: tensor.dtype for label, tensor in tensors_in(args)}

    def edit_filter(self, original: Args) -> Callable[[Args], bool]:
        """Admits the shapes and options of the original or of a drawn call, in its limits."""
        self._recent.clear()
        own = _Call(original, {k: self._usual_limits(k) for k, _ in tensors_in(original)})
        dtypes = [self._dtypes(each.args) for each in (own, *self._samples)]

        def admits(args: Args) -> bool:
            outline = self._outline(args)
            others = [each for each in (own, *self._recent) if self._outline(each.args) == outline]
            if self._dtypes(args) not in [*dtypes, *(self._dtypes(each.args) for each in others)]:
                return False
            return any(each.covers(args) for each in (*others, *self._by_outline.get(outline, ())))

        return admits

    def _usual_limits(self, label: str) -> Limits | None:
        """A tensor's limits, if they are the same in every call."""
        seen = {each.limits[label] for each in self._samples if label in each.limits}
        return seen.pop() if len(seen) == 1 else None

    def simpler_calls(self, args: Args) -> Iterator[Args]:
        """Smaller drawn calls, each with this one's values and layouts, and then with its own."""
        is_full, count = all(t.numel for _, t in tensors_in(args)), _elements(args)
        smaller = (
            each
            for calls in self._by_outline.values()
            for each in calls[:2]
            if _elements(each.args) < count
            and is_full == all(t.numel for _, t in tensors_in(each.args))
        )
        for each in itertools.islice(smaller, _MOST_OFFERED):
            yield _with_values_of(args, each)
            yield each.args


def _elements(args: Args) -> int:
    return sum(tensor.numel for _, tensor in tensors_in(args))


def _with_values_of(source: Args, call: _Call) -> Args:
    given = dict(tensors_in(source))

    def cut(label: str, tensor: Tensor) -> Tensor:
        own = given.get(label)
        if not own or own.ndim != tensor.ndim or not own.numel:
            return tensor
        corner = own.array[
            np.ix_(*(np.arange(n) % m for n, m in zip(tensor.shape, own.shape, strict=True)))
        ]
        kept = Tensor.laid_out(restride(own.spec, tensor.shape), np.asarray(corner))
        return kept if _fits(kept, tensor, call.limits[label]) else tensor

    return map_tensors(call.args, cut)


def _as_computed(draw: Draw, label: str, value: Any, own: Drawn | None, schema: Schema) -> Payloads:
    """One payload with the values that `calls` left in it, and its own layout if it chose one."""
    try:
        tensor = held_tensor(label, torch.as_tensor(value))
    except UnholdableError as error:
        raise OpwitnessError(f"`calls` of {schema.op}: {error}") from None
    values = tensor.flat[None]
    if own and own.payloads.values[shown_payload(draw)].tobytes() == tensor.data:
        return (
            Payloads(own.payloads.spec, values)
            if own.payloads.spec.shape == tensor.shape
            else Payloads(tensor.spec, values)
        )
    if not tensor.spec.is_plain:
        return Payloads(tensor.spec, values)
    return tensors(draw, tensor.dtype, tensor.shape, values, writable=True)
