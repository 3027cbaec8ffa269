"""Kernels for `@int8`. Each takes a `variant`: a scheme in `RIGHT`, or a mistake in `MISTAKES`.

A kernel that makes a mistake otherwise follows its op's first scheme.
"""

import itertools
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from opwitness import int8

f32 = np.float32


def integers(tensor):
    return tensor.numpy().astype(np.int64)


def half_up(values, bits):
    return (values + ((1 << bits) >> 1)) >> bits


def half_away(values, bits):
    return np.sign(values) * half_up(np.abs(values), bits)


def floor(values, bits):
    return values >> bits


def toward_zero(values, bits):
    return np.sign(values) * (np.abs(values) >> bits)


# How the doubled high half of the product is rounded, and then the right shift.
TWO_STEPS = {
    "double rounding": (half_up, half_away),  # gemmlowp, TensorFlow Lite and CMSIS-NN.
    "half away twice": (half_away, half_away),
    "half up twice": (half_up, half_up),  # NEON's two rounding instructions.
    "floors": (floor, floor),
    "truncates": (toward_zero, toward_zero),
    "floors the product": (floor, half_away),
}


def scaled(values, multiplier, shift, variant):
    left, right = np.maximum(shift, 0), np.maximum(-shift, 0)
    if variant == "single rounding":
        return half_up(values * multiplier, 31 - shift)
    if variant == "rndnu":  # The multiplier is a float32's, and only the last shift rounds.
        right = np.maximum(right, 1)
        return half_up(((values << (shift + right)) * (half_up(multiplier, 7) << 7)) >> 31, right)
    if variant == "8-bit multiplier":
        multiplier = half_up(multiplier, 23) << 23
    if variant == "no left shift":
        left = 0
    first, second = TWO_STEPS.get(variant, TWO_STEPS["double rounding"])
    return second(first((values << left) * multiplier, 31), right)


def rounded_floats(steps, zero_point, variant):
    if variant == "float32, half away":
        return np.trunc(steps + np.copysign(f32(0.5), steps)) + zero_point
    if variant == "float32 with the zero point":
        return np.rint(steps + f32(zero_point))
    return np.rint(steps) + zero_point


def requantized(sums, first_scale, second_scales, output_scale, zero_point, variant):
    """`second_scales` broadcasts against the sums."""
    if variant.startswith("float32"):
        multiplier = f32(first_scale) * f32(second_scales) * (1 / f32(output_scale))
        return rounded_floats(sums.astype(f32) * multiplier, zero_point, variant)
    fixed = np.array(int8.multipliers(first_scale, np.ravel(second_scales), output_scale))
    multiplier, shift = (each.reshape(np.shape(second_scales)) for each in fixed.T)
    return scaled(sums, multiplier, shift, variant) + zero_point


def stored(codes, like, low, high, variant):
    codes = np.asarray(codes).astype(np.int64) + {"one more": 1, "one less": -1}.get(variant, 0)
    if variant == "ignores the activation":
        low, high = torch.iinfo(like.dtype).min, torch.iinfo(like.dtype).max
    if variant == "narrows to int16 first":
        codes = codes.astype(np.int16)
    if variant != "does not clamp":
        codes = np.clip(codes, low, high)
    return torch.from_numpy(np.array(codes, order="C")).to(like.dtype)


def taps(image, kernel, stride, dilation, sizes):
    """For each place in the kernel, the elements of a padded image that it meets."""
    for place in itertools.product(*map(range, kernel)):
        axes = zip(place, dilation, stride, sizes, strict=True)
        rows, columns = (slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in axes)
        yield place, image[..., rows, columns]


def padded(image, before, after, value):
    edges = [(0, 0), (0, 0), *zip(before, after, strict=True)]
    return np.pad(image, edges, constant_values=value)


