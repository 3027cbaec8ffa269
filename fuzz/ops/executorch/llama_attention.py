"""ExecuTorch's attention over a cache, on tensors of the shape [batch, tokens, heads, width]."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import rule, usually, with_shape
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.executorch.llama_cache import start_rules
from opwitness.fuzz.ops.executorch.references import llama as references
from opwitness.fuzz.ops.llm import attention_inputs
from opwitness.fuzz.ops.llm.attention import SCALE_POSITIVE
from opwitness.fuzz.ops.llm.attention_bound import (
    Operands,
    attention_tolerance,
    causal_bias,
    with_heads,
)
from opwitness.fuzz.ops.llm.attention_inputs import Sizes
from opwitness.fuzz.ops.llm.cache import fits_cache
from opwitness.fuzz.ops.llm.error_bounds import seldom_extreme
from opwitness.fuzz.ops.llm.references import like_first
from opwitness.fuzz.ops.record import llama_op
from opwitness.fuzz.ops.types import Args, Array, Draw, Rule, Shape, Trait
from opwitness.model.dtypes import HALVES
from opwitness.oracles.numerics.tolerances import EXACT
from opwitness.oracles.op_spec import StandIn

_DTYPES = ("float32", "float32", *HALVES)
_INPUTS = ("query", "key", "value")
_GRIDS = {f"{name[0]}_{part}": name for name in _INPUTS for part in ("zero_points", "scales")}


def _options(draw: Draw) -> tuple[Args, Sizes]:
    """The arguments that all these ops have, and sizes in which `keys` is the cache's capacity."""
    masking, scale = draw.pick(("causal", "causal", "mask", "none")), attention_inputs.scales(draw)
    unused = draw.pick((0, 0, 1, 5))
    sizes = attention_inputs.sizes(draw, is_grouped=draw.chance(0.4), empty=0)
    sizes = sizes._replace(queries=min(sizes.queries, sizes.keys) or 1, keys=sizes.keys + unused)
    args: Args = {"start_pos": sizes.keys - unused - sizes.queries, "scale": scale}
    if masking == "mask":
        args["attn_mask"] = attention_inputs.masks(draw, "float32", (sizes.queries, sizes.keys))
    return args | {"is_causal": masking == "causal"}, sizes


def _shapes(sizes: Sizes) -> list[Shape]:
    cache = (sizes.batch, sizes.keys, sizes.key_heads, sizes.width)
    return [(sizes.batch, sizes.queries, sizes.heads, sizes.width), cache, cache]


def _plain_calls(draw: Draw) -> Args:
    dtype, (args, sizes) = draw.pick(_DTYPES), _options(draw)
    given = attention_inputs.projections(draw, dtype, *_shapes(sizes))
    return args | dict(zip(_INPUTS, given, strict=True))


def _updating_calls(draw: Draw) -> Args:
    args = _plain_calls(draw)
    query, cache = args["query"].spec, args["key"].spec
    shape = (*query.shape[:2], *cache.shape[2:])
    new = {name: tensors(draw, query.dtype, shape) for name in ("key", "value")}
    caches = {f"{name}_cache": args[name] for name in new}
    return args | caches | seldom_extreme(draw, new, query.dtype) | {"seq_len": shape[1]}


def _quantized_calls(draw: Draw) -> Args:
    is_seq_at_dim_2, step = draw.chance(0.5), draw.pick((2**-6, 2**-6, 2**-10, 2**-3))
    args, sizes = _options(draw)
    for name, (batch, tokens, heads, width) in zip(_INPUTS, _shapes(sizes), strict=True):
        leading = (batch, heads, tokens) if is_seq_at_dim_2 else (batch, tokens, heads)
        size = (draw.n_payloads, math.prod(leading))
        zeros = (below(draw.rng, size, 256) - 128) // draw.pick((256, 16, 1))
        scales = step * draw.rng.uniform(0.25, 1, size)
        args[name] = tensors(draw, "int8", (*leading, width))
        args[f"{name[0]}_zero_points"] = tensors(draw, "int8", (*leading, 1), zeros)
        args[f"{name[0]}_scales"] = tensors(draw, "float32", (*leading, 1), scales)
    return args | {"is_seq_at_dim_2": is_seq_at_dim_2}


def _token_dim(args: Args) -> int:
    return 2 if args.get("is_seq_at_dim_2") else 1


def _tokens(args: Args, name: str) -> int:
    return int(args[name].shape[_token_dim(args)])


def _heads(args: Args, name: str) -> int:
    return int(args[name].shape[3 - _token_dim(args)])


def _attended(args: Args, name: str) -> Array:
    """An operand as [batch, heads, tokens, width], dequantized or written into its cache."""
    values = args[name].values
    if scales := args.get(f"{name[0]}_scales"):
        values = (values - args[f"{name[0]}_zero_points"].values) * scales.values
    if cache := args.get(f"{name}_cache"):
        new, values = values, cache.values.copy()
        values[:, args["start_pos"] : args["start_pos"] + new.shape[1]] = new
    return np.asarray(values.swapaxes(2, _token_dim(args)))


def _operands(args: Args) -> Operands:
    query, key, value = (_attended(args, name) for name in _INPUTS)
    _, heads, tokens, width = query.shape
    if args["attn_mask"]:
        bias = args["attn_mask"].values
    else:
        keys = args["start_pos"] + tokens
        key, value = key[:, :, :keys], value[:, :, :keys]
        bias = causal_bias(tokens, keys, args["start_pos"] if args["is_causal"] else keys)
    key, value = with_heads(key, heads), with_heads(value, heads)
    return Operands(query, key, value, bias, args["scale"] or width**-0.5, _token_dim(args) == 1)


