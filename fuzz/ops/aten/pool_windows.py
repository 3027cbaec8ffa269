"""The geometry of pooling over the last few dimensions: its calls, rules and windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, windows
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.generation.strategies.operands import FLOATING
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.types import Args, Array, Draw, Rule, Shape


@dataclass(frozen=True)
class Pool:
    dims: int
    dilates: bool = False
    kernel_must_fit: bool = False  # Within the input before it is padded.

    def calls(self, draw: Draw) -> Args:
        dtype, batched, has_stride = draw.pick(FLOATING), draw.chance(0.75), draw.chance(0.7)
        widths = (1, 2, 2, 3, 4) if self.dims < 3 else (1, 2, 2, 3)
        kernel = windows.size_lists(draw, self.dims, widths)
        if self.dims < 3 and draw.chance(0.08):  # As in global pooling, where sums are long.
            kernel = windows.size_lists(draw, self.dims, (5, 7, 8, 17))
        stride = kernel if draw.chance(0.1) else windows.size_lists(draw, self.dims, (1, 2, 2, 3))
        padding = tuple(draw.integer(0, size // 2) for size in kernel)
        dilation = windows.size_lists(draw, self.dims, (1, 1, 2) if self.dilates else (1,))
        args: Args = {
            "kernel_size": windows.abbreviated(draw, kernel),
            "stride": windows.abbreviated(draw, stride) if has_stride else (),
            "padding": windows.abbreviated(draw, padding),
            "dilation": windows.abbreviated(draw, dilation),
            "ceil_mode": draw.chance(0.4),
            "count_include_pad": not draw.chance(0.4),
            "divisor_override": draw.pick((None, None, None, 2, 3)),
        }
        sizes, usual = [], 5 if self.dims < 3 else 3
        for k, p, d in zip(kernel, padding, dilation, strict=True):
            least = max(windows.extent(k, d) - (0 if self.kernel_must_fit else 2 * p), 1)
            sizes.append(least - 1 + draw.size(usual=usual, empty=0, wide=0.1 / self.dims**2))
        shape = (*windows.leading_sizes(draw, batched=batched), *sizes)
        return args | {"self": tensors(draw, dtype, shape)}

    def axes(self, args: Args) -> Iterator[tuple[int, ...]]:
        """For each spatial axis: its size, kernel, stride, padding and dilation."""
        kernel = args["kernel_size"]
        lists = (kernel, args["stride"] or kernel, args["padding"], args.get("dilation", (1,)))
        sizes = args["self"].spec.shape[-self.dims :]
        return zip(sizes, *(windows.per_dim(each, self.dims) for each in lists), strict=True)

    def pooled_sizes(self, args: Args) -> list[int]:
        sizes = []
        for size, kernel, stride, padding, dilation in self.axes(args):
            room = size + 2 * padding - windows.extent(kernel, dilation)
            count = (room + stride - 1 if args["ceil_mode"] else room) // stride + 1
            # The last window must start inside the input or its leading padding.
            starts_outside = args["ceil_mode"] and (count - 1) * stride >= size + padding
            sizes.append(count - 1 if starts_outside else count)
        return sizes

    def pooled_shape(self, args: Args) -> Shape:
        return (*args["self"].spec.shape[: -self.dims], *self.pooled_sizes(args))

    def members(self, args: Args) -> Array:
        """Whether each window, by row, holds each place of an input plane, by column."""
        members = np.ones((1, 1), bool)
        for axis, count in zip(self.axes(args), self.pooled_sizes(args), strict=True):
            size, kernel, stride, padding, dilation = axis
            taps = np.add.outer(np.arange(count) * stride - padding, np.arange(kernel) * dilation)
            members = np.kron(members, (taps[..., None] == np.arange(size)).any(axis=1))
        return members

    def rules(self, *more: Rule) -> Sequence[Rule]:
        def count(args: Args) -> int:
            return self.dims

        kernel_fits = usually(
            "kernel-within-input",
            lambda args: all(kernel <= size for size, kernel, *_ in self.axes(args)),
        )
        return (
            illegal.has_rank("self", self.dims + 1, self.dims + 2),
            *windows.size_rules("kernel_size", 1, count),
            *windows.size_rules("stride", 1, count, may_be_empty=True),
            *windows.size_rules("padding", 0, count),
            *(windows.size_rules("dilation", 1, count) if self.dilates else ()),
            windows.only_batch_empty("self", self.dims),
            rule(
                "padding-within-half-a-kernel",
                lambda args: all(pad <= kernel // 2 for _, kernel, _, pad, _ in self.axes(args)),
                lambda draw, args: {"padding": (max(args["kernel_size"]) // 2 + 1,)},
            ),
            rule(
                "output-not-empty",
                lambda args: min(self.pooled_sizes(args)) > 0,
                lambda draw, args: {
                    "kernel_size": (max(args["self"].shape[-self.dims :]) + 8,),
                    "ceil_mode": False,
                },
            ),
            *more,
            *([kernel_fits] if self.kernel_must_fit else []),
            illegal.usually_floats("self"),
        )
