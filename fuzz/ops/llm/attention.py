"""Scaled dot product attention."""

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import (
    BreakableRule,
    cropped,
    other_size,
    rule,
    usually,
    with_shape,
)
from opwitness.fuzz.ops.llm import attention_inputs
from opwitness.fuzz.ops.llm.attention_bound import (
    Operands,
    attention_tolerance,
    causal_bias,
    with_heads,
)
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Draw, Shape, Spec, Tensor, Trait
from opwitness.model.dtypes import FLOATS, HALVES
from opwitness.oracles.numerics.reference_calls import widened

_INPUTS = ("query", "key", "value")


def _calls(draw: Draw) -> Args:
    dtype, rank = draw.pick(FLOATS), draw.pick((4,) * 9 + (3, 2, 5))
    scale = attention_inputs.scales(draw)
    masking = draw.pick(("none", "causal", "boolean", "added"))
    is_grouped, is_mask_wide = rank > 2 and draw.chance(0.4), dtype in HALVES and draw.chance(0.2)
    sizes = attention_inputs.sizes(draw, is_grouped=is_grouped)
    value_width = draw.size(empty=0.02, wide=0) if draw.chance(0.15) else sizes.width

    def shape(heads: int, *last: int) -> Shape:
        return (1, sizes.batch, heads, *last)[-rank:]

    given = attention_inputs.projections(
        draw,
        dtype,
        shape(sizes.heads, sizes.queries, sizes.width),
        shape(sizes.key_heads, sizes.keys, sizes.width),
        shape(sizes.key_heads, sizes.keys, value_width),
    )
    args: Args = dict(zip(_INPUTS, given, strict=True))
    if masking in ("boolean", "added"):
        scores = shape(sizes.heads, sizes.queries, sizes.keys)
        mask_dtype = "bool" if masking == "boolean" else "float32" if is_mask_wide else dtype
        args["attn_mask"] = attention_inputs.masks(draw, mask_dtype, _mask_shapes(draw, scores))
    return args | {"is_causal": masking == "causal", "scale": scale, "enable_gqa": is_grouped}


def _mask_shapes(draw: Draw, scores: Shape) -> Shape:
    *leading, queries, keys = scores
    kept = leading[draw.pick((0, 0, 0, len(leading), len(leading), 1)) :]
    shared = [1 if draw.chance(0.4) else size for size in kept]
    return (*shared, 1 if draw.chance(0.2) else queries, 1 if draw.chance(0.03) else keys)


def _operands(args: Args) -> Operands:
    query, key, value = (args[name].values for name in _INPUTS)
    if args["enable_gqa"]:
        key, value = (with_heads(each, query.shape[-3]) for each in (key, value))
    if mask := args["attn_mask"]:
        bias = np.where(mask.values, 0, -np.inf) if mask.dtype == "bool" else mask.values
    elif args["is_causal"]:
        bias = causal_bias(query.shape[-2], key.shape[-2])
    else:
        bias = np.zeros((1, 1))
    return Operands(query, key, value, bias, args["scale"] or query.shape[-1] ** -0.5)


def _reference_call(args: Args) -> Args:
    """Sliced inputs keep eager off its fused kernel, which is then judged by the plain formula."""
    wide = widened(args)
    return wide | {name: wide[name].sliced() for name in _INPUTS}


def _leading(args: Args, name: str) -> Shape:
    """A tensor's batch and heads, once grouped heads are repeated."""
    shape: Shape = args[name].shape
    return (*shape[:-3], args["query"].shape[-3]) if args["enable_gqa"] else shape[:-2]


def _batch(args: Args) -> Shape | None:
    return operands.broadcast_shape(*(Spec.contiguous("bool", _leading(args, n)) for n in _INPUTS))


def _has_matrices(name: str) -> BreakableRule:
    return rule(
        f"{name}-rank",
        lambda args: args[name].ndim >= (3 if args["enable_gqa"] else 2),
        illegal.reshaping(name, lambda shape: shape[-1:]),
    )


def _heads_divide(args: Args) -> bool:
    if not args["enable_gqa"]:
        return True
    heads, *shared = (args[name].shape[-3] for name in _INPUTS)
    return all(each == heads or (each and heads % each == 0) for each in shared)


