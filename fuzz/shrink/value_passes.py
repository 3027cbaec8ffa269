"""Passes that make numbers easier to read."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.payloads import FLOAT_RECIPES, Recipe
from opwitness.fuzz.shrink.feature_passes import edit_tensors, set_option
from opwitness.fuzz.shrink.size_passes import per_call, windows
from opwitness.model.case import Args, Case, map_tensors, tensors_in
from opwitness.model.dtypes import Array, is_float
from opwitness.model.tensor import Tensor

_SHORT_ENOUGH_FOR_EACH_ELEMENT = 40
_PAYLOADS_PER_RECIPE = 2
_EXACT = 1 << 13


def _with_values(args: Args, label: str, values: Array) -> Args:
    return map_tensors(args, lambda at, t: t.with_parts(values) if at == label else t)


@per_call
def simpler_payloads(op: Op, args: Args) -> Iterator[Args]:
    for label, whole in tensors_in(args):
        tensor = whole.parts
        values = tensor.numbers()
        if not values.size:
            continue
        simpler = [np.zeros_like(values), np.ones_like(values), np.arange(values.size)]
        simpler.append(np.full_like(values, values[0]))
        if is_float(tensor.dtype):
            simpler += [np.where(np.isfinite(values), values, 1), np.rint(values), np.abs(values)]
            largest = np.abs(values[np.isfinite(values)]).max(initial=0)
            simpler.append(np.ldexp(values, 1 - math.frexp(largest)[1]))
        if values.size > _SHORT_ENOUGH_FOR_EACH_ELEMENT:
            for window in windows(values.size):
                for filler in (0, values[window.start]):
                    simpler.append(values.copy())
                    simpler[-1][window.start : window.stop] = filler
        yield from (_with_values(args, label, each) for each in simpler)


@per_call
def simpler_elements(op: Op, args: Args) -> Iterator[Args]:
    # Moving an index or offset to the end of a dimension can remove a corner case.
    ends = sorted({size - back for _, t in tensors_in(args) for size in t.shape for back in (0, 1)})
    for label, whole in tensors_in(args):
        tensor = whole.parts
        values = tensor.numbers()
        if values.size <= _SHORT_ENOUGH_FOR_EACH_ELEMENT:
            for position, value in enumerate(values.tolist()):
                for simpler in simpler_numbers(value) + ([] if is_float(tensor.dtype) else ends):
                    edited = values.copy()
                    edited[position] = simpler
                    yield _with_values(args, label, edited)


def simpler_options(op: Op, case: Case) -> Iterator[Case]:
    for name, value in case.first_call.items():
        if type(value) in (int, float) and name not in op.enums:
            yield from (set_option(case, name, simpler) for simpler in simpler_numbers(value))


def simpler_numbers(value: float) -> list[float]:
    if isinstance(value, int):
        size, sign = abs(value), 1 if value > 0 else -1
        # Steps of 1 would use up a shrink on one large number, so that keeps only its top bits.
        steps = [size - size // 2, *(size >> bits for bits in (2, 4, 6, 8)), int(size <= _EXACT)]
        unit = 1 << max(size.bit_length() - 4, 0)
        smaller = [size - step for step in (*steps, size % unit) if step]
        return list(dict.fromkeys([0, 1, 2, -1, *(sign * each for each in smaller if each > 0)]))
    simpler = [0.0, 1.0, 2.0, -1.0, 0.5, abs(value)]
    if math.isfinite(value) and value:
        mantissa, exponent = math.frexp(value)
        rounded = [(int(mantissa * 2**bits), exponent - bits) for bits in (1, 2, 4, 8, 12, 24)]
        simpler += [math.ldexp(*pair) for pair in [(mantissa, exponent // 2), *rounded]]
        simpler.append(float(round(value)))
    return simpler


def with_other_payloads(case: Case) -> list[Case]:
    labels = [label for label, tensor in case.tensors.items() if is_float(tensor.dtype)]
    rng = np.random.default_rng(0)
    return [
        edit_tensors(case, labels, partial(_refill, recipe, rng))
        for recipe in FLOAT_RECIPES * _PAYLOADS_PER_RECIPE
    ]


def _refill(recipe: Recipe, rng: np.random.Generator, tensor: Tensor) -> Tensor:
    if not tensor.numel:
        return tensor
    return Tensor.laid_out(tensor.spec, recipe(rng, (1, tensor.numel), tensor.dtype))


VALUE_PASSES = (simpler_payloads, simpler_options, simpler_elements)
