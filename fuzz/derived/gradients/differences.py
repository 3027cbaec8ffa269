"""Finite differences, each with a bound on its error.

The bound holds the gap between the two one-sided slopes, and between two step sizes. So at a kink
it is as wide as the kink, and any subgradient passes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opwitness.fuzz.derived.gradients.point import Point, flat, is_differentiable, narrowest
from opwitness.model.case import tensors_in
from opwitness.model.derivative import MODES, REVERSE, Derivative
from opwitness.model.dtypes import Array, float_limits
from opwitness.oracles.numerics.sensitivity import finite_size, perturbed

# As shares of each element. The coarse one is for code that computes in float32.
FINE, COARSE = 2.0**-18, 2.0**-8
_LONGER, _TIMES_THE_GAP, _ULPS_OF_NOISE = 4, 3, 16
_NEARBY_POINTS, _POINTS_FOR_CURVATURE = 3, 12


class Estimate(NamedTuple):
    value: Array
    error: Array  # Infinite where nothing is known.

    def contradicts(self, got: Array | float, allowed: Array | float) -> Array:
        is_known = np.isfinite(self.error)
        return np.asarray(is_known & ~(np.abs(got - self.value) <= self.error + allowed))


def sizes(point: Point) -> Array:
    """What each element is moved by a share of: a power of two, which keeps the moves exact."""
    return np.asarray(np.ldexp(1.0, np.frexp(np.where(point.x == 0, 0.5, point.x))[1] - 1))


def slope(point: Point, along: Array, step: float) -> Estimate:
    """The derivative of the weighted outputs along a direction."""
    weights = flat(point.asked.cotangents)
    return _difference(point, point.outputs_at, along, step, weights)


def curvature(point: Point, along: Array, step: float) -> Estimate:
    """The derivative of each element's gradient along a direction."""
    return _difference(point, lambda places: gradients_at(point, places), along, step)


def gradients_at(point: Point, places: Sequence[Array]) -> list[Array]:
    return list(map(point.by_element, point.run([point.request(REVERSE)] * len(places), places)))


def _difference(
    point: Point,
    evaluate: Callable[[Sequence[Array]], list[Array]],
    along: Array,
    step: float,
    weights: Array | None = None,
) -> Estimate:
    offsets = (0, step, -step, _LONGER * step, -_LONGER * step)
    here, *others = evaluate([point.x + each * along for each in offsets])
    # An output that does not move adds nothing, even if it is infinite.
    changes = [np.where(each == here, 0, each - here) for each in others]
    noise = np.where(np.any(changes, axis=0) | (step == FINE), finite_size(here), 0)
    eps = float_limits("float32" if step == COARSE else narrowest(point.inputs)).eps
    noise = (noise + finite_size(here).max(initial=0) / 16) * _ULPS_OF_NOISE * eps / step
    if weights is not None:
        changes = [np.asarray(each @ weights) for each in changes]
        noise = np.asarray(np.linalg.norm(noise * weights))
    right, left, far_right, far_left = (c / h for c, h in zip(changes, offsets[1:], strict=True))
    value = (right + left) / 2
    gap = np.abs(right - left) + np.abs(value - (far_right + far_left) / 2)
    return Estimate(value, np.nan_to_num(_TIMES_THE_GAP * gap + noise, nan=np.inf, posinf=np.inf))


def gradients_nearby(point: Point, step: float) -> list[Array]:
    rng = np.random.default_rng(0)
    moves = [step * sizes(point) * rng.uniform(-1, 1, point.x.size) for _ in range(_NEARBY_POINTS)]
    return gradients_at(point, [point.x + sign * move for move in moves for sign in (1, -1)])


def jump(nearby: Sequence[Array]) -> Array:
    """How much each element's gradient differs among nearby points.

    At a tie every partial derivative may exist, though the function has no gradient.
    """
    return np.asarray(np.nan_to_num(np.ptp(nearby, axis=0), nan=np.inf, posinf=np.inf))


def curvature_jump(point: Point, along: Array, step: float) -> Array:
    """The same for the second derivative, as all float inputs move. It is NaN if there is none.

    Two kinks may cancel until an input that needs no gradient moves them apart.
    """
    request = point.request(MODES["reverse-over-reverse"], along)
    nearby = _with_all_inputs_moved(point, request, step, _POINTS_FOR_CURVATURE)
    return np.asarray(np.ptp(nearby, axis=0))


def rounding_spread(point: Point, gradient: Array, step: float, tries: int) -> Array:
    """How far each element's gradient moves when its inputs move by up to the share `step`."""
    rng = np.random.default_rng(1)
    places = [point.x * (1 + step * rng.uniform(-1, 1, point.x.size)) for _ in range(tries)]
    spread = _largest_change(gradients_at(point, places), gradient)
    given = (t for label, t in tensors_in(point.args) if label not in point.asked.inputs)
    if not any(map(is_differentiable, given)):
        return spread
    # An input that needs no gradient rounds too. But it may be a label or a mask, so it counts only
    # where a far shorter move gives a far smaller change.
    request = point.request(REVERSE)
    moved = (_with_all_inputs_moved(point, request, each, tries // 2) for each in (step, step / 16))
    far, near = (_largest_change(each, gradient) for each in moved)
    return np.maximum(spread, np.where(near < far / 4, far, 0))


def _with_all_inputs_moved(
    point: Point, request: Derivative, step: float, tries: int
) -> list[Array]:
    """A derivative at points where every float input has moved by up to the share `step`."""
    calls = [perturbed(point.args, "float64", step, seed) for seed in range(tries)]
    return list(map(point.by_element, point.run_on(calls, [request] * tries)))


def _largest_change(others: Sequence[Array], gradient: Array) -> Array:
    changes = np.abs(np.array(others) - gradient)
    return np.asarray(np.nan_to_num(changes, nan=0, posinf=np.inf).max(axis=0))
