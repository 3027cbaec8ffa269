"""What convolutions and the linear layer share: sums of products, a bias, and requantization."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.fuzz.ops.int8 import bounds, calibration, codes, records
from opwitness.fuzz.ops.int8.calibration import INT32_MAX, Sums
from opwitness.fuzz.ops.types import Args, Array, Draw, Rule, Shape, Tensor, Trait

PARAMETERS = (
    "Tensor input, Tensor weight, Tensor? bias, Tensor weight_scales, float input_scale, "
    "int input_zero_point, float output_scale, int output_zero_point, int activation_min, "
    "int activation_max, int weight_zero_point"
)

# Given the input's and the weight's payloads, less their zero points: [payloads, channels, sums].
Summing = Callable[[Array, Array], Array]

_SCALES_TO_TRY = 3
_MOST_SUMMED = 100_000  # Elements of all payloads together. Later ones would never be run.


class Quantization(NamedTuple):
    """The choices that no size affects."""

    dtype: str
    weight_dtype: str
    has_bias: bool
    is_per_channel: bool
    is_binary: bool
    options: Args


def quantizations(draw: Draw) -> Quantization:
    dtype, is_binary = codes.code_dtypes(draw), draw.chance(0.2)
    weight_dtype = draw.pick(("int8", dtype))
    weight_zero_point = codes.zero_points(draw, weight_dtype)
    is_symmetric = not draw.chance(0.15 if weight_dtype == "int8" else 0.8)
    options = {
        "input_scale": codes.scales(draw, is_binary=is_binary),
        "input_zero_point": codes.zero_points(draw, dtype),
        "output_scale": codes.scales(draw, is_binary=is_binary),
        "output_zero_point": (zero_point := codes.zero_points(draw, dtype)),
        "weight_zero_point": codes.middle(weight_dtype) if is_symmetric else weight_zero_point,
    } | codes.activation_limits(draw, dtype, zero_point)
    return Quantization(
        dtype, weight_dtype, draw.chance(0.6), draw.chance(0.65), is_binary, options
    )


def _reach(dtype: str, zero_point: int) -> int:
    """A kernel may multiply a code and its zero point apart."""
    return max(map(abs, codes.RANGES[dtype])) + abs(zero_point)


def _worst_sum(terms: int, dtype: str, weight_dtype: str, args: Args) -> int:
    inputs = _reach(dtype, args["input_zero_point"])
    return terms * inputs * _reach(weight_dtype, args["weight_zero_point"])


def _magnitudes(inputs: Array, filters: Array, args: Args) -> Array:
    """For [payloads, codes] and [payloads, channels, codes]: the most that a sum's terms total."""
    largest = np.abs(inputs).max(axis=1, keepdims=True) + abs(args["input_zero_point"])
    return np.asarray(largest * np.abs(filters - args["weight_zero_point"]).sum(axis=2))


