"""Quantized convolution in two dimensions: plain, grouped and depthwise."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opwitness.fuzz.generation.strategies import illegal, windows
from opwitness.fuzz.generation.strategies.illegal import other_size, rule
from opwitness.fuzz.ops.int8 import fakes, products, records, references
from opwitness.fuzz.ops.int8.products import Product
from opwitness.fuzz.ops.types import Args, Array, Draw, Rule, Shape, Trait
from opwitness.oracles.op_spec import StandIn

_LISTS = {"stride": 1, "padding": 0, "extra_padding": 0, "dilation": 1}  # With their least values.
_GEOMETRY = "int[2] stride, int[2] padding, int[2] extra_padding, int[2] dilation"
_PLAIN, _DEPTHWISE = Product(channel_dim=0), Product(channel_dim=1)
_MOST_TERMS, _MOST_PRODUCTS = 6000, 60_000


def _geometries(draw: Draw) -> tuple[Shape, Args]:
    """A kernel's size, and the four lists. Libraries have paths for 1x1, 3x3 and one row."""
    any_kernel = windows.size_lists(draw, 2, (1, 2, 3, 3, 4, 5))
    kernel = draw.pick(((1, 1), (3, 3), (1, draw.integer(2, 9)), any_kernel, any_kernel))
    stride = windows.size_lists(draw, 2, (1, 1, 1, 2, 2, 3))
    dilation = windows.size_lists(draw, 2, (1, 2, 2, 3)) if draw.chance(0.2) else (1, 1)
    # TensorFlow's "same" puts the odd element of padding at the end.
    reaches = (windows.extent(*pair) for pair in zip(kernel, dilation, strict=True))
    totals = [max(n - draw.integer(1, s), 0) for n, s in zip(reaches, stride, strict=True)]
    same = tuple(each // 2 for each in totals), tuple(each % 2 for each in totals)
    free = windows.size_lists(draw, 2, (0, 1, 1, 2)), windows.size_lists(draw, 2, (0, 0, 0, 1))
    padding, extra = draw.pick((((0, 0), (0, 0)), same, free))
    return kernel, dict(zip(_LISTS, (stride, padding, extra, dilation), strict=True))


def _image_sizes(draw: Draw, kernel: Shape, lists: Args, cost: int) -> Shape:
    """The batch, height and width. `cost` is the number of products for each place."""
    sizes = [draw.size(usual=2, empty=0, wide=0.01)]
    sizes += [draw.size(usual=4, empty=0, wide=wide) for wide in (0.02, 0.06)]
    for at in np.argsort(sizes)[::-1]:
        if cost * math.prod(sizes) > _MOST_PRODUCTS and not draw.keeps_sizes:
            sizes[at] = min(sizes[at], 2)
    # They count from the least size that leaves a result, which is where the mistakes are.
    for axis, (k, _, p, extra, d) in enumerate(zip(kernel, *lists.values(), strict=True), 1):
        sizes[axis] += max(windows.extent(k, d) - 2 * p - extra, 1) - 1
    return tuple(sizes)


def _sums(lists: Args, groups: int, inputs: Array, weight: Array) -> Array:
    stride, padding, extra, dilation = lists.values()
    edges = [(before, before + more) for before, more in zip(padding, extra, strict=True)]
    padded = np.pad(inputs, [(0, 0)] * 3 + edges)
    reach = tuple(map(windows.extent, weight.shape[3:], dilation))
    taps = sliding_window_view(padded, reach, (3, 4))
    taps = taps[..., :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    count, terms = len(inputs), inputs.shape[2] // groups * math.prod(weight.shape[3:])
    columns = taps.transpose(0, 2, 5, 6, 1, 3, 4).reshape(count, groups, terms, -1)
    sums = weight.reshape(count, groups, -1, terms) @ columns
    return np.asarray(sums).reshape(count, -1, columns.shape[-1])


def _calls(draw: Draw) -> Args:
    chosen, (kernel, lists) = products.quantizations(draw), _geometries(draw)
    groups = draw.pick((1, 1, 1, 1, 2, 2, 3, 4))
    inputs = draw.size(empty=0, wide=0.12, long=0.03)
    outputs = draw.size(empty=0, wide=0.1)
    taps = math.prod(kernel)
    if not draw.keeps_sizes:
        inputs = min(inputs, _MOST_TERMS // taps)
        outputs = min(outputs, max(_MOST_PRODUCTS // (4 * groups * inputs * taps), 2))
    weight = (groups * outputs, inputs, *kernel)
    batch, *sizes = _image_sizes(draw, kernel, lists, math.prod(weight))
    shape, sums = (batch, groups * inputs, *sizes), partial(_sums, lists, groups)
    return products.operands(draw, chosen, shape, weight, sums) | lists | {"groups": groups}


def _depthwise_calls(draw: Draw) -> Args:
    chosen, (kernel, lists) = products.quantizations(draw), _geometries(draw)
    multiplier = draw.pick((1, 1, 1, 1, 2, 3, 4, 8))
    channels = draw.size(usual=5, empty=0, wide=0.15, long=0.005)
    weight = (1, channels * multiplier, *kernel)
    batch, *sizes = _image_sizes(draw, kernel, lists, math.prod(weight))
    shape, sums = (batch, channels, *sizes), partial(_sums, lists, channels)
    return products.operands(draw, chosen, shape, weight, sums) | lists


def _output_sizes(args: Args) -> Shape:
    sizes, kernel = args["input"].shape[2:], args["weight"].shape[2:]
    return fakes.convolved_sizes(sizes, kernel, *(args[name] for name in _LISTS))


def _shape(product: Product, args: Args) -> Shape:
    return args["input"].shape[0], product.channels(args), *_output_sizes(args)


def _leave_no_output(draw: Draw, args: Args) -> Args | None:
    """Empty the result by the least change that does so."""
    tried = ({"dilation": tuple(d + more for d in args["dilation"])} for more in range(1, 40))
    return next((each for each in tried if min(_output_sizes(args | each)) <= 0), None)


def _rules(product: Product, *channels: Rule) -> tuple[Rule, ...]:
    return product.rules(
        4,
        *(each for name, least in _LISTS.items() for each in records.pair_rules(name, least)),
        *channels,
        rule("output-not-empty", lambda args: min(_output_sizes(args)) > 0, _leave_no_output),
    )


def _with_corner(args: Args, name: str, sizes: dict[int, int]) -> Args:
    shape = [sizes.get(dim, size) for dim, size in enumerate(args[name].shape)]
    return args | {name: illegal.cropped(args[name], shape)}


def _smaller_windows(args: Args) -> Iterator[Args]:
    plain = {name: (least, least) for name, least in _LISTS.items()}
    yield from (args | {name: sizes} for name, sizes in plain.items())
    point = _with_corner(args, "weight", {2: 1, 3: 1})
    yield from (point | plain, point)
    # The padding moved to the front, where it needs no trait of its own.
    both = tuple(map(max, args["padding"], args["extra_padding"]))
    yield args | {"padding": both, "extra_padding": (0, 0)}


def _fewer_channels(args: Args) -> Iterator[Args]:
    """The rules then crop the bias and the scales."""
    if "groups" not in args:
        channels, outputs = args["input"].shape[1], args["weight"].shape[1]
        for kept, each in ((1, 1), (2, 1), (1, 2), (2, 2), (channels // 2, outputs // channels)):
            yield _with_corner(_with_corner(args, "input", {1: kept}), "weight", {1: kept * each})
        return
    outputs, inputs = args["weight"].shape[0] // args["groups"], args["weight"].shape[1]
    for groups in dict.fromkeys((1, 2, args["groups"])):
        for kept, made in ((1, 1), (2, 1), (1, outputs), (inputs, 1), (inputs, outputs)):
            fewer = _with_corner(args, "input", {1: groups * kept}) | {"groups": groups}
            yield _with_corner(fewer, "weight", {0: groups * made, 1: kept})


def _simpler(args: Args) -> Iterator[Args]:
    yield from products.simpler_calls(args)
    for smaller in (*_smaller_windows(args), *_fewer_channels(args)):
        yield from (products.with_unit_scales(smaller), smaller)


def _has_blind_windows(args: Args) -> bool:
    axes = zip(args["weight"].shape[2:], *(args[name] for name in _LISTS), strict=True)
    return any(p + extra >= windows.extent(k, d) for k, _, p, extra, d in axes)


_TRAITS = (
    Trait("padding-as-wide-as-the-kernel", _has_blind_windows, is_rare=True),
    Trait("a-stride", lambda args: max(args["stride"]) > 1),
    Trait("padding", lambda args: max(args["padding"]) > 0),
    Trait("extra-padding", lambda args: max(args["extra_padding"]) > 0),
    Trait("dilation", lambda args: max(args["dilation"]) > 1),
    *products.TRAITS,
)

OPS = (
    records.int8_op(
        f"conv2d({products.PARAMETERS}, {_GEOMETRY}, int groups)",
        _calls,
        _rules(
            _PLAIN,
            rule(
                "groups-divide-weight",
                lambda args: args["groups"] > 0 and args["weight"].shape[0] % args["groups"] == 0,
                lambda draw, args: draw.pick(
                    ({"groups": 0}, {"groups": -1}, other_size("weight", 0)(draw, args))
                ),
            ),
            rule(
                "channels-match",
                lambda args: args["input"].shape[1] == args["weight"].shape[1] * args["groups"],
                other_size("input", 1),
            ),
        ),
        _PLAIN.tolerance,
        StandIn(references.conv2d, fakes.conv2d),
        shape=partial(_shape, _PLAIN),
        traits=(Trait("groups", lambda args: args["groups"] > 1), *_TRAITS),
        simpler=_simpler,
    ),
    records.int8_op(
        f"depthwise_conv2d({products.PARAMETERS}, {_GEOMETRY})",
        _depthwise_calls,
        _rules(
            _DEPTHWISE,
            rule(
                "weight-is-one-image", lambda a: a["weight"].shape[0] == 1, other_size("weight", 0)
            ),
            rule(
                "channels-divide-weight",
                lambda args: args["weight"].shape[1] % args["input"].shape[1] == 0,
                other_size("input", 1),
            ),
        ),
        _DEPTHWISE.tolerance,
        StandIn(references.depthwise_conv2d, fakes.depthwise_conv2d),
        shape=partial(_shape, _DEPTHWISE),
        traits=(
            Trait("a-channel-multiplier", lambda a: a["weight"].shape[1] > a["input"].shape[1]),
            *_TRAITS,
        ),
        simpler=_simpler,
    ),
)
