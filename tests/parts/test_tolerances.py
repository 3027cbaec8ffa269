"""Each tolerance, through `Reference` with numpy in place of eager. It needs no torch."""

import numpy as np
import pytest

from opwitness.model.outcome import Outcome
from opwitness.model.tensor import Tensor
from opwitness.oracles.numerics.reference import Reference, ReferenceRules
from opwitness.oracles.numerics.reference_calls import contiguous, widened
from opwitness.oracles.numerics.tolerances import (
    EXACT,
    UNSPECIFIED,
    Accumulated,
    Conditioned,
    Measured,
    Reordered,
    Rounded,
    SameBits,
    Tolerance,
    Within,
    differing,
)

EPS = 2.0**-23
LARGEST = float(np.finfo(np.float32).max)


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    """As under the runner, overflows and NaNs are results and not warnings."""
    with np.errstate(all="ignore"):
        yield


def floats(values, dtype="float32"):
    return Tensor.of(values, dtype)


def uniform(*shape):
    return floats(np.random.default_rng(0).uniform(1, 2, shape))


def reference(function, tolerance, x, call=widened, eager=None):
    """The reference for `function(x)`. Eager's result is the same function's, unless given."""

    def run(args):
        return Outcome("ok", (Tensor.of(function(args["x"].array), args["x"].dtype),))

    args = {"x": x}
    answer = Outcome("ok", (floats(eager, x.dtype),)) if eager else run(args)
    return Reference(ReferenceRules(lambda args: [tolerance], call), args, answer, run)


def mismatch(reference, values, dtype="float32"):
    return reference.check([floats(values, dtype)], 0)


def assert_bound(reference, exact, bound):
    """Results a tenth inside the bound pass, and those a tenth outside it fail, on both sides."""
    for sign in (1, -1):
        assert mismatch(reference, exact + sign * 0.9 * bound) is None
        assert mismatch(reference, exact + sign * 1.1 * bound)


def row_sums(x):
    return x.sum(axis=-1)


def backward_sums(x):
    return x[..., ::-1].cumsum(axis=-1)[..., -1]


def test_exact_rejects_one_ulp_but_not_a_nan_or_the_other_zero():
    copy = reference(np.copy, EXACT, floats([0.0, np.nan, 1.0]))
    assert mismatch(copy, [-0.0, -np.nan, 1.0]) is None
    wrong = mismatch(copy, [0.0, np.nan, 1 + EPS])
    assert (wrong.position, wrong.got, wrong.expected, wrong.tolerance) == (2, 1 + EPS, 1.0, 0.0)
    assert mismatch(copy, [0.0, 0.0, 1.0]).position == 1


def test_exact_tells_apart_integers_that_float64_cannot():
    copy = reference(np.copy, EXACT, Tensor.of([2**60], "int64"))
    assert mismatch(copy, [2**60], "int64") is None
    assert mismatch(copy, [2**60 + 1], "int64").got == 2**60 + 1


def test_same_bits_rejects_the_other_zero():
    copy = reference(np.copy, SameBits(), floats([0.0, np.nan]))
    assert mismatch(copy, [0.0, -np.nan]) is None
    assert mismatch(copy, [-0.0, np.nan]).position == 0


def test_only_the_free_elements_are_excused():
    tolerance = Tolerance(free=lambda args, outputs: args["x"].array < 0)
    copy = reference(np.copy, tolerance, floats([-1.0, 1.0]))
    assert mismatch(copy, [7.0, 1.0]) is None
    assert mismatch(copy, [7.0, 7.0]).position == 1


def test_eagers_wrong_answer_excuses_only_a_result_that_resembles_it():
    rounded = Rounded(through="float32", steps=2)
    copy = reference(np.copy, rounded, floats([1e20, 1e20]), eager=[3.0, 1e20])
    assert mismatch(copy, [3.001, 1e20]) is None
    assert mismatch(copy, [42.0, 1e20]).got == 42


def test_unspecified_accepts_anything_without_running_the_reference():
    copy = reference(np.copy, UNSPECIFIED, floats([1.0, 2.0]))
    assert mismatch(copy, [np.nan, -1e30]) is None
    assert not copy.consulted


@pytest.mark.parametrize("outside", [1 - EPS / 2, 2 + 2 * EPS, np.nan])
def test_within_includes_its_limits_and_nothing_else(outside):
    draws = reference(np.copy, Within(limits=lambda args, outputs: (1.0, 2.0)), uniform(2))
    assert mismatch(draws, [1.0, 2.0]) is None
    wrong = mismatch(draws, [1.0, outside])
    assert (wrong.position, wrong.expected, wrong.tolerance) == (1, 1.5, 0.5)


def test_accumulated_allows_any_order_and_half_an_eps_for_each_term():
    x = uniform(1, 500)
    total = reference(row_sums, Accumulated(terms=lambda args: 500), x)
    exact = row_sums(x.values)
    orders = [backward_sums(each) for each in (x.array, np.sort(x.array), -np.sort(-x.array))]
    assert len(np.unique(orders)) > 1
    assert not any(mismatch(total, each) for each in orders)
    assert_bound(total, exact, (1 + 501 / 2) * EPS * exact)


