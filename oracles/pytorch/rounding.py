"""Runs every operation of a function in float64, with simulated rounding errors.

Each value has the coarsest precision among those that it was computed from. An operation's
operands and result are moved at random by a few ulps of that, and by more for a long sum. A result
that has no one right value, such as one that overflows, becomes NaN, which spreads to whatever
depends on it.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from opwitness.model.dtypes import FLOATS, float_limits
from opwitness.oracles.numerics.simulated import Arithmetic, moderate_limit
from opwitness.oracles.pytorch import operations
from opwitness.oracles.pytorch.nested import mapped, tensors_of
from opwitness.oracles.pytorch.operations import Operation
from opwitness.oracles.pytorch.tensors import dtype_name
from opwitness.oracles.pytorch.widening import (
    FLOAT_DTYPES,
    InFloat64,
    floats_of,
    is_float_tensor,
    widened,
)

_WIDE_ULPS = 8  # Library functions err by a few. In a half dtype, only the last rounding counts.
_LARGEST_EXACT, _EXACT_STEP = 256, 1 / 16
_ERRORS_OF_A_COPY = 16  # How far apart two computations of one value may drift.
_FLOAT16 = float_limits("float16")


class _Precision(NamedTuple):
    error: float = 0.0  # Relative.
    is_exact: bool = True  # It has so few digits that no order of its arithmetic would round.
    # For an exact value: the size of the terms that cancelled in it. They count once it is scaled,
    # since a kernel may scale each term instead.
    cancelled: float = 0.0
    is_from_inputs: bool = False


def _has_few_digits(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        short = (value / _EXACT_STEP).round().mul(_EXACT_STEP).bfloat16()
        return bool(short.clamp(-_LARGEST_EXACT, _LARGEST_EXACT).double().equal(value.double()))
    return bool(abs(value) <= _LARGEST_EXACT and value % _EXACT_STEP == 0)


class WithErrors(InFloat64):
    def __init__(self, arithmetic: Arithmetic, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._arithmetic = arithmetic
        # Seeds come in pairs with opposite errors, so that a tie is seen from both sides.
        self._generator = torch.Generator().manual_seed(seed // 2)
        self._sign = -1 if seed % 2 else 1
        # Only every second pair, since a tiny value that is flushed has lost its errors too.
        self._flushes = seed // 2 % 2 == 0
        self._known: WeakKeyDictionary[object, _Precision] = WeakKeyDictionary()
        is_double = {"float64"} == set(arithmetic.dtypes) & set(FLOATS)
        self._widest = "float64" if is_double else "float32"
        self._limits = float_limits(self._widest)
        self._has_float16 = "float16" in arithmetic.dtypes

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
            moved.masked_fill_(tensor < -limit, -math.inf)
            if self._flushes:
                moved.masked_fill_(sizes < 1 / limit, 0)
            tensor.copy_(moved.masked_fill_((tensor > limit) & (sizes != math.inf), math.nan))
        self._known[tensor.untyped_storage()] = _Precision(error, is_exact, is_from_inputs=True)

    def _sum_error(self, terms: int) -> float:
        # A result may be wider than its sums, as a Python number is.
        eps = max(self._arithmetic.accumulator_eps, self._limits.eps)
        return eps * (terms + 2) / 4 if terms else 0.0

    def has_seen(self, result: torch.Tensor) -> bool:
        """Whether the result was computed in torch's operations, and not in numpy's or Python's."""
        known = self._known.get(result.untyped_storage())
        return bool(known and known.is_from_inputs)

    def as_result(self, tensor: Any, *, terms: int = 0) -> Any:
        if not is_float_tensor(tensor):
            return tensor
        precision = self._precision(tensor)
        if terms:
            return self._moved(tensor, precision.error + self._sum_error(terms))
        return self._with_cancelled(tensor, precision)

    def _with_cancelled(self, tensor: torch.Tensor, precision: _Precision) -> torch.Tensor:
        size = precision.error * precision.cancelled
        return self._add_error(tensor, size) if size else tensor

    def compute(self, op: Any, args: Any, kwargs: Any) -> Any:
        if op.is_view and all(each.dtype == torch.float64 for each in floats_of(args)):
            return op(*args, **kwargs)
        operation, given = operations.describe(op), list(map(self._precision, floats_of(args)))
        asked = [dtype_name(kwargs["dtype"])] if kwargs.get("dtype") in FLOAT_DTYPES else []
        errors = [*(each.error for each in given), *map(self._error_of, (self._widest, *asked))]
        precision = _Precision(
            max(errors),
            all(each.is_exact for each in given),
            max((each.cancelled for each in given), default=0.0),
            any(self.has_seen(each) for each in tensors_of(args)),
        )
        args, kwargs = mapped(args, widened), mapped(kwargs, widened)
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
        if operations.leaves_ties_open(operation, kwargs) and is_float_tensor(args[0]):
            largest = self._limits.largest / 2  # Torch ranks a NaN above every number.
            moved = self._moved(
                args[0].nan_to_num(largest, largest / 2, -largest), self._limits.eps
            )
            args = (self._add_error(moved, self._limits.smallest_normal), *args[1:])
        result = op(*args, **kwargs)
        if is_float_tensor(result):
            if writes := operations.scattered(operation, args):
                result.masked_fill_(_written_unlike(result, writes, precision.error), math.nan)
            is_exact = precision.is_exact and _has_few_digits(result)
            return result, precision._replace(is_exact=is_exact)
        if operation.name == "_to_copy" and is_float_tensor(args[0]):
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
        operands = floats_of(args)
        given = dict(enumerate(args)) | kwargs
        destinations = tensors_of([given.get(key) for key in operation.written])
        if operation.is_pointwise and not precision.is_exact:
            terms, plain = 0, None
        else:  # The shapes of its results show how long its sums are.
            plain = op(*_copied(args, destinations), **_copied(kwargs, destinations))
            terms = operations.terms_of(operation, tensors_of(args), tensors_of(plain))
        if plain is not None and not any(map(_is_inexact, tensors_of(plain))):  # As `argmax`.
            return op(*args, **kwargs), precision
        if precision.is_exact and _is_exact(operation, args, plain):
            sizes = [float(each.abs().max()) for each in operands if each.numel()]
            largest = max([*sizes, *_numbers(args), 1])
            cancelled = max(precision.cancelled, largest) if operation.is_sum else 0.0
            cancelled = cancelled or precision.cancelled * largest
            return op(*args, **kwargs), precision._replace(cancelled=cancelled)
        error = precision.error + self._sum_error(terms)

        def with_error(value: Any) -> Any:
            if not _is_inexact(value):
                return value
            moved = self._moved(self._with_cancelled(value, precision), error)
            return value.copy_(moved) if _is_among(value, destinations) else moved

        result = op(*mapped(args, with_error), **kwargs)
        if results := floats_of(result):
            self._round(operation, args, results, error)
        return result, _Precision(precision.error, False, 0.0, precision.is_from_inputs)

    def _round(
        self,
        operation: Operation,
        args: Any,
        results: list[torch.Tensor],
        error: float,
    ) -> None:
        result, *others = results
        moved, sizes = self._moved(result, error), result.abs()
        if error >= _FLOAT16.eps and self._has_float16:  # Small values are then subnormal.
            moved = self._add_error(moved, sizes.nan_to_num().clamp(max=_FLOAT16.smallest / 2))
        cancelled = operations.cancelled_terms(operation, floats_of(args), results)
        for each in others:
            each.copy_(self._moved(each, error))
        # Another order of the arithmetic may pass through values that are far larger or smaller.
        limit = 256 * moderate_limit(self._widest) ** 2
        if self._flushes:
            is_tiny = sizes < 1 / limit
            if sizes[is_tiny].any() and _is_given_tiny(args, 1 / limit):
                is_tiny = sizes < self._limits.smallest_normal
            moved.masked_fill_(is_tiny, 0)
        if cancelled is not None:
            moved = self._add_error(moved, self._error_of(self._widest) * cancelled)
        # A huge constant is a mask, and so is what it is added to.
        if not operation.is_sum and max(_numbers(args), default=0) < moderate_limit("float32"):
            overflows = sizes > limit
            if not operation.is_exponential:
                overflows &= sizes != math.inf
            if operation.is_matrix_product:  # Scores are masked by a term, never by a factor.
                overflows |= result == -math.inf
            moved.masked_fill_(overflows, math.nan)
        result.copy_(moved)