def _with_sizes(args: Args, dim: int, **sizes: int) -> Args:
    def resized(tensor: Tensor, size: int) -> Tensor:
        return with_shape(tensor, (*tensor.shape[:dim], size, *tensor.shape[dim + 1 :]))

    return {name: resized(args[name], size) for name, size in sizes.items()}


def _ungrouped_heads(draw: Draw, args: Args) -> Args | None:
    if not args["enable_gqa"]:
        return None
    heads = args["query"].shape[-3]
    wrong = draw.pick((heads + 1, 2 * heads, max(heads - 1, 2)))
    return _with_sizes(args, -3, key=wrong, value=wrong)


def _unequal_batches(draw: Draw, args: Args) -> Args | None:
    if (leading := args["query"].ndim - (3 if args["enable_gqa"] else 2)) < 1:
        return None
    mine, theirs = draw.pick(((2, 3), (3, 2), (4, 2)))
    return _with_sizes(args, draw.integer(0, leading - 1), query=mine, key=theirs, value=theirs)


def _has_usual_batch(args: Args) -> bool:
    shapes = {_leading(args, name) for name in _INPUTS}
    return len(shapes) == 1 and args["key"].shape[:-2] == args["value"].shape[:-2]


def _has_usual_mask(args: Args) -> bool:
    mask, dtype = args["attn_mask"], args["query"].dtype
    dtypes = ("bool", dtype, "float32" if dtype in HALVES else dtype)
    return mask is None or (mask.ndim >= 2 and mask.dtype in dtypes)


def _scores_shape(args: Args) -> Shape:
    return (*(_batch(args) or ()), args["query"].shape[-2], args["key"].shape[-2])


SCALE_POSITIVE = usually("scale-positive", lambda a: a["scale"] is None or 0 < a["scale"] < 2**16)
_RULES = (
    *map(_has_matrices, _INPUTS),
    illegal.shares_dtype("key", "query"),
    illegal.shares_dtype("value", "query"),
    illegal.usually_floats("query"),
    rule(
        "key-as-wide-as-query",
        lambda args: args["key"].shape[-1] == args["query"].shape[-1],
        other_size("key", -1),
        repairs=lambda a: {"key": cropped(a["key"], (*a["key"].shape[:-1], a["query"].shape[-1]))},
    ),
    rule(
        "value-for-each-key",
        lambda args: args["value"].shape[-2] == args["key"].shape[-2],
        other_size("value", -2),
        repairs=lambda a: {
            "value": cropped(a["value"], (*a["key"].shape[:-1], a["value"].shape[-1]))
        },
    ),
    rule("key-heads-divide-query-heads", _heads_divide, _ungrouped_heads),
    rule("batches-broadcast", lambda args: _batch(args) is not None, _unequal_batches),
    illegal.has_dtype("attn_mask", ("bool", *FLOATS), ("int64", "uint8")),
    operands.broadcasts_to("attn_mask", _scores_shape),
    # Eager broadcasts the batch and the heads, which its documentation does not promise.
    usually("usual-batch", _has_usual_batch),
    usually("usual-mask", _has_usual_mask),
    # The documentation forbids the two together, but eager's fused kernel applies both.
    rule(
        "mask-or-causal",
        lambda args: not (args["attn_mask"] and args["is_causal"]),
        illegal.setting(is_causal=True),
        enforced=False,
    ),
    usually("heads-not-empty", lambda args: args["query"].shape[-1]),
    SCALE_POSITIVE,
    illegal.usual_options(dropout_p=0.0),
)


def _has_blind_query(args: Args) -> bool:
    return bool(args["attn_mask"] and (_operands(args).bias == -np.inf).all(axis=-1).any())


_TRAITS = (
    Trait(
        "grouped-heads",
        lambda a: a["enable_gqa"] and a["key"].shape[-3] != a["query"].shape[-3],
        implies=("enable_gqa",),
    ),
    Trait(
        "unequal-counts-of-queries-and-keys",
        lambda a: a["is_causal"] and a["query"].shape[-2] != a["key"].shape[-2],
    ),
    Trait("a-query-that-sees-no-key", _has_blind_query),
    Trait("values-of-another-width", lambda a: a["value"].shape[-1] != a["key"].shape[-1]),
)

OPS = (
    aten(
        "scaled_dot_product_attention",
        "attention",
        _calls,
        _RULES,
        attention_tolerance(_operands),
        reference_call=_reference_call,
        traits=_TRAITS,
    ),
)
