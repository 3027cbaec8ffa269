"""Maximum and average pooling, and their gradients."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from opwitness.errors import MALFORMED
from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import rule, setting, usually, with_element
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.aten.pool_windows import Pool
from opwitness.fuzz.ops.record import Tolerances, aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Op, Rule, Spec, Tensor, Trait
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.numerics.sensitivity import same
from opwitness.oracles.numerics.tolerances import EXACT, Accumulated, Tolerance

_AVERAGE_2D, _MAXIMUM_2D = Pool(2), Pool(2, dilates=True)


def _sees_only_padding(pool: Pool, args: Args, outputs: Sequence[Tensor]) -> Array:
    """A dilated window can step over the whole input."""
    return np.asarray(~pool.members(args).any(axis=1).reshape(pool.pooled_sizes(args)))


def _is_in_window(members: Array, indices: Tensor) -> Array:
    given = indices.numbers().reshape(-1, len(members))
    inside = np.clip(given, 0, members.shape[1] - 1)
    return np.asarray(members[np.arange(len(members)), inside] & (inside == given))


def _points_at_a_maximum(pool: Pool, args: Args, outputs: Sequence[Tensor]) -> Array:
    """Among ties in a window, any index is right."""
    wanted, indices = outputs
    if wanted.shape != indices.shape:
        return np.zeros((), bool)
    members = pool.members(args)
    planes = args["self"].numbers().reshape(-1, members.shape[1])
    inside = np.clip(indices.numbers(), 0, members.shape[1] - 1).reshape(len(planes), -1)
    picked, maxima = np.take_along_axis(planes, inside, 1), wanted.numbers().reshape(inside.shape)
    is_valid = (same(picked, maxima) & _is_in_window(members, indices)) | ~members.any(axis=1)
    return np.asarray(is_valid.reshape(indices.shape))


def _plan(pool: Pool, has_indices: bool, args: Args) -> Sequence[Spec]:
    try:
        shape = [max(size, 0) for size in pool.pooled_shape(args)]
    except MALFORMED:
        shape = args["self"].shape
    values = Spec.contiguous(args["self"].dtype, shape)
    return (values, Spec.contiguous("int64", shape)) if has_indices else (values,)


def _gradient_calls(pool: Pool, draw: Draw) -> Args:
    args = pool.calls(draw)
    shape = pool.pooled_shape(args)
    args["grad_output"] = tensors(draw, args["self"].spec.dtype, shape)
    if pool.dilates:
        members = pool.members(args)
        # Of the places in its window, each index is the one with the highest random score.
        planes = math.prod(shape[:-2])
        scores = draw.rng.random((min(draw.n_payloads, 4), planes, 1, members.shape[1]))
        chosen = ((scores + 1) * members).argmax(axis=-1).reshape(len(scores), -1)
        rows = chosen[np.arange(draw.n_payloads) % len(chosen)]
        args["indices"] = tensors(draw, "int64", shape, rows, writable=True)
    return args


def _stray_index(draw: Draw, args: Args) -> Args | None:
    wrong = draw.pick((math.prod(args["self"].shape[-2:]), -2, 2**40))
    return {"indices": with_element(args["indices"], -1, wrong)} if args["indices"].data else None


def _first_in_each_window(args: Args) -> Args:
    """Move each index that is outside its window to the window's first place."""
    members, indices = _MAXIMUM_2D.members(args), args["indices"]
    given = indices.numbers().reshape(-1, len(members))
    moved = np.where(_is_in_window(members, indices), given, members.argmax(axis=1))
    return {"indices": Tensor.laid_out(indices.spec, moved)}


def _window_size(args: Args) -> int:
    return int(max(args["kernel_size"]) ** 3)


_TRAITS = (Trait("padding", lambda args: max(args["padding"]) > 0, ("padding",)),)
_AVERAGES = Accumulated(terms=_window_size, averages=True)
_DIVISOR_RULES = (
    rule("divisor-not-zero", lambda a: a["divisor_override"] != 0, setting(divisor_override=0)),
    usually("usual-divisor", lambda args: (args["divisor_override"] or 1) > 0),
)


def _forward(name: str, pool: Pool, tolerances: Tolerances, *rules: Rule, **fields: Any) -> Op:
    fields |= {"traits": _TRAITS, "plan_illegal": partial(_plan, pool, "indices" in name)}
    return aten(name, "window", pool.calls, pool.rules(*rules), tolerances, **fields)


def _maximum(name: str, pool: Pool) -> Op:
    values = Tolerance(free=partial(_sees_only_padding, pool))
    indices = Tolerance(free=partial(_points_at_a_maximum, pool))
    return _forward(name, pool, (values, indices), reference_call=contiguous)


def _gradient(name: str, pool: Pool, tolerance: Tolerance, *more: Rule) -> Op:
    rules = pool.rules(
        illegal.shares_dtype("grad_output", "self"),
        illegal.has_shape("grad_output", pool.pooled_shape),
        *more,
    )
    return aten(name, "window", partial(_gradient_calls, pool), rules, tolerance, traits=_TRAITS)


OPS = (
    _maximum("max_pool2d_with_indices", _MAXIMUM_2D),
    _maximum("max_pool3d_with_indices", Pool(3, dilates=True)),
    _forward("max_pool2d", _MAXIMUM_2D, EXACT, reference_call=contiguous),
    _forward("avg_pool1d", Pool(1), _AVERAGES),
    _forward("avg_pool2d", _AVERAGE_2D, _AVERAGES, *_DIVISOR_RULES),
    _forward("avg_pool3d", Pool(3, kernel_must_fit=True), _AVERAGES, *_DIVISOR_RULES),
    _gradient("avg_pool2d_backward", _AVERAGE_2D, _AVERAGES, *_DIVISOR_RULES),
    _gradient(
        "max_pool2d_with_indices_backward",
        _MAXIMUM_2D,
        Accumulated(terms=_window_size),
        illegal.has_dtype("indices", ("int64",), ("float32",)),
        illegal.has_shape("indices", _MAXIMUM_2D.pooled_shape),
        # The op trusts its forward pass.
        rule(
            "indices-in-their-windows",
            lambda args: _is_in_window(_MAXIMUM_2D.members(args), args["indices"]).all(),
            _stray_index,
            enforced=False,
            repairs=_first_in_each_window,
        ),
    ),
)
