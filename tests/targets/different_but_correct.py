"""Numeric ops written unlike ATen: in float64, in another order, or with other ties."""

import torch

aten = torch.ops.aten


def wide(value):
    """Contiguous too, since eager misreads some strides in float64 as well."""
    if not isinstance(value, torch.Tensor):
        return value
    return (value.double() if value.is_floating_point() else value).contiguous()


def check(op, *args):
    """What eager should refuse and does not."""
    if op is aten.convolution.default and args[2] is not None:
        channels = args[1].shape[1] * args[8] if args[6] else args[1].shape[0]
        assert (args[2].dtype, args[2].shape) == (args[0].dtype, (channels,))
    if op is aten.avg_pool2d_backward.default:
        assert args[0].shape[:-2] == args[1].shape[:-2]
    if op is aten._native_batch_norm_legit.no_stats:
        assert all(each is None or each.numel() == args[0].shape[1] for each in args[1:3])


def in_float64(op, formula=None):
    """Eager checks the call and says which dtypes to return; the values are our own."""

    def kernel(*args, **options):
        check(op, *args)
        like = op(*args, **options)
        likes = like if isinstance(like, tuple) else (like,)
        if not likes[0].is_floating_point():
            return like
        if options.get("dtype"):
            options["dtype"] = torch.float64
        args = [a.double() if isinstance(a, torch.Tensor) and formula else wide(a) for a in args]
        results = (formula or op)(*args, **options)
        results = results if isinstance(results, tuple) else (results,)
        return [
            each.to(other.dtype).contiguous() for each, other in zip(results, likes, strict=True)
        ]

    return kernel


def backwards(op):
    def formula(values, dim, *rest, **options):
        return op(values.flip(dim or list(range(values.dim()))), dim, *rest, **options)

    return formula


def softmax(values, dim, half_to_float):
    if not values.numel():
        return values
    exponentials = (values - values.amax(dim, keepdim=True)).exp()
    return exponentials / exponentials.sum(dim, keepdim=True)


def matmul(left, right):
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).flip(-2).sum(-2)


def last_of_ties(op):
    def kernel(values, *args):
        dim = args[1] if op is aten.topk.default else args[0]
        op(values, *args)
        chosen, indices = op(values.flip(dim), *args)
        size = values.shape[dim] if values.dim() else 1
        return chosen.contiguous(), (size - 1 - indices).contiguous()

    return kernel


def find(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


FORMULAS = {
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "rsqrt": lambda x: 1 / x.sqrt(),
    "log2": lambda x: x.log() / 0.6931471805599453,
    "log10": lambda x: x.log() / 2.302585092994046,
    "tan": lambda x: x.sin() / x.cos(),
    "add.Tensor": lambda a, b, alpha: b * alpha + a,
    "sub.Tensor": lambda a, b, alpha: -(b * alpha - a),
    "mul.Tensor": lambda a, b: b * a,
    "sum.dim_IntList": backwards(aten.sum.dim_IntList),
    "mean.dim": backwards(aten.mean.dim),
    "_softmax": softmax,
    "mm": matmul,
    "bmm": matmul,
}
WIDENED = (
    "exp expm1 log log1p sqrt sin cos tanh erf asinh atan2 gelu elu leaky_relu div.Tensor "
    "pow.Tensor_Scalar remainder.Scalar cumsum prod.dim_int var.correction _log_softmax addmm "
    "scatter_add index_put convolution avg_pool2d native_layer_norm native_group_norm "
    "_native_batch_norm_legit.no_stats upsample_bilinear2d.vec grid_sampler_2d "
    "_adaptive_avg_pool2d avg_pool2d_backward col2im scatter_reduce.two _cdist_forward "
    "glu logit linear"
)

KERNELS = {
    **{f"aten.{name}": in_float64(find(name), formula) for name, formula in FORMULAS.items()},
    **{f"aten.{name}": in_float64(find(name)) for name in WIDENED.split()},
    **{f"aten.{name}": last_of_ties(find(name)) for name in ("sort", "topk")},
}
