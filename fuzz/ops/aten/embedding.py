"""Table lookups: `embedding`, and the bags that reduce its rows."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import other_size, rule, with_element, with_shape
from opwitness.fuzz.generation.strategies.indices import bag_offsets, fill_a_bag, row_indices
from opwitness.fuzz.generation.strategies.tensors import Payloads, shapes, tensors
from opwitness.fuzz.ops.record import record
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Spec, Tensor, Trait
from opwitness.model.dtypes import FLOATS, INDEX_DTYPES, INTEGERS, cast
from opwitness.oracles.numerics.tolerances import EXACT, UNSPECIFIED, Accumulated, Tolerance
from opwitness.oracles.pytorch.internals import schema_of

SUM, MEAN, MAX = range(3)


def table_rows(args: Args) -> int:
    return int(args["weight"].shape[0])


def table_columns(args: Args) -> int:
    return int(args["weight"].shape[1]) if args["weight"].ndim > 1 else 1


def lookups(draw: Draw, rows: int, long: float = 0.01) -> Payloads:
    """Indices of any rank into a table of `rows` rows."""
    dtype, rank = draw.pick(INDEX_DTYPES), draw.pick((1, 1, 2, 2, 0, 3))
    shape = shapes(draw, rank, most=200, long=long)
    if not rows:
        shape = (0, *shape[1:])
    return tensors(draw, dtype, shape, row_indices(draw, math.prod(shape), rows))


LOOKUP_RULES = (
    illegal.has_dtype("indices", INDEX_DTYPES, ("float32", "int16", "float64", "int8", "uint8")),
    *illegal.indices_in_range("indices", table_rows),
)


def _padding_rows(draw: Draw, rows: int) -> int:
    padded, row = draw.chance(0.35), draw.pick((0, rows - 1, draw.integer(0, max(rows - 1, 0))))
    return row if padded and rows else -1


def _embedding_calls(draw: Draw) -> Args:
    dtype = draw.pick((*FLOATS, *FLOATS, *INTEGERS, "bool"))
    rows, columns = draw.size(empty=0.02, long=0.01), draw.size()
    indices = lookups(draw, rows)
    if max(rows, indices.spec.numel) > 130 and not draw.is_fitted:
        columns = min(columns, 9)
    return {
        "padding_idx": _padding_rows(draw, rows),
        "scale_grad_by_freq": draw.chance(0.1),
        "sparse": draw.chance(0.1),
        "weight": tensors(draw, dtype, (rows, columns)),
        "indices": indices,
    }


def _bag_calls(draw: Draw) -> Args:
    dtype, mode = draw.pick(FLOATS), draw.pick((SUM, SUM, MEAN, MAX))
    index_dtype, offset_dtype = draw.pick(INDEX_DTYPES), draw.pick(INDEX_DTYPES)
    include_last, scaled = draw.chance(0.35), mode == SUM and draw.chance(0.35)
    rows, columns = draw.size(empty=0.02, long=0.01), draw.size()
    count, bags = draw.size(usual=8, long=0.05), draw.size(empty=0.04, wide=0.05)
    count = count if rows else 0
    if max(rows, count) > 130 and not draw.is_fitted:
        columns = min(columns, 17)

    padding_idx = _padding_rows(draw, rows)
    indices = row_indices(draw, count, rows)
    offsets = bag_offsets(draw, bags, count, include_last=include_last)
    if draw.chance(0.3) and padding_idx >= 0 and bags:
        indices = fill_a_bag(draw, indices, offsets[:, :bags], padding_idx)
    return {
        "mode": mode,
        "include_last_offset": include_last,
        "padding_idx": padding_idx,
        "scale_grad_by_freq": draw.chance(0.1),
        "sparse": draw.chance(0.1),
        "weight": tensors(draw, dtype, (rows, columns)),
        "indices": tensors(draw, index_dtype, (count,), indices),
        "offsets": tensors(draw, offset_dtype, (bags + include_last,), offsets),
        "per_sample_weights": tensors(draw, dtype, (count,)) if scaled else None,
    }


def _bag_count(args: Args) -> int:
    return max(int(args["offsets"].numel - args["include_last_offset"]), 0)


def _bag_edges(args: Args) -> Array:
    """Where each bag starts, and then the end of the indices, to which the last bag runs."""
    return np.append(args["offsets"].flat[: _bag_count(args)], args["indices"].numel)


def _padding_row(args: Args) -> int:
    return int(args.get("padding_idx", -1))


def _is_padding(args: Args) -> Array:
    return np.asarray((args["indices"].flat == _padding_row(args)) & (_padding_row(args) >= 0))


def _has_short_last_offset(args: Args) -> bool:
    has_last = args["include_last_offset"] and _bag_count(args)
    return bool(has_last and args["offsets"].flat[-1] < args["indices"].numel)


def _has_bag_of_padding(args: Args) -> bool:
    if _padding_row(args) < 0:
        return False
    edges = _bag_edges(args)
    padded = np.diff(np.append(0, np.cumsum(_is_padding(args)))[edges])
    return bool(((padded > 0) & (padded == np.diff(edges))).any())


_PADDED_INDEX = Trait(
    "an-index-equal-to-padding_idx", lambda args: _is_padding(args).any(), ("padding_idx",)
)

_BAG_TRAITS = (
    Trait(
        "indices-but-no-bags",
        lambda args: args["indices"].numel and not _bag_count(args),
        ("offsets.empty",),
        is_rare=True,
    ),
    Trait(
        "a-last-offset-short-of-the-indices",
        _has_short_last_offset,
        ("include_last_offset",),
        is_rare=True,
    ),
    Trait("a-bag-of-only-padding", _has_bag_of_padding, (_PADDED_INDEX.feature,)),
    Trait("an-empty-bag", lambda args: not np.diff(_bag_edges(args)).all()),
    _PADDED_INDEX,
)


def _raise_first_offsets(draw: Draw, args: Args) -> Args | None:
    offsets = args["offsets"]
    if not offsets.numel:
        return None
    if not args["indices"].numel or draw.chance(0.3):
        return {"offsets": with_element(offsets, 0, -1)}
    return {"offsets": Tensor.laid_out(offsets.spec, np.maximum(offsets.flat, 1))}


def _lower_an_offset(draw: Draw, args: Args) -> Args | None:
    offsets = args["offsets"]
    if offsets.numel < 2:
        return None
    at = draw.integer(1, offsets.numel - 1)
    return {"offsets": with_element(offsets, at, offsets.flat[at - 1] - draw.integer(1, 2))}


def _overshoot_last_offset(draw: Draw, args: Args) -> Args | None:
    offsets, past = args["offsets"], args["indices"].numel + draw.pick((1, 1, 2, 1000))
    return {"offsets": with_element(offsets, -1, past)} if offsets.numel > 1 else None


def _never_decreases(args: Args) -> bool:
    offsets: list[int] = args["offsets"].flat.tolist()
    return offsets == sorted(offsets)


def _retype_table(draw: Draw, args: Args) -> Args:
    dtype, names = draw.pick(INTEGERS), ("weight", "per_sample_weights")
    return {name: args[name].astype(dtype) for name in names if args[name]}


_NARROW = ("int16", "int8", "uint8")

_BAG_RULES = (
    illegal.has_rank("weight", 2),
    rule("weight-dtype", lambda args: args["weight"].dtype in FLOATS, _retype_table),
    illegal.has_rank("indices", 1, 2),
    illegal.has_rank("offsets", 1),
    illegal.holds_indices("indices"),
    illegal.holds_indices("offsets"),
    rule(
        "mode-known",
        lambda args: SUM <= args["mode"] <= MAX,
        lambda draw, args: {"mode": draw.pick((3, -1)), "per_sample_weights": None},
    ),
    # Eager takes these where it can promote or flatten them, though neither is documented.
    rule(
        "indices-usual-rank",
        lambda args: args["indices"].ndim == 1,
        lambda draw, args: {"indices": with_shape(args["indices"], (args["indices"].numel, 1))},
        enforced=False,
    ),
    illegal.has_dtype("indices", INDEX_DTYPES, _NARROW, enforced=False),
    illegal.has_dtype("offsets", INDEX_DTYPES, _NARROW, enforced=False),
    rule(
        "last-offset-present",
        lambda args: args["offsets"].data or not args["include_last_offset"],
        lambda draw, args: {
            "offsets": with_shape(args["offsets"], (0,)),
            "include_last_offset": True,
        },
    ),
    rule(
        "offsets-start-at-zero",
        lambda args: not args["offsets"].data or args["offsets"].flat[0] == 0,
        _raise_first_offsets,
    ),
    rule("offsets-never-decrease", _never_decreases, _lower_an_offset),
    rule(
        "offsets-within-indices",
        lambda args: not args["offsets"].data or args["offsets"].flat[-1] <= args["indices"].numel,
        _overshoot_last_offset,
    ),
    *illegal.indices_in_range("indices", table_rows),
    rule(
        "per-sample-weights-need-sum",
        lambda args: args["per_sample_weights"] is None or args["mode"] == SUM,
        lambda draw, args: args["per_sample_weights"] and {"mode": draw.pick((MEAN, MAX))},
    ),
    illegal.shares_dtype("per_sample_weights", "weight"),
    illegal.has_rank("per_sample_weights", 1),
    rule(
        "per-sample-weights-length",
        lambda args: (args["per_sample_weights"] or args["indices"]).numel == args["indices"].numel,
        other_size("per_sample_weights", 0),
    ),
    # `torch.nn.functional` checks and wraps padding_idx; the op itself does neither.
    rule(
        "padding-idx-in-range",
        lambda args: -1 <= _padding_row(args) < table_rows(args),
        lambda draw, args: {"padding_idx": draw.pick((table_rows(args), -2))},
        enforced=False,
    ),
)


def _terms_per_element(args: Args) -> Array:
    return np.repeat(np.diff(_bag_edges(args)), args["weight"].shape[1])


def _tied_rows(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Where `max_indices` names a row of its bag that holds the bag's maximum."""
    rows, edges = outputs[3].array, _bag_edges(args)
    weight, valid = args["weight"].values, np.zeros(rows.shape, bool)
    for bag, chosen in enumerate(rows):
        members = args["indices"].flat[edges[bag] : edges[bag + 1]]
        members = members[members != _padding_row(args)]
        values = weight[members]
        is_largest = values == np.fmax.reduce(values, axis=0, initial=-np.inf)
        valid[bag] = (is_largest & (members[:, None] == chosen)).any(axis=0)
    return valid


