"""Compares the derivatives of one call with the reference's, and with finite differences.

A mismatch is narrowed to one element, and is wrong only if the function is smooth there.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opwitness.fuzz.derived.gradients import differences, reasons
from opwitness.fuzz.derived.gradients.cotangents import weights
from opwitness.fuzz.derived.gradients.differences import COARSE, FINE, Estimate
from opwitness.fuzz.derived.gradients.point import Point, flat, narrowest
from opwitness.fuzz.derived.gradients.reasons import UnjudgedError
from opwitness.model.case import tensors_in
from opwitness.model.derivative import MODES, REVERSE, Derivative, Mode
from opwitness.model.dtypes import HALVES, Array, float_limits
from opwitness.model.outcome import Outcome
from opwitness.oracles.numerics.sensitivity import finite_size
from opwitness.oracles.numerics.simulated import moderate_limit

LEAST, MOST = 2.0**-12, 100.0  # The magnitudes of the inputs at which derivatives are judged.
HALF_STEP = 0.25  # With no reference, half inputs are judged only at multiples of this.

# The error that is allowed, as a share of the largest gradient.
_ALLOWED = {"float64": 2.0**-20, "float32": 2.0**-14, "float16": 2.0**-6, "bfloat16": 2.0**-3}
_TIMES_AT_SECOND_ORDER = 32
_TIMES_OWN_ERROR, _ULPS_OF_AN_INPUT, _ROUNDING_TRIES = 4, 4, 12
_MOST_SUSPECTS = 3
_LARGEST = 2.0**20  # Of an integer, an output or a gradient.

# Runs the code under test. It raises if that gives no answer.
Take = Callable[[Derivative], Outcome]


class Wrong(NamedTuple):
    position: int  # In the flat inputs.
    got: float
    expected: float
    allowed: float
    derivative: Derivative  # The request that gives `got`.
    source: str  # Of `expected`.


class Comparison:
    def __init__(
        self,
        tested: Point,
        take: Take,
        exact: Point,
        gradient: Array,
        own: Point | None,
        least_share: float,
    ) -> None:
        """`exact` is the reference in float64, and `gradient` what reverse mode gives there.

        If the reference is other code than what is tested, `own` is it in the call's dtypes.
        Below float64, at least `least_share` of the largest gradient is allowed as an error.
        """
        self._tested, self._take, self._exact, self._own = tested, take, exact, own
        self._gradient = gradient
        given = [tensor for _, tensor in tensors_in(tested.args)]
        self._dtype = narrowest([*given, *tested.asked.cotangents])
        self._share = max(_ALLOWED[self._dtype], 0 if self._dtype == "float64" else least_share)
        is_wide = narrowest(exact.inputs) == "float64"
        self._steps = (FINE, COARSE) if is_wide else (COARSE,)
        sizes = np.abs(flat([each for each in given if each.flat.dtype.kind not in "biu"]))
        self._largest_input = finite_size(sizes).max(initial=0)
        self.is_moderate = bool(((sizes <= MOST) & ((sizes >= LEAST) | (sizes == 0))).all())
        integers = (each.numbers() for each in given if each.flat.dtype.kind in "iu")
        self.is_moderate &= all((np.abs(each, dtype=float) < _LARGEST).all() for each in integers)
        self.has_kink = False  # Some mismatch was excused.
        self._has_overflowed = False  # An element's overflow was.
        halves = flat([each for each in given if each.dtype in HALVES])
        # Each step rounds such inputs together, or onto a kink, which no run in float64 shows.
        self._is_too_fine = own is None and bool((halves % HALF_STEP).any())

    def wrong_in(self, mode: Mode) -> Wrong | None:
        if not (self.is_moderate and self._is_in_range):
            return self._overflow_in(mode)
        if self._is_too_fine:
            raise UnjudgedError(reasons.TOO_FINE)
        if self._has_overflowed and (mode.order > 1 or mode.is_directional):
            raise UnjudgedError(reasons.EXTREME)  # These modes mix that element into all others.
        if mode.order > 1:
            return self._second_order(mode)
        if mode.is_directional:
            return self._directional(mode)
        request = self._tested.request(mode)
        got = self._tested.by_element(self._take(request))
        suspects = self._suspects(got)
        if mode is REVERSE and self._own is None:
            suspects += self._unlike_differences()
        found = (self._confirmed(at, got[at], request) for at in suspects)
        return next(filter(None, found), None)

    @cached_property
    def _outputs(self) -> Array:
        outputs = self._exact.forward.outputs
        return flat([outputs[at] for at in self._exact.asked.outputs])

    @property
    def _is_in_range(self) -> bool:
        limit = min(_LARGEST, float_limits(self._dtype).largest / 16)
        is_held = (np.abs(self._outputs) < limit).all()
        return bool(is_held and (finite_size(self._gradient) < limit).all())

    @cached_property
    def _second_opinion(self) -> Array:
        """The gradient in the call's own dtypes, by the reference or else by plain reverse mode."""
        point = self._own or self._tested
        return point.by_element(point.run([point.request(REVERSE)])[0])

    @cached_property
    def _scale(self) -> Array:
        """The size of the terms in each element's gradient, which may cancel one another."""
        point, floor = self._exact, min(max(finite_size(self._outputs).max(initial=0), 0.25), 1)
        largest = [finite_size(each).max(initial=0) for each in point.split(self._gradient)]
        terms = [max(self._outputs.size / max(each.numel, 1), 1) for each in point.inputs]
        floor = max(floor, min(max(largest), 16))
        return point.for_each_input(
            [max(g, floor * math.sqrt(n)) for g, n in zip(largest, terms, strict=True)]
        )

    @cached_property
    def _bound(self) -> Array:
        return np.asarray(self._share * self._scale)

    @cached_property
    def _wider_bound(self) -> Array:
        """The bound, with what only further runs can show."""
        step = _ULPS_OF_AN_INPUT * max(float_limits(self._dtype).eps, _ALLOWED[self._dtype] / 64)
        spread = differences.rounding_spread(self._exact, self._gradient, step, _ROUNDING_TRIES)
        bound = self._bound + 2 * spread
        if self._own:
            errors = finite_size(self._second_opinion - self._gradient)
            worst = [each.max(initial=0) for each in self._exact.split(errors)]
            bound = bound + _TIMES_OWN_ERROR * self._exact.for_each_input(worst)
        return np.asarray(bound)

    @cached_property
    def _nearby(self) -> list[Array]:
        return differences.gradients_nearby(self._exact, self._steps[0])

    @cached_property
    def _jump(self) -> Array:
        return differences.jump(self._nearby)

    def _suspects(self, got: Array) -> list[int]:
        """The few elements that are furthest from the reference's gradient."""
        is_doubted = ~(np.abs(got - self._gradient) <= self._bound)
        if self._own:
            is_doubted &= np.isfinite(self._gradient)
        if is_doubted.any() and (self._own or self._dtype == "float16"):
            # In the call's dtypes, a step of any formula may overflow.
            is_doubted &= np.isfinite(self._second_opinion)
        if not is_doubted.any():
            return []
        excess = np.abs(got - self._gradient) / (self._wider_bound + self._jump)
        excess = np.where(np.isinf(self._jump), 0, np.nan_to_num(excess, nan=np.inf))
        self.has_kink |= bool((is_doubted & (excess <= 1) & (self._jump > self._bound)).any())
        worst = np.argsort(-np.where(is_doubted, excess, 0), kind="stable")[:_MOST_SUSPECTS]
        return [int(at) for at in worst if is_doubted[at] and excess[at] > 1]

    def _unlike_differences(self) -> list[int]:
        """An element at which the reference's own gradient is not the slope of its outputs."""
        is_finite = np.isfinite(self._gradient)
        gradient = np.where(is_finite, self._gradient, 0)
        allowed = _ALLOWED["float64"] * self._scale
        whole = differences.sizes(self._exact) * weights(gradient.size, 7) * is_finite

        def excess(along: Array) -> float:
            estimate = self._slope(along)
            room = float(estimate.error + np.linalg.norm(allowed * along))
            self.has_kink |= along is whole and room > np.linalg.norm(self._scale * along) / 16
            return _ratio(estimate.value - gradient @ along, room)

        if excess(whole) > 1:
            return [_narrowed(whole, excess)]
        if not self.has_kink:
            return []
        # One kink hides every element's error, so those where formulas often fail are tried alone.
        is_smooth = is_finite & (self._jump <= self._bound)
        by_size = np.argsort(np.abs(self._exact.x), kind="stable")
        return [int(at) for at in by_size[is_smooth[by_size]][:_MOST_SUSPECTS]]

    def _slope(self, along: Array) -> Estimate:
        """The slope at the finest step that gives a clear one."""
        estimate = differences.slope(self._exact, along, self._steps[0])
        is_clear = estimate.error < np.linalg.norm(self._scale * along) / 1024
        if is_clear or len(self._steps) == 1:
            return estimate
        coarse = differences.slope(self._exact, along, self._steps[1])
        return coarse if coarse.error < estimate.error / 4 < np.inf else estimate

    def _slopes_of(self, at: int) -> tuple[list[Estimate], float]:
        """One element's slope at each step, and the error that its derivative may have."""
        size = float(differences.sizes(self._exact)[at])
        along = _only(np.full_like(self._gradient, size), at, at + 1)
        by_step = [differences.slope(self._exact, along, step) for step in self._steps]
        estimates = [Estimate(each.value / size, each.error / size) for each in by_step]
        return estimates, float(self._wider_bound[at] + 2 * self._jump[at])

    def _is_surrogate(self, at: int) -> bool:
        """Whether the reference's gradient is not its slope, both here and nearby.

        A `detach` or a padding row makes it so on purpose. Kinks that cancel do so only here.
        """
        is_steady = differences.jump([*self._nearby, self._gradient])[at] <= self._bound[at]
        estimates, allowed = self._slopes_of(at)
        return bool(is_steady) and _rule_out(estimates, self._gradient[at], allowed)

    def _confirmed(self, at: int, got: float, request: Derivative) -> Wrong | None:
        """Whether an element's derivative is wrong, once kinks have been allowed for."""
        if not math.isfinite(got) and self._is_in_vast_product(at):
            self._has_overflowed = True
            raise UnjudgedError(reasons.EXTREME)
        estimates, allowed = self._slopes_of(at)
        best = min(estimates, key=lambda each: float(each.error))
        if not _rule_out(estimates, got, allowed):
            # Only a backward pass follows a surrogate: an embedding's forward mode does not.
            if (
                self._own
                and not MODES[request.mode or ""].is_directional
                and self._is_surrogate(at)
            ):
                return self._unlike_reference(at, got, allowed, request)
            self.has_kink |= bool(best.error + self._jump[at] > self._bound[at])
            return None
        is_clear = best.error + self._jump[at] <= (abs(best.value) + min(self._scale[at], 1)) / 8
        if not is_clear or self._is_tied(at):
            self.has_kink = True
            return None
        allowed += float(best.error)
        if self._own is None:
            return Wrong(at, got, float(best.value), allowed, request, "finite differences give")
        return self._unlike_reference(at, got, allowed, request)

    def _unlike_reference(
        self, at: int, got: float, allowed: float, request: Derivative
    ) -> Wrong | None:
        expected = float(self._gradient[at])
        is_wrong = not abs(got - expected) <= allowed
        return (
            Wrong(at, got, expected, allowed, request, "the reference gives") if is_wrong else None
        )

    def _is_tied(self, at: int) -> bool:
        """Whether an element equals another, and the gradient of some such element jumps."""
        equal = self._exact.x == self._exact.x[at]
        return bool(equal.sum() > 1 and (self._jump[equal] > self._scale[equal] / 64).any())

    def _is_in_vast_product(self, at: int) -> bool:
        """Whether an element is a factor of a product that a kernel's own order may overflow.

        Each factor of a product gives that product when it is multiplied by its gradient.
        """
        products = self._exact.x * self._gradient
        factors = np.abs(self._exact.x[np.isclose(products, products[at], rtol=2.0**-12, atol=0)])
        most = math.log(float_limits(self._dtype).largest)
        return bool(self._own and np.log(factors[factors > 1]).sum() > most)

    def _overflow_in(self, mode: Mode) -> Wrong | None:
        """At extreme values, only a NaN or an infinity where a second opinion is right is wrong."""
        # Past this size, a kernel's sound formula may overflow where its reference's does not.
        limit = moderate_limit(self._dtype) if self._own else np.inf
        is_held = (np.abs(self._exact.x) < limit).all() and (np.abs(self._outputs) < _LARGEST).all()
        is_held &= self._largest_input < limit  # One that needs no gradient overflows as well.
        is_plain = mode.order == 1 and not mode.is_directional
        if is_held and is_plain and (self._own or mode is not REVERSE):
            request = self._tested.request(mode)
            got = self._tested.by_element(self._take(request))
            is_right = np.abs(self._second_opinion - self._gradient) <= np.abs(self._gradient) / 64
            is_right &= np.abs(self._gradient) < _LARGEST
            for at in np.flatnonzero(is_right & ~np.isfinite(got))[:1].tolist():
                expected = float(self._gradient[at])
                allowed = max(abs(expected), 1) / 2
                if self._jump[at] < np.inf and not self._is_in_vast_product(at):
                    return Wrong(at, got[at], expected, allowed, request, "float64 gives")
        raise UnjudgedError(reasons.EXTREME)

    def _require_smoothness(self) -> None:
        """A directional or second derivative mixes the elements, so one kink spoils them all."""
        along = differences.sizes(self._exact) * weights(self._gradient.size, 7)
        is_continuous = self._slope(along).error <= np.linalg.norm(self._scale * along) / 16
        has_no_jump = (np.isfinite(self._gradient) & (self._jump <= self._scale / 256)).all()
        if not (is_continuous and has_no_jump):
            raise UnjudgedError(reasons.KINK)

    def _along(self, mode: Mode, tangents: Array, direction: Array | None = None) -> float:
        outcome = self._take(self._tested.request(mode, direction, tangents))
        return float(outcome.outputs[0].numbers()[0])

    def _directional(self, mode: Mode) -> Wrong | None:
        gradient, whole = self._gradient, weights(self._gradient.size, 5)

        def excess(along: Array, bound: Array | None = None) -> float:
            room = (self._wider_bound if bound is None else bound) @ np.abs(along)
            return _ratio(self._along(mode, along) - gradient @ along, room)

        if excess(whole, self._bound / math.sqrt(whole.size)) <= 1:
            return None
        self._require_smoothness()
        at = _narrowed(whole, excess)
        one = _only(np.ones_like(whole), at, at + 1)
        if not math.isfinite(got := self._along(mode, one)) and self._dtype == "float16":
            raise UnjudgedError(reasons.EXTREME)
        return self._confirmed(at, got, self._tested.request(mode, None, one))

    def _second_order(self, mode: Mode) -> Wrong | None:
        if self._dtype in HALVES:
            raise UnjudgedError(reasons.NO_MODE)
        direction = weights(self._gradient.size, 3) * np.minimum(differences.sizes(self._exact), 1)
        whole = weights(direction.size, 5)
        tangents = whole if mode.is_directional else None
        first = self._take(self._tested.request(mode, direction, tangents))
        estimates = [differences.curvature(self._exact, direction, step) for step in self._steps]
        expected, error = min(estimates, key=lambda each: float(each.error.max()))
        scale = np.maximum(self._scale, finite_size(expected).max())
        bound = max(_TIMES_AT_SECOND_ORDER * _ALLOWED[self._dtype], self._share) * scale
        if not (error <= scale / 16).all():
            raise UnjudgedError(reasons.KINK)

        def excess(along: Array) -> float:
            room = (bound + error) @ np.abs(along)
            return _ratio(self._along(mode, along, direction) - expected @ along, room)

        if not mode.is_directional:
            values = self._tested.by_element(first)
            at = int(
                np.nan_to_num(np.abs(values - expected) / (bound + error), nan=np.inf).argmax()
            )
            got = float(values[at])
        elif (
            _ratio(first.outputs[0].numbers()[0] - expected @ whole, np.linalg.norm(bound + error))
            > 1
        ):
            tangents = _only(np.ones_like(whole), at := _narrowed(whole, excess), at + 1)
            got = self._along(mode, tangents, direction)
        else:
            return None
        own = [Estimate(each.value[at], each.error[at]) for each in estimates]
        if not _all_contradict(own, got, bound[at]):
            return None
        self._require_smoothness()
        if self._own and any(map(self._is_surrogate, self._unlike_differences())):
            raise UnjudgedError(reasons.SURROGATE)
        allowed = float(
            bound[at] + error[at] + (self._wider_bound - self._bound)[at] * _TIMES_AT_SECOND_ORDER
        )
        # Terms that cancel may be a value times two slopes, each as large as an input.
        allowed += _ULPS_OF_AN_INPUT * float_limits(self._dtype).eps * self._largest_input**3
        if abs(got - expected[at]) <= allowed:
            return None
        jump = differences.curvature_jump(self._exact, direction, self._steps[0])[at]
        if abs(got - expected[at]) <= allowed + jump < np.inf:
            raise UnjudgedError(reasons.KINK)
        # A surrogate may equal the slope at this very point, as that of `x * x.detach()` does at 0.
        if self._own and abs(got - self._by_reference(mode, direction, tangents, at)) <= allowed:
            raise UnjudgedError(reasons.SURROGATE)
        request = self._tested.request(mode, direction, tangents)
        return Wrong(at, got, float(expected[at]), allowed, request, "finite differences give")

    def _by_reference(self, mode: Mode, direction: Array, tangents: Array | None, at: int) -> float:
        """An element's second derivative by the reference's own autograd, or NaN if it has none."""
        (outcome,) = self._exact.run([self._exact.request(mode, direction, tangents)])
        if mode.is_directional and outcome.ok:
            return float(outcome.outputs[0].numbers()[0])
        return float(self._exact.by_element(outcome)[at])