def operands(
    draw: Draw, chosen: Quantization, shape: Shape, weight_shape: Shape, summing: Summing
) -> Args:
    """The tensors of a call, and the options in `chosen`."""
    args = chosen.options
    given = codes.codes(draw, chosen.dtype, shape, args["input_zero_point"])
    weight = codes.codes(draw, chosen.weight_dtype, weight_shape, args["weight_zero_point"])
    count = max(_MOST_SUMMED // (given.spec.numel + weight.spec.numel), 1)
    inputs, filters = (each.values[:count].astype(np.float64) for each in (given, weight))
    summed = summing(
        inputs.reshape(-1, *shape) - args["input_zero_point"],
        filters.reshape(-1, *weight_shape) - args["weight_zero_point"],
    )
    filters = filters.reshape(*summed.shape[:2], -1)
    _, channels, terms = filters.shape
    worst = _worst_sum(terms, chosen.dtype, chosen.weight_dtype, args)
    sums = Sums(summed.min(2), summed.max(2), terms, _magnitudes(inputs, filters, args), worst)

    bias = None
    if chosen.has_bias:
        bias = tensors(draw, "int32", (channels,), calibration.biases(draw.rng, sums, args))
    scales = _weight_scales(draw, chosen, sums, bias)
    return args | {"input": given, "weight": weight, "bias": bias, "weight_scales": scales}


def _weight_scales(draw: Draw, chosen: Quantization, sums: Sums, bias: Payloads | None) -> Payloads:
    args, count = chosen.options, sums.least.shape[1] if chosen.is_per_channel else 1
    offsets = bias.values.astype(np.float64) if bias else np.zeros_like(sums.least)
    wanted = calibration.multipliers(draw.rng, sums, offsets, args, count)
    if chosen.is_binary:
        wanted = 2 ** np.floor(np.log2(wanted))
    scales = wanted * args["output_scale"] / args["input_scale"]
    # Channels that shared a place would take the first one's scale, which may not suit them.
    return tensors(draw, "float32", (count,), scales, writable=True)


@np.errstate(all="ignore")  # An illegal call may have any scales.
def _multipliers(args: Args) -> Array:
    scales = args["weight_scales"].numbers()
    return np.asarray(args["input_scale"] * scales / args["output_scale"])


def _bias_sizes(args: Args) -> Array:
    return np.abs(args["bias"].numbers()) if args["bias"] else np.zeros(1)


def _multipliers_in_range(args: Args) -> bool:
    each = _multipliers(args)
    return bool(((each >= bounds.LEAST_MULTIPLIER) & (each < bounds.MULTIPLIER_LIMIT)).all())


def _break_a_scale(draw: Draw, args: Args) -> Args:
    scales = args["weight_scales"]
    wrong = draw.pick((0.0, -1.0, math.inf, math.nan))
    at = draw.integer(0, scales.numel - 1)
    return {"weight_scales": illegal.with_element(scales, at, wrong)}


@dataclass(frozen=True)
class Product:
    channel_dim: int  # The weight's dimension that counts output channels.

    def channels(self, args: Args) -> int:
        return int(args["weight"].shape[self.channel_dim])

    def terms(self, args: Args) -> int:
        return int(args["weight"].numel // self.channels(args))

    def _magnitudes(self, args: Args) -> Array:
        filters = args["weight"].numbers().reshape(1, self.channels(args), -1)
        products = _magnitudes(args["input"].numbers()[None], filters, args)[0]
        return np.asarray(products + _bias_sizes(args))

    def _slack(self, args: Args, exact: Array) -> Array:
        multipliers = _multipliers(args)
        in_floats = bounds.sum_error(self.terms(args), self._magnitudes(args) * multipliers)
        in_floats = np.minimum(in_floats, bounds.MOST_SUM_ERROR)
        by_channel = np.maximum(in_floats, bounds.first_rounding(multipliers))
        return np.asarray(by_channel).reshape(-1, *[1] * (exact.ndim - 2))

    @property
    def tolerance(self) -> bounds.Requantized:
        return bounds.Requantized(slack=self._slack)

    def _sums_fit(self, args: Args) -> bool:
        """A multiplier above 1 is applied by first shifting the sum to the left."""
        worst = _worst_sum(self.terms(args), args["input"].dtype, args["weight"].dtype, args)
        shifted = (worst + _bias_sizes(args)) * np.maximum(2 * _multipliers(args), 1)
        return bool((shifted <= INT32_MAX).all())

    def rules(self, rank: int, *geometry: Rule) -> tuple[Rule, ...]:
        on_values = (
            rule(
                "weight-scales-positive-and-finite",
                lambda a: all(0 < each < math.inf for each in a["weight_scales"].numbers()),
                _break_a_scale,
            ),
            usually("multipliers-in-range", _multipliers_in_range),
            usually("sums-fit-int32", self._sums_fit),
        )
        return (
            illegal.has_rank("input", rank),
            illegal.has_rank("weight", rank),
            records.holds_codes("input"),
            records.holds_codes("weight"),
            illegal.has_dtype("bias", ("int32",), ("int64", "int8", "float32")),
            illegal.has_dtype("weight_scales", ("float32",), ("float64", "float16")),
            records.NOT_EMPTY,
            *geometry,
            illegal.has_shape("bias", lambda args: (self.channels(args),)),
            rule(
                "one-scale-or-one-for-each-channel",
                lambda args: args["weight_scales"].shape in ((1,), (self.channels(args),)),
                illegal.other_size("weight_scales"),
                repairs=lambda a: {
                    "weight_scales": illegal.cropped(a["weight_scales"], (self.channels(a),))
                },
            ),
            *records.grid_rules("input", "input"),
            *records.grid_rules("output", "input"),
            records.is_a_code("weight_zero_point", "weight"),
            *records.activation_rules("input"),
            on_values[0],
            # A kernel's limits may replace the options that the values were chosen for.
            *(replace(each, on_payload=True) for each in on_values[1:]),
        )


TRAITS = (
    Trait("a-scale-for-each-channel", lambda args: args["weight_scales"].numel > 1),
    records.off_the_middle("an-input-zero-point", "input_zero_point", "input"),
    records.off_the_middle("a-weight-zero-point", "weight_zero_point", "weight"),
    records.off_the_middle("an-output-zero-point", "output_zero_point", "input"),
    Trait("a-multiplier-above-1", lambda args: _multipliers(args).max() > 1),
)


def with_unit_scales(args: Args) -> Args:
    return args | {"input_scale": 1.0, "output_scale": 1.0, "weight_scales": _scales([1])}


def _scales(values: object) -> Tensor:
    return Tensor.of(values, "float32")


def simpler_calls(args: Args) -> Iterator[Args]:
    """With whole numbers as the weight's scales, and the rest of a multiplier in the output's."""
    yield with_unit_scales(args)
    multipliers = _multipliers(args)
    for unit in (*np.unique(multipliers)[:_SCALES_TO_TRY], multipliers.min() / 16):
        if 0 < unit < math.inf:
            for divisor in (max(np.rint(1 / unit), 1), 1 / unit):
                plain = with_unit_scales(args) | {"output_scale": float(divisor)}
                yield from (plain, plain | {"weight_scales": _scales(np.rint(multipliers / unit))})
