"""Runs a function with every operation in float64, and if asked with simulated rounding errors.

Each value has the coarsest precision among those that it was computed from. An operation's
operands and result are moved at random by a few ulps of that, and by more for a long sum. A result
that has no one right value, such as one that overflows, becomes NaN, which spreads to whatever
depends on it. This runs inside a sandbox.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from opwitness.model.dtypes import FLOATS, float_limits
from opwitness.oracles.numerics.simulated import Arithmetic, moderate_limit
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch import operations
from opwitness.oracles.pytorch.modes import PlainDispatchMode
from opwitness.oracles.pytorch.operations import Operation
from opwitness.oracles.pytorch.tensors import TORCH_DTYPES, dtype_name

_FLOATS = frozenset(TORCH_DTYPES[name] for name in FLOATS)
_WIDE_ULPS = 8  # Library functions err by a few. In a half dtype, only the last rounding counts.
_LARGEST_EXACT, _EXACT_STEP = 256, 1 / 16


class _Precision(NamedTuple):
    error: float = 0.0  # Relative.
    is_exact: bool = True  # It has so few digits that no order of its arithmetic would round.
    # For an exact value: the size of the terms that cancelled in it. They count once it is scaled,
    # since a kernel may scale each term instead.
    cancelled: float = 0.0
    is_from_inputs: bool = False


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """The value with `change` applied to it, or to each item of its lists, tuples and dicts."""
    if type(value) is dict:
        return {key: mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def tensors_of(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if type(value) is dict else value
    is_nested = isinstance(value, list | tuple | dict)
    return [each for item in items for each in tensors_of(item)] if is_nested else []


def _is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in _FLOATS


def _floats_of(value: Any) -> list[torch.Tensor]:
    return [each for each in tensors_of(value) if each.dtype in _FLOATS]


def _widened(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float64 if value in _FLOATS else value
    return value.double() if _is_float(value) else value


def _has_few_digits(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        short = (value / _EXACT_STEP).round().mul(_EXACT_STEP).bfloat16()
        return bool(short.clamp(-_LARGEST_EXACT, _LARGEST_EXACT).double().equal(value.double()))
    return bool(abs(value) <= _LARGEST_EXACT and value % _EXACT_STEP == 0)


class _InFloat64(PlainDispatchMode):
    is_smooth = True

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.view.dtype and (_is_float(args[0]) or args[1] in _FLOATS):
            raise TypeError("the bits of a float depend on its width")
        return self.compute(op, args, kwargs or {})

    def compute(self, op: Any, args: Any, kwargs: Any) -> Any:
        result = op(*mapped(args, _widened), **mapped(kwargs, _widened))
        self.is_smooth = self.is_smooth and not operations.may_jump(op, args, kwargs, result)
        return result


class _WithErrors(_InFloat64):
    def __init__(self, arithmetic: Arithmetic, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._arithmetic = arithmetic
        # Seeds come in pairs with opposite errors, so that a tie is seen from both sides.
        self._generator = torch.Generator().manual_seed(seed // 2)
        self._sign = -1 if seed % 2 else 1
        self._known: WeakKeyDictionary[object, _Precision] = WeakKeyDictionary()
        is_double = {"float64"} == set(arithmetic.dtypes) & set(FLOATS)
        self._widest = arithmetic.widest if is_double else "float32"
        self._limits = float_limits(self._widest)

    def _error_of(self, dtype: str) -> float:
        return max(float_limits(dtype).eps, _WIDE_ULPS * self._limits.eps)

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        noise = torch.empty(like.shape, dtype=torch.float64)
        return noise.uniform_(-1, 1, generator=self._generator)

    def _moved(self, tensor: torch.Tensor, error: float) -> torch.Tensor:
        return tensor * self._noise(tensor).mul_(self._sign * min(error, 0.5)).add_(1)

    def _add_error(self, tensor: torch.Tensor, size: torch.Tensor | float) -> torch.Tensor:
        return tensor + self._noise(tensor) * (self._sign * size)

    def _precision(self, tensor: torch.Tensor) -> _Precision:
        """That of a constant, such as a module's weight, is its dtype's."""
        if known := self._known.get(tensor.untyped_storage()):
            return known
        return _Precision(self._error_of(dtype_name(tensor.dtype)), is_exact=False)

    def take_input(self, tensor: torch.Tensor, dtype: str, *, terms: int = 0) -> None:
        """Give an input its errors. With `terms`, they stand for those of the whole function."""
        if dtype not in FLOATS:
            self._known[tensor.untyped_storage()] = _Precision(is_from_inputs=True)
            return
        error, limit = self._error_of(dtype), moderate_limit(self._widest)
        is_exact = not terms and _has_few_digits(tensor)
        if not is_exact:
            moved, sizes = self._moved(tensor, error + self._sum_error(terms)), tensor.abs()
            # The order of the arithmetic decides what an extreme value gives, unless it only masks.
            moved.masked_fill_(sizes < 1 / limit, 0).masked_fill_(tensor < -limit, -math.inf)
            tensor.copy_(moved.masked_fill_((tensor > limit) & (sizes != math.inf), math.nan))
        self._known[tensor.untyped_storage()] = _Precision(error, is_exact, is_from_inputs=True)

    def _sum_error(self, terms: int) -> float:
        return self._arithmetic.accumulator_eps * terms / 4 if terms > 1 else 0.0

    def has_seen(self, result: torch.Tensor) -> bool:
        """Whether the result was computed in torch's operations, and not in numpy's or Python's."""
        known = self._known.get(result.untyped_storage())
        return bool(known and known.is_from_inputs)

    def as_result(self, tensor: Any, *, terms: int = 0) -> Any:
        if not _is_float(tensor):
            return tensor
        precision = self._precision(tensor)
        if terms:
            return self._moved(tensor, precision.error + self._sum_error(terms))
        return self._with_cancelled(tensor, precision)

    def _with_cancelled(self, tensor: torch.Tensor, precision: _Precision) -> torch.Tensor:
        size = precision.error * precision.cancelled
        return self._add_error(tensor, size) if size else tensor

    def compute(self, op: Any, args: Any, kwargs: Any) -> Any:
        if op.is_view and all(each.dtype == torch.float64 for each in _floats_of(args)):
            return op(*args, **kwargs)
        operation, given = operations.describe(op), list(map(self._precision, _floats_of(args)))
        asked = [dtype_name(kwargs["dtype"])] if kwargs.get("dtype") in _FLOATS else []
        errors = [*(each.error for each in given), *map(self._error_of, (self._widest, *asked))]
        precision = _Precision(
            max(errors),
            all(each.is_exact for each in given),
            max((each.cancelled for each in given), default=0.0),
            any(self.has_seen(each) for each in tensors_of(args)),
        )
        args, kwargs = mapped(args, _widened), mapped(kwargs, _widened)
        if operation.rounds or operations.sums_into_input(operation, args, kwargs):
            result, precision = self._rounded(op, operation, args, kwargs, precision)
        else:
            result, precision = self._selected(op, operation, args, kwargs, precision)
        for each in tensors_of(result):
            self._known[each.untyped_storage()] = precision
        return result

    def _selected(
        self, op: Any, operation: Operation, args: Any, kwargs: Any, precision: _Precision
    ) -> tuple[Any, _Precision]:
        """The result of an operation that does not round."""
        if operations.leaves_ties_open(operation, kwargs) and _is_float(args[0]):
            moved = self._moved(args[0], self._limits.eps)
            args = (self._add_error(moved, self._limits.smallest_normal), *args[1:])
        result = op(*args, **kwargs)
        if _is_float(result):
            if (repeated := operations.written_twice(operation, args)) is not None:
                result.masked_fill_(repeated, math.nan)
            is_exact = precision.is_exact and _has_few_digits(result)
            return result, precision._replace(is_exact=is_exact)
        if operation.name == "_to_copy" and _is_float(args[0]):
            self._randomize_undefined_casts(args[0], result)
        return result, precision

    def _randomize_undefined_casts(self, source: torch.Tensor, result: torch.Tensor) -> None:
        if not (result.is_floating_point() or result.is_complex() or result.dtype == torch.bool):
            limits = torch.iinfo(result.dtype)
            is_held = (source > limits.min - 1.0) & (source < limits.max + 1.0)
            result.copy_(result.where(is_held, (self._noise(result).abs() * 127).to(result.dtype)))

    def _rounded(
        self, op: Any, operation: Operation, args: Any, kwargs: Any, precision: _Precision
    ) -> tuple[Any, _Precision]:
        operands = _floats_of(args)
        destination: Any = kwargs.get("out", args[0]) if operation.writes else object()
        if operation.is_pointwise and not precision.is_exact:
            terms, plain = 1, None
        else:  # The shapes of its results show how long its sums are.
            plain = op(*_copied(args, destination), **_copied(kwargs, destination))
            terms = operations.terms_of(operation, operands, tensors_of(plain))
        if plain is not None and not _floats_of(plain):  # As for `argmax`.
            return op(*args, **kwargs), precision
        if precision.is_exact and _is_exact(operation, args, plain):
            sizes = [float(each.abs().max()) for each in operands if each.numel()]
            largest = max([*sizes, *_numbers(args), 1])
            cancelled = max(precision.cancelled, largest) if operation.is_sum else 0.0
            cancelled = cancelled or precision.cancelled * largest
            return op(*args, **kwargs), precision._replace(cancelled=cancelled)
        error = precision.error + self._sum_error(terms)

        def with_error(value: Any) -> Any:
            if not _is_float(value):
                return value
            moved = self._moved(self._with_cancelled(value, precision), error)
            return value.copy_(moved) if value is destination else moved

        result = op(*mapped(args, with_error), **kwargs)
        if results := _floats_of(result):
            self._round(operation, args, results, precision.error, error)
        return result, _Precision(precision.error, False, 0.0, precision.is_from_inputs)

    def _round(
        self,
        operation: Operation,
        args: Any,
        results: list[torch.Tensor],
        unit: float,
        error: float,
    ) -> None:
        result, *others = results
        moved, sizes = self._moved(result, error), result.abs()
        cancelled = operations.cancelled_terms(operation, _floats_of(args), results)
        for each in others:
            each.copy_(self._moved(each, error))
        moved.masked_fill_(sizes < self._limits.smallest_normal, 0)
        if cancelled is not None:
            moved = self._add_error(moved, unit * cancelled)
        # A huge constant is a mask, and so is what it is added to.
        if not operation.is_sum and max(_numbers(args), default=0) < moderate_limit("float32"):
            overflows = sizes > self._limits.largest / 256
            if not operation.is_exponential:
                overflows &= sizes != math.inf
            moved.masked_fill_(overflows, math.nan)
        result.copy_(moved)