def _ratio(error: Any, room: Any) -> float:
    """An error as a multiple of what is allowed."""
    if not error or math.isinf(room):
        return 0.0
    return float(abs(error) / room) if math.isfinite(error) and room else math.inf


def _all_contradict(estimates: Sequence[Estimate], got: float, allowed: float) -> bool:
    """Whether some step rules a value out, and none gives a clear estimate that it fits."""
    best = min(estimates, key=lambda each: float(each.error))
    fits = (abs(got - each.value) <= allowed + min(each.error, best.error) for each in estimates)
    return bool(best.contradicts(got, allowed)) and not any(fits)


def _rule_out(estimates: Sequence[Estimate], got: float, allowed: float) -> bool:
    """The same, where the finest step must be one that rules it out."""
    return bool(estimates[0].contradicts(got, allowed)) and _all_contradict(estimates, got, allowed)


def _only(vector: Array, start: int, stop: int) -> Array:
    part = np.zeros_like(vector)
    part[start:stop] = vector[start:stop]
    return part


def _narrowed(whole: Array, excess: Callable[[Array], float]) -> int:
    """The element that is left by keeping, again and again, the half that errs more."""
    places = np.flatnonzero(whole)
    while len(places) > 1:
        halves = np.array_split(places, 2)
        places = max(halves, key=lambda half: excess(_only(whole, half[0], half[-1] + 1)))
    return int(places[0])
