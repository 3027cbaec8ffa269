"""Where a tensor's elements lie in its storage."""

from collections.abc import Sequence
from functools import lru_cache

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.factors import LAYOUT
from opwitness.model.argument_limits import CHANNELS_LAST, CONTIGUOUS, NEAR, STRIDED
from opwitness.model.dtypes import DTYPES
from opwitness.model.limits import MAX_FAR_ELEMENTS
from opwitness.model.routes import FAR_STRIDED, ODDLY_STRIDED
from opwitness.model.tensor import Shape, Spec, channels_last, channels_last_spec, dense_strides

LAYOUTS = ("transposed", "channels-last", "sliced", "expanded", ODDLY_STRIDED)

# Below these ranks a layout is impossible, or the same as another.
_LEAST_RANKS = dict.fromkeys(LAYOUT.levels[2:], 1) | {
    "transposed": 2,
    "expanded in front": 2,
    "expanded behind": 2,
    "padded rows": 2,
    "padded rows with an offset": 2,
    "padded columns": 2,
    "channels-last": 3,
    "permuted": 3,
    "padded planes": 3,
}
# Each element of a far tensor may cost a page, so only `--far` spreads larger ones.
_MOST_USUAL_FAR_ELEMENTS = 400


def layouts(draw: Draw, dtype: str, shape: Sequence[int], *, writable: bool = False) -> Spec:
    """Mostly contiguous; else permuted, padded, expanded, offset or far, alone or together."""
    shape = tuple(shape)
    plain = Spec.contiguous(dtype, shape)
    if (supported := draw.supported.all_layouts) == {CONTIGUOUS}:
        return plain
    if draw.space.dim_orders or supported.isdisjoint((NEAR, STRIDED)):
        last = channels_last_spec(dtype, shape)
        if last and draw.space.dim_orders and last.dim_order != channels_last(len(shape)):
            last = None  # Export would give it another order, which no kernel takes.
        share = 0.9 if draw.prefers_channels_last else 0.05
        is_last = last and (supported == {CHANNELS_LAST} or draw.chance(share))
        return last if last and is_last else plain
    far = draw.space.far if STRIDED in supported else "never"
    if far == "often" and 1 < plain.numel <= MAX_FAR_ELEMENTS and draw.chance(0.2):
        return _far(draw, plain)
    last = draw.last_layout
    can_be_far = far != "never" and 1 < plain.numel <= _MOST_USUAL_FAR_ELEMENTS
    can_be_alike = bool(last and len(last.shape) == len(shape) and not last.is_far)
    can_be_alike = can_be_alike and not (writable and last and last.may_overlap)
    level = draw.level(LAYOUT, _unfit(len(shape), 1 in shape, writable, can_be_far, can_be_alike))
    if level == "contiguous":
        return plain
    draw.last_layout = _laid_out(draw, level, plain, writable)
    return draw.last_layout


def within(spec: Spec, supported: Sequence[str]) -> Spec:
    """A drawn layout, or else the one that `layouts` might have drawn among the supported."""
    if not supported or STRIDED in supported or (NEAR in supported and not spec.is_far):
        return spec
    is_last = CHANNELS_LAST in supported and (spec.is_channels_last or CONTIGUOUS not in supported)
    last = channels_last_spec(spec.dtype, spec.shape) if is_last else None
    return last or Spec.contiguous(spec.dtype, spec.shape)


@lru_cache(maxsize=256)
def _unfit(rank: int, has_unit: bool, writable: bool, far: bool, alike: bool) -> frozenset[str]:
    fits = {"odd unit strides": has_unit, "far": far, "like the last": alike}
    fits |= {name: not writable for name in LAYOUT.levels if name.startswith("expanded")}
    names = (k for k, least in _LEAST_RANKS.items() if rank < least or not fits.get(k, True))
    return frozenset(names)


def _laid_out(draw: Draw, level: str, plain: Spec, writable: bool) -> Spec:
    dtype, shape, rank = plain.dtype, plain.shape, len(plain.shape)
    if level == "far":
        return _far(draw, plain)
    if level == "mixed":
        return _mixed(draw, dtype, shape, writable)
    if level == "like the last" and (last := draw.last_layout):
        alike = last if last.shape == shape else restride(last, shape)
        return Spec(dtype, shape, alike.strides, alike.offset)
    offset = draw.integer(1, 9) if level.endswith("offset") else 0
    return Spec(dtype, shape, _strides(draw, level, shape) if rank else (), offset)


