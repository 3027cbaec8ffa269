"""The records of `@int8`: their references, bounds and draws, and the helpers for adapters."""

import ctypes
import json
import runpy
import subprocess
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

from opwitness import int8
from opwitness.fuzz.ops.int8.bounds import first_rounding
from opwitness.fuzz.ops.registry import all_ops, select_ops
from opwitness.fuzz.shrink.feature_passes import retype
from opwitness.kernels_c import build, toolchain
from opwitness.model.case import Case
from opwitness.model.supported import parse_supported
from opwitness.model.tensor import Tensor, channels_last_spec
from opwitness.oracles.numerics.reference import Reference
from opwitness.oracles.pytorch.real_calls import call_real
from support import batches, case, script_fails, tensor

WRITTEN = runpy.run_path(str(Path(__file__).parents[1] / "targets/int8_kernels.py"))
KERNELS = WRITTEN["KERNELS"]
CONV, LINEAR = "opwitness.int8_conv2d.default", "opwitness.int8_linear.default"
PLAIN = {
    "bias": None,
    "weight_scales": tensor([1]),
    "input_scale": 1.0,
    "input_zero_point": 0,
    "output_scale": 1.0,
    "output_zero_point": 0,
    "activation_min": -128,
    "activation_max": 127,
    "weight_zero_point": 0,
}
GEOMETRY = {"stride": (1, 1), "padding": (0, 0), "extra_padding": (0, 0), "dilation": (1, 1)}


def reference_for(name, args):
    spec = all_ops()[name].spec
    run = partial(call_real, spec.stand_in.eager, spec.schema)
    return Reference(spec.reference_rules, args, run(args), run)


@cache
def references(name, structures):
    spec = all_ops()[name].spec
    cases = (each for cases in batches(all_ops()[name], structures) for each in cases)
    legal = (each.first_call for each in cases if not spec.all_broken(each))
    return [reference_for(name, args) for args in legal]


def verdicts(name, variant, structures):
    for reference in references(name, structures):
        kernel = partial(KERNELS[name], variant=variant)
        outcome = call_real(kernel, all_ops()[name].schema, reference.args)
        assert outcome.ok, outcome.message
        yield reference.check(outcome.outputs, 0) is None


def test_the_set(pytorch):
    assert {op.name for op in select_ops(["@int8"], pytorch.target)} == KERNELS.keys()


@pytest.mark.parametrize("op", KERNELS)
def test_the_first_scheme_passes_and_a_bias_of_one_code_does_not(op):
    assert all(verdicts(op, WRITTEN["RIGHT"][op][0], 12))
    assert not all(verdicts(op, "one more", 12))
    assert not all(verdicts(op, "one less", 12))


@pytest.mark.thorough
@pytest.mark.parametrize("op", KERNELS)
def test_every_scheme_passes(op):
    assert [each for each in WRITTEN["RIGHT"][op] if not all(verdicts(op, each, 200))] == []


@pytest.mark.thorough
@pytest.mark.parametrize("op", KERNELS)
def test_every_mistake_is_caught(op):
    assert [each for each in WRITTEN["MISTAKES"][op] if all(verdicts(op, each, 1500))] == []


@pytest.mark.thorough
@pytest.mark.parametrize("op", KERNELS)
def test_most_results_are_off_the_rails(op):
    shares = []
    for reference in references(op, 200):
        (result,), args = reference.runs.run(reference.args).outputs, reference.args
        limits = np.iinfo(result.dtype)
        rails = args.get("activation_min", limits.min), args.get("activation_max", limits.max)
        shares.append(1 - np.isin(result.flat, rails).mean())
    assert np.mean(shares) > 0.55


@pytest.mark.parametrize(
    ("total", "multiplier", "passing"),
    [
        (8, 0.25, {2}),
        (10, 0.25, {2, 3}),  # A tie.
        (7, 0.35, {2, 3}),  # 2.45, which rounding twice takes to 3.
        (6, 0.35, {2}),
        (4, 0.6, {2}),  # 2.4. Without a right shift there is only one rounding.
        (98, 0.025, {2}),  # 2.45. After a long shift the first rounding hardly counts.
        (127, 2.0, {127}),
    ],
)
def test_which_codes_pass(total, multiplier, passing):
    given = {"input": tensor([[total]], "int8"), "weight": tensor([[1]], "int8")}
    args = case(LINEAR, **PLAIN | given | {"input_scale": multiplier}).first_call
    check = reference_for(LINEAR, args).check
    assert {n for n in range(-128, 128) if not check([tensor([[n]], "int8")], 0)} == passing


@pytest.mark.parametrize("multiplier", [0.3, 0.126, 0.25, 0.01, 0.7, 3.3])
def test_the_first_rounding_is_bounded_closely(multiplier):
    sums = np.arange(-20_000, 20_000)
    codes = WRITTEN["scaled"](sums, *int8.fixed_point(multiplier), "double rounding")
    worst, bound = np.abs(codes - sums * multiplier).max() - 0.5, first_rounding(multiplier)
    assert bound - min(multiplier, 0.1) - 1e-6 <= worst <= bound + 1e-4


def test_padding_stands_for_zero_and_the_bias_has_the_products_scale():
    given = {
        "input": tensor([[[[7, 9]]]], "int8"),
        "weight": tensor([[[[3, 4]]]], "int8"),
        "bias": tensor([10], "int32"),
        "input_scale": 0.5,
        "input_zero_point": 5,
        "weight_zero_point": 1,
        "output_zero_point": -1,
        "padding": (0, 1),
        "extra_padding": (0, 1),
        "groups": 1,
    }
    reference = reference_for(CONV, case(CONV, **PLAIN | GEOMETRY | given).first_call)
    assert reference.wide.outputs[0].flat.tolist() == [7, 12, 8, 4]


