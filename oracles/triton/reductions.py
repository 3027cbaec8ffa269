"""Reductions and scans, which combine elements in a tree as a GPU does."""

from collections.abc import Callable, Sequence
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

    # Hints, which say nothing of a value that it does not say itself.
    multiple_of = max_contiguous = max_constancy = staticmethod(lambda value, _sizes: value)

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

    dtypes = [each.dtype for each in inputs] * 2
    return lambda left, right: _by_element(visitor, function, [*left, *right], dtypes)[0]


def map_elementwise(visitor: Any, function: Any, *args: Any, pack: Any = 1) -> Any:
    """Which elements share a pack is not defined, so each has one to itself."""
    semantic, size = visitor.semantic, internals.unwrapped(pack)
    inputs = [each for each in semantic.broadcast_tensors(*args) for _ in range(size)]
    values = [each.handle for each in inputs]
    arrays, dtypes = _by_element(visitor, function, in_step(values), [a.dtype for a in inputs])
    shape, source = values[0].shape, source_of(*values)
    results = [
        semantic.wrap_tensor(Value(data, shape, source), dtype, [*shape])
        for data, dtype in zip(arrays[::size], dtypes[::size], strict=True)
    ]
    return results[0] if len(arrays) == 1 else language.tuple(results)


def _plain(name: str, dtype: Any) -> arithmetic.Binary:
    if name in ("sum", "product"):
        return arithmetic.wrapping(np.add) if name == "sum" else np.multiply
    if dtype.is_floating():
        return arithmetic.max_number if name == "max" else arithmetic.min_number
    operation = np.maximum if name == "max" else np.minimum
    return operation if dtype.is_int_signed() else arithmetic.unsigned(operation)


def _by_element(
    visitor: Any, function: Any, arrays: Sequence[Array], dtypes: Sequence[Any]
) -> tuple[list[Array], list[Any]]:
    """The results of a function of scalars and their dtypes. Elements stand in for programs."""
    flat = [each.flatten() for each in arrays]
    scalars = [language.tensor(Value(a), dtype) for a, dtype in zip(flat, dtypes, strict=True)]
    try:
        returned = visitor.call_JitFunction(function, scalars, {})
    except Divergence as divergence:
        groups = [np.flatnonzero(divergence.labels == at) for at in np.unique(divergence.labels)]
        parts = [_by_element(visitor, function, [a[at] for a in flat], dtypes) for at in groups]
        order, types = np.concatenate(groups).argsort(), parts[0][1]
        results = [np.concatenate([a[k] for a, _ in parts])[order] for k in range(len(types))]
    else:
        returned = [returned] if isinstance(returned, language.tensor) else returned
        results = [each.handle.whole(len(flat[0])) for each in returned]
        types = [each.dtype for each in returned]
    return [each.reshape(arrays[0].shape) for each in results], types