def _strides(draw: Draw, level: str, shape: Shape) -> Shape:
    """The strides of a view: of a larger tensor, a smaller one, or one in another order."""
    rank, whole = len(shape), list(shape)
    order: Sequence[int] = range(rank)
    if level in ("transposed", "padded columns"):
        order = (*range(rank - 2), rank - 1, rank - 2)
    elif level in ("channels-last", "permuted"):
        order = _shuffled(draw, rank) if level == "permuted" else channels_last(rank)
    elif level == "stepped":
        step = draw.integer(2, 3)
        return tuple(step * stride for stride in dense_strides(shape))
    elif level == "odd unit strides":
        pairs = zip(shape, dense_strides(shape), strict=True)
        return tuple(draw.pick((1, 7, 64)) if size == 1 else stride for size, stride in pairs)
    elif level.startswith("expanded"):
        repeated = _expanded_dims(draw, level, rank)
        whole = [1 if dim in repeated else size for dim, size in enumerate(shape)]
        strides = zip(whole, shape, dense_strides(whole), strict=True)
        return tuple(stride if held == size else 0 for held, size, stride in strides)
    if level.startswith("padded"):
        dim = draw.integer(1, rank - 2) if level == "padded planes" else order[-1]
        whole[dim] += draw.pick((1, 2, 3, max(shape[dim], 1), 8 - shape[dim] % 8))
    return dense_strides(whole, order)


def _expanded_dims(draw: Draw, level: str, rank: int) -> Sequence[int]:
    if level == "expanded":
        first = draw.integer(0, rank - 1)
        return [dim for dim in range(rank) if dim == first or draw.chance(0.3)]
    split = draw.integer(1, rank - 1) if draw.chance(0.4) else 1
    return range(split) if level == "expanded in front" else range(split, rank)


def _mixed(draw: Draw, dtype: str, shape: Shape, writable: bool) -> Spec:
    rank = len(shape)
    order = _orders(draw, rank) if rank > 1 and draw.chance(0.6) else range(rank)
    sliced, expanded = draw.chance(0.7), not writable and draw.chance(0.3)
    strides = [0] * rank
    step = 1
    for dim in reversed(order):
        if sliced and draw.chance(0.6):
            # Every second or third element, or rows with padding after them.
            step = step * draw.integer(2, 3) if draw.chance(0.5) else step + draw.integer(1, 3)
        if not (expanded and draw.chance(0.6)):
            strides[dim] = step
            step *= max(shape[dim], 1)
    return Spec(dtype, shape, tuple(strides), draw.integer(1, 9) if draw.chance(0.5) else 0)


def _far(draw: Draw, plain: Spec) -> Spec:
    """A layout whose offsets overflow 32 bits.

    Some do so only in bytes, or only if signed, since a kernel may turn to wide indices past that.
    """
    dims = [dim for dim, size in enumerate(plain.shape) if size > 1]
    in_bytes = 2**32 // DTYPES[plain.dtype].size
    reach = draw.pick((2**32, 2**32, 2**31, in_bytes, in_bytes // 2))
    return _spread(plain, dims[0] if draw.chance(0.4) else draw.pick(dims), reach)


def _spread(spec: Spec, dim: int, reach: int) -> Spec:
    """Stretch one stride, so that the last element lies more than `reach` from the first."""
    if not 1 < spec.numel <= MAX_FAR_ELEMENTS or spec.shape[dim] < 2:
        return spec
    strides = list(spec.strides)
    strides[dim] = reach // (spec.shape[dim] - 1) + spec.numel
    return Spec(spec.dtype, spec.shape, tuple(strides))


def _orders(draw: Draw, rank: int) -> Sequence[int]:
    if rank == 2:
        return (1, 0)
    return _shuffled(draw, rank) if draw.chance(0.5) else channels_last(rank)


def _shuffled(draw: Draw, rank: int) -> Sequence[int]:
    dims = list(range(rank))
    return [dims.pop(draw.integer(0, len(dims) - 1)) for _ in range(rank)]


def layout_of(spec: Spec) -> str | None:
    """One of `LAYOUTS`, `FAR_STRIDED`, or `None` for the strides that `torch.empty` gives."""
    shape = spec.shape
    if spec.strides == dense_strides(shape):
        return None
    if spec.is_far:
        return FAR_STRIDED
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
        reach = min(1 << spec.span.bit_length() - 1, 2**32)
        return _spread(Spec.contiguous(spec.dtype, shape), spec.dim_order[0], reach)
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