def products_summed(inputs, filters, variant):
    """Of [batch, groups, terms, places] and [groups, outputs, terms]."""
    if variant == "drops the tail" and filters.shape[-1] > 16:
        kept = filters.shape[-1] // 16 * 16
        inputs, filters = inputs[:, :, :kept], filters[..., :kept]
    sums = filters @ inputs
    if variant == "saturates pairs in int16":
        for at in range(0, filters.shape[-1], 2):
            pair = filters[..., at : at + 2] @ inputs[:, :, at : at + 2]
            sums += np.clip(pair, -(2**15), 2**15 - 1) - pair
    bits = {"int16 accumulator": 16, "24-bit accumulator": 24}.get(variant, 32)
    return (sums + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def conv2d(x, weight, bias, scales, *options, variant="double rounding"):
    scale, zero, out_scale, out_zero, low, high, weight_zero, *geometry, groups = options
    stride, padding, extra, dilation = geometry
    if variant == "dequantized to float32":
        values = functional.pad((x.float() - zero) * scale, (0, extra[1], 0, extra[0]))
        filters = (weight.float() - weight_zero) * scales[:, None, None, None]
        offsets = None if bias is None else bias * (scale * scales)
        # With AVX-512, eager gets some channels-last calls wrong. The corpus has one.
        values, filters = (
            t.clone(memory_format=torch.contiguous_format) for t in (values, filters)
        )
        real = functional.conv2d(values, filters, offsets, stride, padding, dilation, groups)
        return stored((real / out_scale).round().numpy() + out_zero, x, low, high, variant)

    after = np.add(padding, extra)
    if variant == "pads more in front":
        padding, after = after, padding
    image = padded(integers(x), padding, after, 0 if variant == "pads with code 0" else zero) - zero
    filters = integers(weight) - (0 if variant == "no weight zero point" else weight_zero)
    kernel, (batch, channels) = filters.shape[2:], image.shape[:2]
    axes = zip(image.shape[2:], kernel, dilation, stride, strict=True)
    sizes = [(n - d * (k - 1) - 1) // s + 1 for n, k, d, s in axes]
    dilation = (dilation[0], 1) if variant == "no dilation across" else dilation
    inputs = np.stack([met for _, met in taps(image, kernel, stride, dilation, sizes)], axis=2)
    if variant == "groups one channel apart":
        inputs = inputs[:, np.add.outer(np.arange(groups), np.arange(channels // groups)).ravel()]
    if variant == "channels in turn":
        inputs, groups = inputs[:, np.arange(len(filters)) % channels], len(filters)
    inputs = inputs.reshape(batch, groups, filters[0].size, -1)
    sums = products_summed(inputs, filters.reshape(groups, -1, filters[0].size), variant)
    sums = sums.reshape(batch, -1, *sizes)

    if bias is not None:
        offsets = integers(bias.short() if variant == "int16 bias" else bias)
        if variant == "bias of the first group":
            offsets = np.resize(offsets[: len(offsets) // groups], len(offsets))
        sums += offsets[:, None, None]
    if variant == "doubles the sum in int32":
        sums = (2 * sums).astype(np.int32).astype(np.int64) // 2
    scales = scales.numpy()[: 1 if variant == "scale of channel 0" else None, None, None]
    codes = requantized(sums, scale, scales, out_scale, out_zero, variant)
    return stored(codes, x, low, high, variant)


def depthwise_conv2d(x, weight, *rest, variant="double rounding"):
    return conv2d(x, weight.transpose(0, 1), *rest, x.shape[1], variant=variant)


def linear(x, weight, *rest, variant="double rounding"):
    geometry = (1, 1), (0, 0), (0, 0), (1, 1), 1
    result = conv2d(x[..., None, None], weight[..., None, None], *rest, *geometry, variant=variant)
    return result.flatten(1)


def windows(values, kernel, stride, padding, ceil_mode, dilation, fill, beyond):
    """[taps, batch, channels, height, width]. `beyond` is for what lies past the padding."""
    sizes = []
    for n, k, s, p, d in zip(values.shape[2:], kernel, stride, padding, dilation, strict=True):
        count = (n + 2 * p - d * (k - 1) - 1 + (s - 1) * ceil_mode) // s + 1
        sizes.append(count - (ceil_mode and (count - 1) * s >= n + p))
    image = padded(padded(values, padding, padding, fill), (0, 0), stride, beyond)
    return np.stack([met for _, met in taps(image, kernel, stride, dilation, sizes)])


def max_pool2d(x, kernel, stride, padding, ceil_mode, low, high, dilation, variant="plain"):
    fill = 0 if variant == "pads with code 0" else -128
    met = windows(integers(x), kernel, stride, padding, ceil_mode, dilation, fill, -128)
    if variant == "compares as int8":
        met = np.take_along_axis(met, met.astype(np.int8).argmax(0)[None], 0)
    largest = met.max(0, initial=0 if variant == "starts at 0" else -128)
    return stored(largest, x, low, high, variant)


def avg_pool2d(x, kernel, stride, padding, ceil_mode, *options, variant="half away"):
    low, high, counts_padding, zero = options
    met = partial(windows, kernel=kernel, stride=stride, padding=padding, ceil_mode=ceil_mode)
    met = partial(met, dilation=(1, 1))
    counts_padding = counts_padding or variant == "counts the padding"
    beyond = int(counts_padding and variant == "counts past the padding")
    count = met(np.ones(x.shape, np.int64), fill=int(counts_padding), beyond=beyond).sum(0)
    if variant == "dequantized to float32":
        values = met((integers(x) - zero).astype(f32) * f32(0.1), fill=0, beyond=0)
        steps = sum(values) / count.astype(f32) / f32(0.1)
        return stored(np.rint(steps) + zero, x, low, high, variant)
    fill = zero * (counts_padding and variant != "pads with code 0")
    total = met(integers(x), fill=fill, beyond=zero * beyond).sum(0)
    if variant == "int16 accumulator":
        total = total.astype(np.int16).astype(np.int64)
    mean = {
        "half up": (2 * total + count) // (2 * count),
        "float32 reciprocal": np.rint(total.astype(f32) * (1 / count.astype(f32))),
        "floors": total // count,
        "truncates": np.sign(total) * (np.abs(total) // count),
        "rounds as if positive": np.trunc((total + count // 2) / count),
    }.get(variant, np.sign(total) * ((np.abs(total) + count // 2) // count))
    return stored(mean, x, low, high, variant)


def add(x, y, *options, variant="double rounding"):
    x_scale, x_zero, y_scale, y_zero, scale, zero, low, high = options
    a, b = integers(x) - x_zero, integers(y) - (x_zero if variant == "one zero point" else y_zero)
    if variant == "differences in int8":
        a, b = (each.astype(np.int8).astype(np.int64) for each in (a, b))
    ratios = np.array([x_scale, y_scale]) / scale
    if variant == "20-bit multipliers":  # As in XNNPACK.
        bits = 21 - np.frexp(ratios.max())[1].item()
        first, second = np.rint(np.ldexp(ratios.astype(f32), bits)).astype(np.int64)
        codes = half_up(a * first + b * second, bits) + zero
    elif variant == "dequantized to float32":
        a = f32(x_scale) * integers(x).astype(f32) - f32(x_scale) * f32(x_zero)
        b = f32(y_scale) * integers(y).astype(f32) - f32(y_scale) * f32(y_zero)
        codes = np.rint((a + b) * (1 / f32(scale))) + zero
    elif variant == "rounds each addend":
        codes = np.rint(a * ratios[0]) + np.rint(b * ratios[1]) + zero
    else:
        left, first, second, (multiplier, shift) = int8.add_parameters(x_scale, y_scale, scale)
        if variant == "shifts left by 7":
            left, shift = 7, shift + left - 7
        total = scaled(a << left, *first, variant) + scaled(b << left, *second, variant)
        codes = scaled(total, multiplier, shift, variant) + zero
    return stored(codes, x, low, high, variant)


def mul(x, y, *options, variant="double rounding"):
    x_scale, x_zero, y_scale, y_zero, scale, zero, low, high = options
    a, b = integers(x) - x_zero, integers(y) - (x_zero if variant == "one zero point" else y_zero)
    if variant == "dequantized to float32":
        real = (a.astype(f32) * f32(x_scale)) * (b.astype(f32) * f32(y_scale))
        return stored(np.rint(real / f32(scale)) + zero, x, low, high, variant)
    product = (a * b).astype(np.int16).astype(np.int64) if variant == "int16 product" else a * b
    return stored(
        requantized(product, x_scale, y_scale, scale, zero, variant), x, low, high, variant
    )


def softmax(x, dim, scale, zero, lowest, variant="fixed point"):
    codes = integers(x)
    gaps = codes - codes.max(dim, keepdims=True)
    if variant == "differences in int8":
        gaps = -np.abs(gaps.astype(np.int8).astype(np.int64))
    if variant == "dequantized to float32":
        real = ((x.float() - zero) * scale).softmax(dim).numpy()
        return stored(np.rint(real * 256) + lowest, x, lowest, lowest + 255, variant)
    if variant in ("integer table", "8-bit table"):  # The first is as in QNNPACK.
        one = 255 if variant == "8-bit table" else min((2**32 - 1) // x.shape[dim], 2**23 - 1)
        terms = np.rint(np.exp(gaps * scale) * one).astype(np.int64)
        total = terms.sum(dim, keepdims=True)
        steps = (256 * terms + total // 2) // total
        return stored(steps + lowest, x, lowest, lowest + 255, variant)
    multiplier, left, least = int8.softmax_parameters(scale)
    least = least // 8 if variant == "cuts off too soon" else least
    logits = half_up((np.maximum(gaps, least) << left) * multiplier, 31)
    terms = np.where(gaps < least, 0, np.exp(logits / 2**26) * (2**31 - 1)).astype(np.int64)
    total = half_up(terms, 12).sum(dim, keepdims=True) << 12
    if variant == "sum wraps at 256":
        total = np.maximum(total % 2**39, 1)
    whole = 255 if variant == "counts 255ths" else 256
    steps = (whole * terms + (0 if variant == "floors" else total // 2)) // total
    return stored(steps + lowest, x, lowest, lowest + 255, variant)


_FLOATS = ("float32, half even", "float32, half away", "float32 with the zero point")
_INTEGERS = ("double rounding", "half away twice", "half up twice", "single rounding", "rndnu")
_SCHEMES = (*_INTEGERS, *_FLOATS, "dequantized to float32")
_STORING = ("one more", "one less", "ignores the activation", "does not clamp")
_SCALING = (*_STORING, "floors", "truncates", "8-bit multiplier")
_MULTIPLYING = (*_SCALING, "floors the product", "no left shift")
_SUMMING = (
    *_MULTIPLYING,
    "narrows to int16 first",
    "scale of channel 0",
    "no weight zero point",
    "int16 accumulator",
    "saturates pairs in int16",
    "int16 bias",
    "doubles the sum in int32",
    "drops the tail",
)
_SLIDING = (*_SUMMING, "pads with code 0", "pads more in front", "no dilation across")

_TABLE = {
    conv2d: (
        _SCHEMES,
        (*_SLIDING, "24-bit accumulator", "groups one channel apart", "bias of the first group"),
    ),
    depthwise_conv2d: (_SCHEMES, (*_SLIDING, "channels in turn")),
    linear: (_SCHEMES, (*_SUMMING, "24-bit accumulator")),
    max_pool2d: (
        ("plain",),
        (*_STORING[:3], "pads with code 0", "starts at 0", "compares as int8"),
    ),
    avg_pool2d: (
        ("half away", "half up", "float32 reciprocal", "dequantized to float32"),
        (
            *_STORING[:3],
            "floors",
            "truncates",
            "rounds as if positive",
            "counts the padding",
            "counts past the padding",
            "pads with code 0",
            "int16 accumulator",
        ),
    ),
    add: (
        (*_INTEGERS, "20-bit multipliers", "dequantized to float32"),
        (
            *_SCALING,
            "one zero point",
            "differences in int8",
            "rounds each addend",
            "shifts left by 7",
        ),
    ),
    mul: (_SCHEMES, (*_MULTIPLYING, "one zero point", "int16 product")),
    softmax: (
        ("fixed point", "integer table", "dequantized to float32"),
        (
            "one more",
            "one less",
            "does not clamp",
            "floors",
            "counts 255ths",
            "8-bit table",
            "differences in int8",
            "cuts off too soon",
            "sum wraps at 256",
        ),
    ),
}
KERNELS = {f"opwitness.int8_{kernel.__name__}.default": kernel for kernel in _TABLE}
RIGHT = {op: _TABLE[kernel][0] for op, kernel in KERNELS.items()}
MISTAKES = {op: _TABLE[kernel][1] for op, kernel in KERNELS.items()}