_SUMS = Accumulated(terms=_terms_per_element)
_MEANS = Accumulated(terms=_terms_per_element, averages=True)
_MAX_INDICES = Tolerance(free=_tied_rows)


def _bag_tolerances(args: Args) -> Sequence[Tolerance]:
    # The auxiliary outputs serve the backward pass, and mean something only where it reads them.
    offset2bag = EXACT if _bag_count(args) else UNSPECIFIED
    if args["mode"] == SUM:
        return _SUMS, replace(offset2bag, omissible=True), UNSPECIFIED, UNSPECIFIED
    if args["mode"] == MEAN:
        return _MEANS, offset2bag, EXACT, UNSPECIFIED
    return EXACT, offset2bag, EXACT, _MAX_INDICES


def _without_trailing_indices(args: Args) -> Sequence[Args]:
    """Eager's fast path stops at a short last offset, and its other path runs to the end."""
    if args["mode"] == MAX or _padding_row(args) >= 0 or not _has_short_last_offset(args):
        return ()
    weight, indices, scales = args["weight"], args["indices"], args["per_sample_weights"]
    trailing = np.arange(indices.numel) >= args["offsets"].flat[-1]
    # They point at a new row of zeros, so a mean still counts them, as eager's does.
    changes = {
        "weight": Tensor.of(np.pad(weight.array, ((0, 1), (0, 0))), weight.dtype),
        "indices": Tensor.of(np.where(trailing, table_rows(args), indices.flat), indices.dtype),
        "per_sample_weights": scales
        and Tensor.of(np.where(trailing, 0, scales.flat), scales.dtype),
    }
    return ({**args, **changes},)