def _operand_names(args: Args) -> list[str]:
    return [name for name in (*_INPUTS, "key_cache", "value_cache", *_GRIDS) if args.get(name)]


def _has_four_dimensions(args: Args) -> bool:
    return all(args[name].ndim == 4 for name in _operand_names(args))


def _with_other_rank(draw: Draw, args: Args) -> Args:
    name = draw.pick(_operand_names(args))
    return {name: illegal.with_rank(draw, args[name], draw.pick((3, 5, 2)))}


def _after_ranks(rules: Sequence[Rule]) -> list[Rule]:
    """One rule for the ranks, and then these, which say nothing of a call that breaks it."""

    def guarded(each: Rule) -> Rule:
        return replace(each, holds=lambda args: not _has_four_dimensions(args) or each.holds(args))

    return [rule("four-dimensions", _has_four_dimensions, _with_other_rank), *map(guarded, rules)]


def _with_query_heads(draw: Draw, args: Args) -> Args:
    shape = list(args["query"].shape)
    shape[3 - _token_dim(args)] += draw.pick((1, -1))
    return {"query": with_shape(args["query"], shape)}


def _shared_rules(key: str, value: str) -> list[Rule]:
    """`key` and `value` name the arguments that are attended to."""

    def query_shape(args: Args) -> Shape:
        return (args[key].shape[0], *args["query"].shape[1:3], args[key].shape[3])

    return [
        illegal.shares_dtype(key, "query"),
        illegal.shares_dtype(value, "query"),
        illegal.has_shape("query", query_shape),
        illegal.has_shape(value, lambda args: args[key].shape),
        usually("not-empty", lambda args: args["query"].numel and args[key].numel),
        rule(
            "key-heads-divide-query-heads",
            lambda args: _heads(args, "query") % _heads(args, key) == 0,
            _with_query_heads,
        ),
        *start_rules(lambda args: _tokens(args, key) - _tokens(args, "query"), is_used=_is_placed),
        illegal.has_shape("attn_mask", lambda args: (_tokens(args, "query"), _tokens(args, key))),
        illegal.has_dtype("attn_mask", ("float32",), ("bool", "float64"), enforced=False),
        rule(
            "mask-or-causal",
            lambda args: not (args["attn_mask"] and args["is_causal"]),
            illegal.setting(is_causal=True),
        ),
        SCALE_POSITIVE,
        illegal.usual_options(drpout_p=0.0),
    ]


def _is_placed(args: Args) -> bool:
    """Whether `start_pos` matters. A mask stands in for it, unless a cache is written."""
    return args["attn_mask"] is None or "key_cache" in args


def _grid_shape(name: str) -> Callable[[Args], Shape]:
    return lambda args: (*args[_GRIDS[name]].shape[:3], 1)


def _has_usual_scales(args: Args) -> bool:
    scales = np.concatenate([args[f"{name[0]}_scales"].numbers() for name in _INPUTS])
    return bool(((scales >= 2**-20) & (scales <= 2**10)).all())


_FLOAT_QUERY = illegal.usual_tensor("query", _DTYPES)
_UPDATING_RULES = (
    *_shared_rules("key_cache", "value_cache"),
    fits_cache("key", "key_cache"),
    illegal.has_shape("value", lambda args: args["key"].shape),
    illegal.shares_dtype("key", "query"),
    illegal.shares_dtype("value", "query"),
    rule(
        "seq-len-counts-the-tokens",
        lambda args: args["seq_len"] == args["query"].shape[1] == args["key"].shape[1],
        lambda draw, args: {"seq_len": args["seq_len"] + draw.pick((-1, 1))},
        enforced=False,
        repairs=lambda args: {"seq_len": args["query"].shape[1]},
    ),
    _FLOAT_QUERY,
)
_QUANTIZED_RULES = (
    *_shared_rules("key", "value"),
    illegal.usual_tensor("query", ("int8",)),
    rule(
        "scales-and-zero-points-given",
        lambda args: all(args[name] for name in _GRIDS),
        lambda draw, args: {draw.pick(list(_GRIDS)): None},
    ),
    *(illegal.has_shape(name, _grid_shape(name)) for name in _GRIDS),
    *(illegal.usual_tensor(name, ("float32" if "scales" in name else "int8",)) for name in _GRIDS),
    usually("usual-scales", _has_usual_scales),
)
_TOLERANCE = attention_tolerance(_operands)
_TRAITS = (Trait("grouped-heads", lambda args: _heads(args, "query") != _heads(args, "key")),)

OPS = (
    llama_op(
        "custom_sdpa",
        _plain_calls,
        _after_ranks((*_shared_rules("key", "value"), _FLOAT_QUERY)),
        _TOLERANCE,
        StandIn(references.custom_sdpa, like_first),
        traits=_TRAITS,
    ),
    llama_op(
        "sdpa_with_kv_cache",
        _updating_calls,
        _after_ranks(_UPDATING_RULES),
        (_TOLERANCE, EXACT, EXACT),
        StandIn(references.sdpa_with_kv_cache, like_first),
        traits=_TRAITS,
    ),
    llama_op(
        "custom_quantized_sdpa",
        _quantized_calls,
        _after_ranks(_QUANTIZED_RULES),
        _TOLERANCE,
        StandIn(references.custom_quantized_sdpa, references.fake_custom_quantized_sdpa),
        may_cast_output=True,
        traits=_TRAITS,
    ),
)