def _copied(arguments: Any, destination: Any) -> Any:
    return mapped(arguments, lambda each: each.clone() if each is destination else each)


def _numbers(args: Sequence[object]) -> list[float]:
    return [abs(each) for each in args if isinstance(each, float | int)]


def _is_exact(operation: Operation, args: Any, result: Any) -> bool:
    """Whether exact operands give an exact result, even by way of a divisor's reciprocal."""
    if operation.name == "div":
        mantissas = torch.frexp(torch.as_tensor(args[1], dtype=torch.float64)).mantissa
        is_plain = bool((mantissas.abs() == 0.5).all())
    else:
        is_plain = operation.is_sum or operation.name in ("mul", "arange")
    return is_plain and _is_float(result) and all(map(_has_few_digits, [*_numbers(args), result]))


@contextlib.contextmanager
def _in_mode(mode: _InFloat64) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with mode:
            yield
    finally:
        torch.set_default_dtype(before)


# What a call returned, and each argument that it wrote, with the new values.
_Effects = tuple[Any, list[tuple[torch.Tensor, torch.Tensor]]]


class Simulation:
    """One call of a function on float64 arguments. If it cannot take those, it gets its own."""

    def __init__(self, function: Function, arithmetic: Arithmetic) -> None:
        self._function, self._arithmetic = function, arithmetic
        self._plain = _InFloat64()  # type: ignore[no-untyped-call]
        self._is_wide = True

    @property
    def is_smooth(self) -> bool:
        return self._is_wide and self._plain.is_smooth and self._arithmetic.seed is None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            result, written = self._effects((args, kwargs))
        except Exception:
            self._is_wide = False
            result, written = self._effects((args, kwargs))
        for given, values in written:
            given.copy_(values)
        return result

    def _effects(self, arguments: Any) -> _Effects:
        if (seed := self._arithmetic.seed) is None:
            return self._call(arguments, self._plain, lambda *_: None)
        errors = _WithErrors(self._arithmetic, seed)
        if self._is_wide:
            result, written = self._call(arguments, errors, errors.take_input)
            if all(map(errors.has_seen, tensors_of(result))):
                return mapped(result, errors.as_result), written
        # Its operations cannot be seen, so it counts as one, with a sum over its largest input.
        terms = max((each.numel() for each in tensors_of(arguments)), default=0) + 1
        result, written = self._call(arguments, self._plain, partial(errors.take_input, terms=terms))
        return mapped(result, partial(errors.as_result, terms=terms)), written

    def _call(
        self, arguments: Any, mode: _InFloat64, prepare: Callable[[torch.Tensor, str], None]
    ) -> _Effects:
        """Call the function on copies, each of which is first given to `prepare`."""
        dtypes = iter(self._arithmetic.dtypes)

        def copy(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            prepare(copied := value.clone(), dtype := next(dtypes))
            return copied if self._is_wide else copied.to(TORCH_DTYPES[dtype])

        args, kwargs = copies = mapped(arguments, copy)
        versions = [each._version for each in tensors_of(copies)]
        with _in_mode(mode) if self._is_wide else contextlib.nullcontext():
            result = self._function(*args, **kwargs)
        changes = zip(tensors_of(arguments), versions, tensors_of(copies), strict=True)
        written = [(given, new) for given, version, new in changes if new._version != version]
        return mapped(result, lambda each: each.double() if _is_float(each) else each), written