def _written_unlike(
    result: torch.Tensor, writes: Sequence[torch.Tensor], error: float
) -> torch.Tensor:
    """The elements of a scatter's result that may keep any of several values."""
    positions, values = writes
    least, most = (
        result.new_zeros(result.numel()).scatter_reduce(0, positions, values, k, include_self=False)
        for k in ("amin", "amax")
    )
    is_unlike = (most - least > _ERRORS_OF_A_COPY * error * most.abs()) | most.isnan()
    return (is_unlike | (most.isinf() & (most != least))).view(result.shape)


def _is_given_tiny(args: Any, limit: float) -> bool:
    """Tiny inputs and results are flushed, so such an operand is a constant, as an epsilon is."""
    sizes = [
        *(each.abs() for each in floats_of(args)),
        torch.tensor(_numbers(args), dtype=torch.float64),
    ]
    return any(((each > 0) & (each < limit)).any() for each in sizes)


def _is_inexact(value: object) -> bool:
    return is_float_tensor(value) or (isinstance(value, torch.Tensor) and value.is_complex())


def _is_among(value: object, tensors: Sequence[torch.Tensor]) -> bool:
    return any(value is each for each in tensors)


def _copied(arguments: Any, destinations: Sequence[torch.Tensor]) -> Any:
    return mapped(arguments, lambda each: each.clone() if _is_among(each, destinations) else each)


def _numbers(args: Sequence[object]) -> list[float]:
    return [abs(each) for each in args if isinstance(each, float | int)]


def _is_exact(operation: Operation, args: Any, result: Any) -> bool:
    """Whether exact operands give an exact result, even by way of a divisor's reciprocal."""
    if operation.name == "div":
        mantissas = torch.frexp(torch.as_tensor(args[1], dtype=torch.float64)).mantissa
        is_plain = bool((mantissas.abs() == 0.5).all())
    else:
        is_plain = operation.is_sum or operation.name in ("mul", "arange")
    return (
        is_plain
        and is_float_tensor(result)
        and all(map(_has_few_digits, [*_numbers(args), result]))
    )