def _accumulates_narrowly(args: Args, outputs: Sequence[Tensor]) -> str | None:
    weight, scales, edges = args["weight"], args["per_sample_weights"], _bag_edges(args)
    narrower = "float32" if weight.dtype == "float64" else weight.dtype
    if args["mode"] == MAX or weight.dtype == "float32":
        return None
    terms = weight.values[args["indices"].flat]
    terms = terms * scales.numbers()[:, None] if scales else terms
    kept = ~_is_padding(args)
    # The products may be rounded before they are added, or only with the sum.
    for addends in (terms, cast(cast(terms, narrower), "float64")):
        sums = np.zeros((len(edges) - 1, weight.shape[1]))
        for bag, (start, end) in enumerate(itertools.pairwise(edges)):
            for addend in addends[start:end][kept[start:end]]:
                sums[bag] = cast(sums[bag] + addend, narrower)
            sums[bag] /= max(kept[start:end].sum(), 1) if args["mode"] == MEAN else 1
        predicted = Tensor.of(sums, weight.dtype).numbers()
        if np.array_equal(predicted, outputs[0].numbers(), equal_nan=True):
            return f"accumulates in {narrower}"
    return None


def _plan_bags(args: Args) -> Sequence[Spec]:
    bags, columns = _bag_count(args), table_columns(args)
    dtype = "int32" if args["indices"].dtype == args["offsets"].dtype == "int32" else "int64"
    return (
        Spec.contiguous(args["weight"].dtype, (bags, columns)),
        Spec.contiguous(dtype, (args["indices"].numel,)),
        Spec.contiguous(dtype, (bags,)),
        Spec.contiguous(dtype, (bags, columns) if args["mode"] == MAX else (bags,)),
    )


def _plan_rows(args: Args) -> Sequence[Spec]:
    return (Spec.contiguous(args["weight"].dtype, (*args["indices"].shape, table_columns(args))),)


def _bag_op(name: str, sets: tuple[str, ...]) -> Op:
    schema = schema_of(name)
    is_padded = "padding_idx" in schema.names
    rules = [each for each in _BAG_RULES if is_padded or "padding" not in each.name]
    return record(
        schema,
        _bag_calls,
        rules,
        _bag_tolerances,
        sets=sets,
        traits=_BAG_TRAITS,
        enums={"mode": ("sum", "mean", "max")},
        diagnoses=(_accumulates_narrowly,),
        plan_illegal=_plan_bags,
        readings=_without_trailing_indices,
    )


OPS = (
    _bag_op("aten._embedding_bag.default", ("embedding", "core")),
    _bag_op("aten._embedding_bag_forward_only.default", ("embedding",)),
    # What `nn.EmbeddingBag` calls. It becomes the first of those only if its weight is trainable.
    _bag_op("aten.embedding_bag.default", ("embedding",)),
    record(
        schema_of("aten.embedding.default"),
        _embedding_calls,
        (illegal.has_rank("weight", 2), *LOOKUP_RULES),
        EXACT,
        sets=("embedding", "core"),
        traits=(_PADDED_INDEX,),
        plan_illegal=_plan_rows,
    ),
)
