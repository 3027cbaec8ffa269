"""Where a tensor's elements lie in its storage."""

from collections.abc import Sequence

from opwitness.fuzz.generation.draw import Draw
from opwitness.model.limits import MAX_FAR_ELEMENTS
from opwitness.model.routes import ODDLY_STRIDED
from opwitness.model.tensor import Spec, channels_last, channels_last_spec, dense_strides

LAYOUTS = ("transposed", "channels-last", "sliced", "expanded", ODDLY_STRIDED)
FAR = "far-strided"


def layouts(draw: Draw, dtype: str, shape: Sequence[int], *, writable: bool = False) -> Spec:
    """Mostly contiguous; else permuted, sliced, expanded or offset, alone or together."""
    shape = tuple(shape)
    if draw.supported.layouts == ("contiguous",):
        return Spec.contiguous(dtype, shape)
    if draw.space.dim_orders or draw.supported.layouts:
        last = channels_last_spec(dtype, shape)
        if last and draw.space.dim_orders and last.dim_order != channels_last(len(shape)):
            last = None  # Export would give it another order, which no kernel takes.
        is_last = last and draw.chance(0.9 if draw.prefers_channels_last else 0.05)
        return last if last and is_last else Spec.contiguous(dtype, shape)
    if draw.space.far and draw.chance(0.2):
        return _spread(Spec.contiguous(dtype, shape), draw.integer(0, len(shape) - 1))
    if not draw.chance(0.3):
        return Spec.contiguous(dtype, shape)
    rank = len(shape)
    order = _orders(draw, rank) if rank > 1 and draw.chance(0.5) else range(rank)
    sliced, expanded = draw.chance(0.45), not writable and draw.chance(0.15)
    strides = [0] * rank
    step = 1
    for dim in reversed(order):
        if sliced and draw.chance(0.6):
            # Every second or third element, or rows with padding after them.
            step = step * draw.integer(2, 3) if draw.chance(0.5) else step + draw.integer(1, 3)
        if not (expanded and draw.chance(0.6)):
            strides[dim] = step
            step *= max(shape[dim], 1)
    return Spec(dtype, shape, tuple(strides), draw.integer(1, 9) if draw.chance(0.35) else 0)


def _spread(spec: Spec, dim: int) -> Spec:
    """Stretch one stride, so that the last element's offset does not fit in 32 bits."""
    if not 1 < spec.numel <= MAX_FAR_ELEMENTS or spec.shape[dim] < 2:
        return spec
    strides = list(spec.strides)
    strides[dim] = 2**32 // (spec.shape[dim] - 1) + spec.numel
    return Spec(spec.dtype, spec.shape, tuple(strides))


def _orders(draw: Draw, rank: int) -> Sequence[int]:
    if rank == 2:
        return (1, 0)
    if not draw.chance(0.4):
        return channels_last(rank)
    dims = list(range(rank))
    return [dims.pop(draw.integer(0, len(dims) - 1)) for _ in range(rank)]


def layout_of(spec: Spec) -> str | None:
    """One of `LAYOUTS`, `FAR`, or `None` for the strides that `torch.empty` gives."""
    shape = spec.shape
    if spec.strides == dense_strides(shape):
        return None
    if spec.is_far:
        return FAR
    if spec.is_channels_last:
        return "channels-last"
    if spec.same_strides(Spec.contiguous(spec.dtype, shape)):
        return ODDLY_STRIDED
    if spec.may_overlap:
        return "expanded"
    return "sliced" if spec.span - spec.offset > spec.numel else "transposed"


def restride(spec: Spec, shape: Sequence[int]) -> Spec:
    """The same kind of layout for another shape of the same rank, with the smallest gaps."""
    if spec.strides == dense_strides(spec.shape):
        return Spec(spec.dtype, tuple(shape), dense_strides(shape), spec.offset)
    if spec.is_far:
        return _spread(Spec.contiguous(spec.dtype, shape), spec.dim_order[0])
    last = channels_last_spec(spec.dtype, spec.shape)
    if last and spec.strides == last.strides:
        order = channels_last(len(shape))
        return Spec(spec.dtype, tuple(shape), dense_strides(shape, order), spec.offset)
    strides = [0] * len(shape)
    old_step = step = 1
    by_stride = sorted(range(len(shape)), key=lambda d: (spec.strides[d], spec.shape[d] > 1, -d))
    for dim in by_stride:
        if spec.strides[dim]:
            strides[dim] = step + (spec.strides[dim] > old_step)
            old_step = spec.strides[dim] * max(spec.shape[dim], 1)
            step = strides[dim] * max(shape[dim], 1)
    return Spec(spec.dtype, tuple(shape), tuple(strides), spec.offset)