def test_a_sum_that_could_overflow_int32_is_outside_the_contract():
    one = tensor([[1]], "int8")
    given = PLAIN | {"input": one, "weight": one, "output_scale": 2.0**24}
    calls = (given | {"bias": tensor([2**31 - 128 * 128 - n], "int32")} for n in (1, 0))
    fitting, past = (all_ops()[LINEAR].spec.broken_rule(args) for args in calls)
    assert (fitting, past.name, past.enforced) == (None, "sums-fit-int32", False)


@pytest.mark.parametrize("op", KERNELS)
def test_a_call_in_another_signedness_has_the_same_real_results(op):
    spec = all_ops()[op].spec
    for reference in references(op, 12):
        (result,), args = reference.wide.outputs, reference.args
        dtype, step = (
            ("uint8", 128) if next(iter(args.values())).dtype == "int8" else ("int8", -128)
        )
        slots = [f"{name}.dtype" for name in ("input", "weight", "self", "other") if name in args]
        other = retype(Case(op, (args,)), slots, dtype).first_call
        assert not any(rule.enforced for rule in spec.all_broken(Case(op, (other,))))
        (moved,) = reference_for(op, other).wide.outputs
        np.testing.assert_allclose(moved.numbers(), result.numbers() + step, atol=1e-9)


def test_filters_of_one_element_are_channels_last_after_an_input_that_is():
    image = Tensor(channels_last_spec("int8", (1, 2, 1, 1)), bytes(2))
    given = PLAIN | GEOMETRY | {"weight": tensor([[[[1]]]] * 2, "int8")}
    admits = parse_supported("channels-last", CONV).admits
    assert admits(case(CONV, **given, input=image, groups=2))
    assert not admits(case(CONV, **given, input=tensor([[[[1]]]], "int8"), groups=1))


BIASED = """
import os
def mul(x, y, x_scale, x_zero, y_scale, y_zero, scale, zero, low, high):
    steps = (x.double() - x_zero) * (y.double() - y_zero) * (x_scale * y_scale / scale)
    codes = steps.round() + zero + (0 if os.environ.get("FIXED") else 1)
    return codes.clamp(low, high).to(x.dtype).contiguous()
KERNELS, SUPPORTS = {"opwitness.int8_mul": mul}, {"opwitness.int8_mul": "legal"}
"""


@pytest.mark.thorough
def test_a_mistake_is_one_small_finding_whose_repro_passes_once_it_is_fixed(cli, monkeypatch):
    Path("k.py").write_text(BIASED)
    options = ("--cases", 300, "--seed", 1, "--jobs", 1, "--out", "run")
    assert cli("fuzz", "@int8", "--target", "python:k.py", *options).code == 1
    (repro,) = Path("run").glob("findings/*/repro.py")
    given = json.loads(repro.with_name("case.json").read_text())["args"]
    assert (given["self"]["dtype"], given["self"]["shape"]) == ("int8", [1])
    assert script_fails(repro)
    monkeypatch.setenv("FIXED", "1")
    assert not script_fails(repro)


SOURCE = """
#include "opwitness_int8.h"
extern "C" void parameters(double self, double other, double output, int32_t *numbers) {
  int64_t size = 1;
  OwOutput result = {};
  result.tensor.ndim = 1, result.tensor.shape = &size;
  OwValue args[10] = {};
  args[0].tensor = args[1].tensor = &result.tensor;
  args[2].real = self, args[4].real = other, args[6].real = output;
  OwCall call = {};
  call.args = args, call.arg_count = 10, call.outputs = &result;
  const OwInt8Binary a = ow_int8_add(&call), m = ow_int8_mul(&call);
  const OwInt8Softmax s = ow_int8_softmax(&call);
  const int32_t all[] = {a.left_shift, a.self.multiplier, a.self.shift, a.other.multiplier,
                         a.other.shift, a.output.multiplier, a.output.shift, m.output.multiplier,
                         m.output.shift, s.multiplier, s.left_shift, s.diff_min};
  for (int32_t each : all) *numbers++ = each;
}
"""


def test_the_header_and_python_give_the_same_parameters(tmp_path):
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{build.INCLUDE}", "-x", "c++"]
    command = [*toolchain.compiler(), *flags, "-", "-lm", "-o", tmp_path / "parameters.so"]
    subprocess.run(command, input=SOURCE.encode(), check=True)
    library, got = ctypes.CDLL(str(command[-1])), np.zeros(12, np.int32)
    drawn = 2 ** np.random.default_rng(0).uniform(-10, 3, (50, 3))
    for scales in [(1 - 2**-40, 0.5, 1.0), *drawn.tolist()]:
        library.parameters(*map(ctypes.c_double, scales), got.ctypes)
        left, *added = int8.add_parameters(*scales)
        (product,) = int8.multipliers(scales[0], scales[1:2], scales[2])
        softmax = int8.softmax_parameters(scales[0])
        assert got.tolist() == [left, *np.ravel(added), *product, *softmax]


def test_fixed_point():
    assert int8.fixed_point(0.75) == (3 << 29, 0)
    assert int8.fixed_point(1 - 2**-40) == int8.fixed_point(1.0) == (1 << 30, 1)
    with pytest.raises(ValueError, match="positive and finite"):
        int8.fixed_point(0.0)