def test_accumulated_measures_against_the_terms_and_not_their_cancelled_sum():
    x = floats([[1e4, 0.1, -1e4]])
    total = reference(row_sums, Accumulated(terms=lambda args: 3), x)
    assert_bound(total, row_sums(x.values), 2 * EPS * 2e4)


def test_accumulated_allows_no_error_in_a_sum_of_small_integers():
    total = reference(row_sums, Accumulated(terms=lambda args: 512), floats(np.ones((1, 512))))
    assert mismatch(total, [512.0]) is None
    assert mismatch(total, [512 * (1 + 2 * EPS)]).tolerance == 0


def test_accumulated_rejects_a_float16_accumulator():
    x = uniform(1, 3000).astype("float16")
    total = reference(row_sums, Accumulated(terms=lambda args: 3000), x)
    assert mismatch(total, backward_sums(x.array.astype(np.float32)), "float16") is None
    assert mismatch(total, backward_sums(x.array), "float16")


@pytest.mark.parametrize(("term", "is_excused"), [(LARGEST * 0.6, True), (LARGEST * 0.3, False)])
def test_accumulated_excuses_an_overflow_only_if_some_order_has_one(term, is_excused):
    total = reference(row_sums, Accumulated(terms=lambda args: 3), floats([[term, -term, term]]))
    assert (mismatch(total, [np.inf]) is None) == is_excused


def test_rounded_allows_half_an_eps_for_each_step_in_its_dtype():
    x = uniform(1)
    cube = reference(lambda x: x**3, Rounded(through="float16", steps=3), x)
    assert mismatch(cube, x.array.astype(np.float16).astype(np.float32) * x.array**2) is None
    assert_bound(cube, x.values**3, 3 * 2.0**-10 / 2 * x.values**3)


def test_rounded_allows_for_the_terms_that_cancel():
    tolerance = Rounded(through="float32", steps=1, cancels=lambda args: np.asarray(1000.0))
    assert_bound(reference(np.copy, tolerance, floats([1.0])), np.ones(1), 1001 * EPS)


@pytest.mark.parametrize("value", [0.01, 60.0])
def test_conditioned_allows_what_moving_the_input_by_18_eps_would_do_twice(value):
    x = floats([value])
    exact = np.exp(x.values)
    power = reference(np.exp, Conditioned(), x, eager=list(exact))
    assert_bound(power, exact, (1 + 18 + 2 * 18 * value) * EPS * exact)


def test_conditioned_excuses_no_finite_value_at_a_pole():
    pole = reference(np.arctanh, Conditioned(is_elementwise=True), floats([1.0]))
    assert mismatch(pole, [np.inf]) is None
    assert mismatch(pole, [LARGEST]).expected == np.inf


@pytest.mark.parametrize(("tolerance", "call"), [(Measured(), widened), (Reordered(), contiguous)])
def test_a_measured_bound_follows_the_number_of_terms(tolerance, call):
    x = uniform(1, 2000)
    exact = row_sums(x.values)
    total = reference(row_sums, tolerance, x, call)
    assert mismatch(total, backward_sums(x.array)) is None
    # At worst, a sum of 2000 terms is off by 1000 eps. The perturbations add a few hundred.
    bound = mismatch(total, 2 * exact).tolerance
    assert 1000 < bound / (EPS * exact) < 1500
    assert_bound(total, exact, bound)
    # Where each element has one term, a tenth of that is already wrong.
    assert mismatch(reference(np.copy, tolerance, x, call), x.values * (1 + 100 * EPS))


def test_reordered_excuses_only_the_elements_that_an_extreme_input_reaches():
    x = floats([[1e30, 1.0], [1.0, 2.0]])
    total = reference(row_sums, Reordered(), x, contiguous)
    assert mismatch(total, [np.inf, 3.0]) is None
    assert mismatch(total, [np.inf, 3.001]).position == 1
    assert mismatch(reference(row_sums, Measured(), x), [np.inf, 3.0]).position == 0


@pytest.mark.parametrize(
    ("got", "expected", "bound", "differs"),
    [
        (1.25, 1.0, 0.25, False),
        (1.25 + EPS, 1.0, 0.25, True),
        (np.nan, 1.0, 1e30, True),
        (np.nan, 1.0, np.inf, False),
        (np.inf, LARGEST * 0.99, LARGEST * 0.02, False),
        (np.inf, LARGEST * 0.99, LARGEST * 0.005, True),
        (-np.inf, LARGEST * 0.99, LARGEST * 0.02, True),
    ],
)
def test_differing_includes_the_bound_and_an_overflow_within_it(got, expected, bound, differs):
    found = differing(floats([got]), floats([expected], "float64"), Conditioned(), bound)
    assert found.tolist() == [differs]


def test_an_exact_result_is_compared_with_the_rounded_reference():
    thirds = floats([1 / 3, 1 / 3], "float64")
    assert differing(floats([1 / 3, 1 / 3 + EPS / 4]), thirds, EXACT, 0).tolist() == [False, True]


def test_eager_is_checked_against_float64_and_a_kernel_may_share_its_error():
    copy = reference(np.copy, Rounded(through="float32", steps=1), floats([1.0]), eager=[1.5])
    assert copy.check_eager(0).expected == 1.0
    assert mismatch(copy, [1.0]) is None
    assert mismatch(copy, [1.5]) is None
    assert mismatch(copy, [1.25]).expected == 1.0
