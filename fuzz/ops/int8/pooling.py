"""Quantized max and average pooling. The result has the input's scale and zero point."""

import math
from collections.abc import Iterator

from opwitness.fuzz.generation.strategies import illegal, windows
from opwitness.fuzz.generation.strategies.illegal import rule
from opwitness.fuzz.ops.aten.pool_windows import Pool
from opwitness.fuzz.ops.int8 import bounds, codes, fakes, records, references
from opwitness.fuzz.ops.types import Args, Array, Draw, Rule, Trait
from opwitness.oracles.numerics.tolerances import EXACT
from opwitness.oracles.op_spec import StandIn

_POOL = Pool(2)
_PARAMETERS = (
    "Tensor self, int[2] kernel_size, int[2] stride, int[2] padding, bool ceil_mode, "
    "int activation_min, int activation_max"
)
_LISTS = {"kernel_size": 1, "stride": 1, "padding": 0}  # With their least values.
_MOST_TAPS = 40_000


def _calls(draw: Draw, dilation: tuple[int, ...] = (1, 1)) -> Args:
    dtype = codes.code_dtypes(draw)
    zero_point = codes.zero_points(draw, dtype)
    # As in global pooling. A sum of more than 256 codes may overflow 16 bits.
    widths = (5, 7, 8, 17, 24) if draw.chance(0.12) else (1, 2, 2, 3, 3, 4)
    kernel = windows.size_lists(draw, 2, widths)
    stride = kernel if draw.chance(0.2) else windows.size_lists(draw, 2, (1, 2, 2, 3))
    padding = tuple(draw.integer(0, size // 2) for size in kernel)
    args: Args = {
        "kernel_size": kernel,
        "stride": stride,
        "padding": padding if draw.chance(0.6) else (0, 0),
        "ceil_mode": draw.chance(0.3),
        "dilation": dilation,
        "count_include_pad": draw.chance(0.3),
        "zero_point": zero_point,
    } | codes.activation_limits(draw, dtype, codes.middle(dtype) - draw.integer(0, 127))
    shape = [draw.size(usual=2, empty=0, wide=0.01), draw.size(usual=5, empty=0, wide=0.15)]
    shape += [draw.size(usual=5, empty=0, wide=0.03) for _ in kernel]
    for dim in sorted(range(4), key=shape.__getitem__, reverse=True):
        if math.prod((*shape, *kernel)) > _MOST_TAPS and not draw.keeps_sizes:
            shape[dim] = min(shape[dim], 2)
    for dim, (k, p, d) in enumerate(zip(kernel, args["padding"], dilation, strict=True), 2):
        shape[dim] += max(windows.extent(k, d) - 2 * p, 1) - 1
    return args | {"self": codes.codes(draw, dtype, tuple(shape), zero_point)}


def _max_calls(draw: Draw) -> Args:
    return _calls(draw, windows.size_lists(draw, 2, (1, 2, 3)) if draw.chance(0.25) else (1, 1))


def _rules(*own: Rule) -> tuple[Rule, ...]:
    return (
        illegal.has_rank("self", 4),
        records.holds_codes("self"),
        records.NOT_EMPTY,
        *(each for name, least in _LISTS.items() for each in records.pair_rules(name, least)),
        *own,
        rule(
            "padding-within-half-a-kernel",
            lambda args: all(pad <= kernel // 2 for _, kernel, _, pad, _ in _POOL.axes(args)),
            lambda draw, args: {"padding": (args["padding"][0], args["kernel_size"][1] // 2 + 1)},
        ),
        rule(
            "output-not-empty",
            lambda args: min(_POOL.pooled_sizes(args)) > 0,
            lambda draw, args: {
                "kernel_size": tuple(n + 2 * p + 1 for n, _, _, p, _ in _POOL.axes(args)),
                "ceil_mode": False,
            },
        ),
        *records.activation_rules("self"),
    )


def _average_slack(args: Args, exact: Array) -> Array | float:
    """An integer division rounds once. A float32 sum of dequantized codes errs a little more."""
    largest = abs(args["self"].numbers()).max() + abs(args["zero_point"])
    return min(bounds.sum_error(math.prod(args["kernel_size"]), largest), bounds.MOST_SUM_ERROR)


def _simpler(args: Args) -> Iterator[Args]:
    """A smaller window, on an image of just its size."""
    yield from (args | {name: (least, least)} for name, least in _LISTS.items())
    height, width = args["kernel_size"]
    for kernel in ((1, 1), (1, 2), (2, 1), (2, 2), (1, width), (height, 1), (height, width)):
        image = illegal.cropped(args["self"], (*args["self"].shape[:2], *kernel))
        for padding in ((0, 0), (0, 1), (1, 0)):
            yield args | {"self": image, "kernel_size": kernel, "padding": padding}


_TRAITS = (
    Trait("a-stride", lambda args: max(args["stride"]) > 1),
    Trait("padding", lambda args: max(args["padding"]) > 0),
)

OPS = (
    records.int8_op(
        f"max_pool2d({_PARAMETERS}, int[2] dilation)",
        _max_calls,
        _rules(*records.pair_rules("dilation", 1)),
        EXACT,
        StandIn(references.max_pool2d, fakes.max_pool2d),
        shape=_POOL.pooled_shape,
        traits=(*_TRAITS, Trait("dilation", lambda args: max(args["dilation"]) > 1)),
        simpler=_simpler,
    ),
    records.int8_op(
        f"avg_pool2d({_PARAMETERS}, bool count_include_pad, int zero_point)",
        _calls,
        _rules(records.is_a_code("zero_point", "self")),
        bounds.Requantized(slack=_average_slack),
        StandIn(references.avg_pool2d, fakes.avg_pool2d),
        shape=_POOL.pooled_shape,
        traits=(*_TRAITS, records.off_the_middle("a-zero-point", "zero_point", "self")),
        simpler=_simpler,
    ),
)
