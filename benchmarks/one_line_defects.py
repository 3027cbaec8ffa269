"""Kernels that are eager but for one realistic slip each, to measure what the search finds."""

import torch

aten = torch.ops.aten


def floats(tensor):
    return tensor.is_floating_point()


def narrow(tensor):
    """Through float32, as a kernel that casts every dtype to `float` would."""
    return tensor.float().to(tensor.dtype)


def as_if_contiguous(tensor):
    fits = (
        tensor.numel()
        <= tensor.untyped_storage().nbytes() // tensor.element_size() - tensor.storage_offset()
    )
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride()) if fits else tensor


def last_extreme(x, dim, keepdim):
    count = x.numel() if dim is None else (x.shape[dim] if x.dim() else 1)
    return (
        count - 1 - aten.argmax(x.flip(list(range(x.dim())) if dim is None else dim), dim, keepdim)
    )


def naive_variance(x, dim, correction, keepdim):
    squares, mean = (x * x).mean(dim, keepdim), x.mean(dim, keepdim)
    count = x.numel() / max(mean.numel(), 1)
    return (
        (squares - mean * mean)
        * count
        / max(count - (1 if correction is None else correction), 1e-9)
    )


SLIPS = {
    "abs.default": lambda x: torch.where(x < -1, -x, x),
    "round.default": lambda x: (x + 0.5).floor() if floats(x) else x,
    "sign.default": lambda x: torch.where(x < 0, -1, 1),
    "relu.default": lambda x: torch.where(x > 0, x, 0),
    "expm1.default": lambda x: x.exp() - 1,
    "log1p.default": lambda x: (1.0 + x).log(),
    "sqrt.default": lambda x: x.float().sqrt(),
    "tanh.default": lambda x: ((2.0 * x).exp() - 1) / ((2.0 * x).exp() + 1),
    "gelu.default": lambda x, approximate: aten.gelu(x, approximate="tanh"),
    "elu.default": lambda x, alpha, scale, input_scale: aten.elu(x, alpha, scale),
    "add.Tensor": lambda a, b, alpha: aten.add(b, a, alpha=alpha),
    "mul.Tensor": lambda a, b: as_if_contiguous(a) * b,
    "remainder.Tensor": lambda a, b: aten.fmod(a, b),
    "floor_divide.default": lambda a, b: aten.div(a, b, rounding_mode="trunc"),
    "maximum.default": lambda a, b: torch.where(a > b, a, b),
    "eq.Tensor": lambda a, b: narrow(a) == narrow(b),
    "ge.Scalar": lambda a, b: ~(a < b),
    "clamp.default": lambda x, low, high: (
        x.clamp(None, high).clamp(low) if None not in (low, high) else x.clamp(low, high)
    ),
    "sum.dim_IntList": lambda x, dim, keepdim, dtype: narrow(
        aten.sum(x, dim, keepdim, dtype=dtype)
    ),
    "cumsum.default": lambda x, dim, dtype: aten.cumsum(x, abs(dim) % max(x.dim(), 1), dtype=dtype),
    "amax.default": lambda x, dim, keepdim: aten.amax(x, dim, keepdim).clamp(min=0),
    "argmax.default": last_extreme,
    "var.correction": naive_variance,
    "_softmax.default": lambda x, dim, half: x.exp() / x.exp().sum(dim, keepdim=True),
    "topk.default": lambda x, k, dim, largest, order: aten.topk(
        x, k, dim, largest or k == 1, order
    ),
    "gather.default": lambda x, dim, index, sparse_grad: aten.gather(
        as_if_contiguous(x), dim, index
    ),
    "scatter_add.default": lambda x, dim, index, src: (
        x + torch.zeros_like(x).scatter(dim, index, src)
    ),
    "index.Tensor": lambda x, indices: aten.index(
        x, [i if i is None else i.clamp(min=0) for i in indices]
    ),
    "cat.default": lambda parts, dim: aten.cat([part.to(parts[0].dtype) for part in parts], dim),
    "roll.default": lambda x, shifts, dims: aten.roll(x, [min(shift, 4) for shift in shifts], dims),
    "tril.default": lambda x, diagonal: aten.tril(x, abs(diagonal)),
    "constant_pad_nd.default": lambda x, pad, value: aten.constant_pad_nd(
        x, pad, value if value == value else 0
    ),
    "mm.default": lambda a, b: aten.mm(a[:, :2048], b[:2048]),
    "addmm.default": lambda c, a, b, beta, alpha: c * beta + aten.mm(a, b) * alpha,
    "avg_pool2d.default": lambda x, k, s, p, ceil, pad, divisor: aten.avg_pool2d(
        x, k, s, p, ceil, True, divisor
    ),
    "convolution.default": lambda x, w, b, *rest: aten.convolution(
        x, w, b if rest[-1] == 1 else None, *rest
    ),
    "native_layer_norm.default": lambda x, shape, w, b, eps: aten.native_layer_norm(
        x, shape, w, b, 1e-5
    ),
}


def with_slip(name, slip):
    """Eager checks the call and gives the dtypes, so that only the values can be wrong."""
    packet, overload = name.split(".")
    op = getattr(getattr(aten, packet), overload)

    def kernel(*args, **options):
        right = op(*args, **options)
        try:
            wrong = slip(*args, **options)
        except (RuntimeError, TypeError):
            return right
        return wrong if isinstance(right, tuple) else wrong.to(right.dtype).contiguous()

    return kernel


KERNELS = {f"aten.{name}": with_slip(name, slip) for name, slip in SLIPS.items()}
