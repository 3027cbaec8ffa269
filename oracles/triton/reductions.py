"""Reductions and scans, which combine elements in a tree as a GPU does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opwitness.model.dtypes import Array
from opwitness.oracles.triton import arithmetic, internals
from opwitness.oracles.triton.errors import Divergence
from opwitness.oracles.triton.internals import TritonSemantic, language
from opwitness.oracles.triton.values import Value, in_step, source_of

Combine = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]


class Semantic(TritonSemantic):  # type: ignore[misc]
    """Triton's own rules for types and broadcasting. It differs where they build a region."""

    def reduction(self, inputs: Sequence[Any], axis: int | None, region: Any) -> tuple[Any, ...]:
        values = [each.handle for each in inputs]
        assert all(each.shape == values[0].shape for each in values), "the shapes differ"
        combine, arrays = _combination(region, inputs), in_step(values)
        if axis is None:
            arrays = [each.reshape(len(each), -1) for each in arrays]
        elif axis != len(values[0].shape) - 1:
            arrays = [np.moveaxis(each, axis + 1, -1) for each in arrays]
        while arrays[0].shape[-1] > 1:
            arrays = [*combine([a[..., ::2] for a in arrays], [a[..., 1::2] for a in arrays])]
        return self._results(inputs, [each[..., 0] for each in arrays])

    def associative_scan(
        self, inputs: Sequence[Any], axis: int, region: Any, reverse: bool
    ) -> tuple[Any, ...]:
        combine, order = _combination(region, inputs), slice(None, None, -1 if reverse else 1)
        whole = in_step([each.handle for each in inputs])
        arrays = [np.moveaxis(each, axis + 1, -1)[..., order].copy() for each in whole]
        step = 1
        while step < arrays[0].shape[-1]:
            ends = combine([a[..., :-step] for a in arrays], [a[..., step:] for a in arrays])
            for array, end in zip(arrays, ends, strict=True):
                array[..., step:] = end
            step *= 2
        return self._results(inputs, [np.moveaxis(a[..., order], -1, axis + 1) for a in arrays])

    def _results(self, inputs: Sequence[Any], arrays: Sequence[Array]) -> tuple[Any, ...]:
        source = source_of(*[each.handle for each in inputs])
        return tuple(
            self.wrap_tensor(Value(data, data.shape[1:], source), each.dtype, [*data.shape[1:]])
            for each, data in zip(inputs, arrays, strict=True)
        )


def _combination(region: Any, inputs: Sequence[Any]) -> Combine:
    function, visitor = internals.combination_of(region)
    if name := internals.plain_combination(function):
        operation = _plain(name, inputs[0].dtype)
        return lambda left, right: [operation(left[0], right[0])]

    def call(arrays: Sequence[Array]) -> list[Array]:
        pairs = zip(arrays, [*inputs, *inputs], strict=True)
        scalars = [language.tensor(Value(data), each.dtype) for data, each in pairs]
        results = visitor.call_JitFunction(function, scalars, {})
        results = [results] if isinstance(results, language.tensor) else results
        return [each.handle.whole(len(arrays[0])) for each in results]

    return partial(_by_element, call)


def _plain(name: str, dtype: Any) -> arithmetic.Binary:
    if name in ("sum", "product"):
        return arithmetic.wrapping(np.add) if name == "sum" else np.multiply
    if dtype.is_floating():
        return arithmetic.max_number if name == "max" else arithmetic.min_number
    operation = np.maximum if name == "max" else np.minimum
    return operation if dtype.is_int_signed() else arithmetic.unsigned(operation)


def _by_element(
    call: Callable[[Sequence[Array]], list[Array]], left: Sequence[Array], right: Sequence[Array]
) -> list[Array]:
    """Apply a function of scalars, with the elements in the place of programs."""
    flat = [each.flatten() for each in (*left, *right)]
    try:
        results = call(flat)
    except Divergence as divergence:
        results = [np.empty_like(each) for each in flat[: len(left)]]
        for label in np.unique(divergence.labels):
            parts = [each[divergence.labels == label] for each in flat]
            combined = _by_element(call, parts[: len(left)], parts[len(left) :])
            for result, part in zip(results, combined, strict=True):
                result[divergence.labels == label] = part
    return [each.reshape(left[0].shape) for each in results]
