"""Calls a reference in float64, and if asked with rounding errors. This runs inside a sandbox."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from opwitness.oracles.numerics.simulated import Arithmetic
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch.nested import mapped, tensors_of
from opwitness.oracles.pytorch.rounding import WithErrors
from opwitness.oracles.pytorch.tensors import TORCH_DTYPES
from opwitness.oracles.pytorch.widening import (
    InFloat64,
    in_mode,
    is_float_tensor,
)
from opwitness.oracles.pytorch.writes import Watched

_MOST_LIKELY_TERMS = 2048

# What a call returned, and each argument that it wrote, with the new values.
_Effects = tuple[Any, list[tuple[torch.Tensor, torch.Tensor]]]


class Simulation:
    """One call of a function on float64 arguments. If it cannot take those, it gets its own."""

    def __init__(self, function: Function, arithmetic: Arithmetic) -> None:
        self._function, self._arithmetic = function, arithmetic
        self._plain = InFloat64()  # type: ignore[no-untyped-call]
        self._is_wide = True

    @property
    def is_smooth(self) -> bool:
        return self._is_wide and self._plain.is_smooth and self._arithmetic.seed is None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            result, written = self._effects((args, kwargs))
        except Exception:
            if self._arithmetic.seed is not None and self._takes_float64((args, kwargs)):
                raise  # The errors have led it astray, as when they move an index out of range.
            self._is_wide = False
            result, written = self._effects((args, kwargs))
        for given, values in written:
            given.copy_(values)
        return result

    def _takes_float64(self, arguments: Any) -> bool:
        try:
            self._call(arguments, self._plain, lambda *_: None)
        except Exception:
            return False
        return True

    def _effects(self, arguments: Any) -> _Effects:
        if (seed := self._arithmetic.seed) is None:
            return self._call(arguments, self._plain, lambda *_: None)
        errors = WithErrors(self._arithmetic, seed)
        if self._is_wide:
            result, written = self._call(arguments, errors, errors.take_input)
            if all(map(errors.has_seen, tensors_of(result))):
                return mapped(result, errors.as_result), written
        # Its operations cannot be seen, so it counts as one, whose sums follow from its shapes.
        terms = _likely_terms(arguments, self._call(arguments, self._plain, lambda *_: None)[0])
        result, written = self._call(
            arguments, self._plain, partial(errors.take_input, terms=terms)
        )
        return mapped(result, partial(errors.as_result, terms=terms)), written

    def _call(
        self, arguments: Any, mode: InFloat64, prepare: Callable[[torch.Tensor, str], None]
    ) -> _Effects:
        """Call the function on copies, each of which is first given to `prepare`."""
        dtypes = iter(self._arithmetic.dtypes)

        def copy(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            prepare(copied := value.clone(), dtype := next(dtypes))
            return copied if self._is_wide else copied.to(TORCH_DTYPES[dtype])

        args, kwargs = copies = mapped(arguments, copy)
        watched = [Watched(each) for each in tensors_of(copies)]
        with in_mode(mode) if self._is_wide else contextlib.nullcontext():
            result = self._function(*args, **kwargs)
        changes = zip(tensors_of(arguments), watched, strict=True)
        written = [(given, each.tensor) for given, each in changes if each.is_written()]
        return mapped(
            result, lambda each: each.double() if is_float_tensor(each) else each
        ), written


def _likely_terms(arguments: Any, result: Any) -> int:
    """The inputs for each result, or else a row's length, as far as that leaves a useful bound."""
    given = tensors_of(arguments)
    largest = max((each.numel() for each in given), default=1)
    fewest = min((each.numel() for each in tensors_of(result) if each.numel()), default=largest)
    longest = max((size for each in given for size in each.shape), default=1)
    return max(largest // max(fewest, 1), min(longest, _MOST_LIKELY_TERMS), 1)
