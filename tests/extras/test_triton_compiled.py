"""Where Triton's own interpreter differs from compiled code: our result, and the IR or PTX."""

import math
import re

import pytest
import torch
from triton_support import INF, NAN, check, compiled, floats, ints, kernel_of, run

pytestmark = pytest.mark.extras


def stored(body, out, *arguments, parameters="out"):
    """What the kernel leaves in `out`, and its compiled texts."""
    kernel = kernel_of(parameters, body)
    run(kernel, out, *arguments)
    return out.tolist(), compiled(kernel, out, *arguments)


@pytest.mark.filterwarnings("ignore:Logical operators")
def test_and_of_masks_is_taken_by_element():
    x = ints(0, 1, 2, 3)
    launch = check("x > 0 and x < 3", torch.tensor([False, True, True, False]), x=x)
    assert re.search(r"arith.andi .* tensor<4xi1>", compiled(*launch)["ttir"])


def test_bfloat16_is_added_as_a_float():
    x, y = floats(1.5, 256).bfloat16(), floats(-0.25, 3).bfloat16()
    launch = check("x + y", floats(1.25, 260).bfloat16(), x=x, y=y)
    assert re.search(r"arith.addf .* tensor<2xbf16>", compiled(*launch)["ttir"])


def test_a_cast_to_bfloat16_rounds_to_the_nearest_even():
    x = floats(257, 259, 257.5, 3.4e38)
    launch = check("x.to(tl.bfloat16)", floats(256, 260, 258, INF).bfloat16(), x=x)
    assert "cvt.rn.bf16.f32" in compiled(*launch)["ptx"]


def test_an_integer_gets_to_bfloat16_by_way_of_float32():
    x = ints(3, 2**30 + 2**22 + 1)
    ptx = compiled(*check("x.to(tl.bfloat16)", floats(3, 2**30).bfloat16(), x=x))["ptx"]
    assert "cvt.rn.f32.s32" in ptx and "cvt.rn.bf16.f32" in ptx


def test_a_bfloat16_constant_has_six_decimals():
    body = (
        "tl.store(out, tl.full((), 1e-7, tl.bfloat16))\ntl.store(out + 1, tl.load(out) + 1.26e-5)"
    )
    values, texts = stored(body, torch.ones(2).bfloat16())
    assert values == floats(0, 1.3e-5).bfloat16().tolist()
    assert "constant 0.000000e+00 : bf16" in texts["ttir"]
    assert "constant 1.299380e-05 : bf16" in texts["ttir"]


def test_a_float16_constant_is_a_float32_first():
    values, texts = stored(
        f"tl.store(out, tl.full((), {1 + 2**-11 + 2**-30}, tl.float16))", floats(0).half()
    )
    assert values == [1] and "constant 1.000000e+00 : f16" in texts["ttir"]


def test_an_integer_constant_loses_its_upper_bits():
    values, texts = stored("tl.store(out, tl.full((), 200, tl.int8))", ints(0))
    assert values == [-56] and "constant -56 : i32" in texts["ttir"]


def test_float8_rounds_to_the_nearest_even_and_saturates():
    x, expected = floats(17, 19, 17.001, INF), floats(16, 20, 18, 448).to(torch.float8_e4m3fn)
    launch = check("x.to(tl.float8e4nv)", expected, x=x)
    assert "cvt.rn.satfinite.e4m3x2.f32" in compiled(*launch, capability=90)["ptx"]
    # This one rounds twice, and gives 16 for 17.001. A kernel is not blamed for that.
    assert "cvt.rz.f16.f32" in compiled(*launch)["ptx"]


def test_a_cast_to_an_integer_saturates():
    launch = check("x.to(tl.int32)", ints(2**31 - 1, 0), x=floats(1e20, NAN))
    assert "cvt.rzi.s32.f32" in compiled(*launch)["ptx"]


def test_a_float_argument_is_a_float32():
    values, texts = stored("tl.store(out, x)", floats(0).double(), 0.1, parameters="out, x")
    assert values == floats(0.1).tolist() and "%x: f32" in texts["ttir"]


def test_a_loops_variable_is_an_int32_that_wraps():
    body = "for i in range(2, n):\n    tl.store(out + i - 2, i * 1073741824)"
    values, texts = stored(body, ints(1, 1, 1).long(), 5, parameters="out, n")
    assert values == [-(2**31), -(2**30), 0]
    assert re.search(r"scf.for .* : i32", texts["ttir"])
    assert re.search(r"arith.muli %i, .* : i32", texts["ttir"])


@pytest.mark.parametrize(
    ("bound", "dtype", "line"),
    [(200, torch.uint8, r"arith.extsi .* i8 to i32"), (2**31, torch.uint32, r"scf.for %")],
)
def test_an_unsigned_bound_of_a_loop_is_read_with_a_sign(bound, dtype, line):
    body = "for i in range(tl.load(n)):\n    tl.atomic_add(out, 1)"
    values, texts = stored(body, ints(0), ints(bound, dtype=dtype), parameters="out, n")
    assert values == [0] and re.search(line, texts["ttir"])
    assert re.search(r"setp.l[te].s", texts["ptx"])


def test_an_integer_argument_of_one_is_a_constant():
    body = "tl.store(out, (n - 2) // 2)"  # A constant is divided as in Python.
    values, texts = stored(body, ints(5), 1, parameters="out, n")
    assert values == [-1] and "constant -1 : i32" in texts["ttir"] and "%n" not in texts["ttir"]
    values, texts = stored(body, ints(5), -1, parameters="out, n")
    assert values == [-1] and "arith.divsi" in texts["ttir"]


def test_an_assigned_number_is_an_int32():
    values, texts = stored("n = -7\ntl.store(out, n // 2)", ints(0))
    assert values == [-3] and "constant -3 : i32" in texts["ttir"]


def test_a_maximum_drops_nan():
    launch = check("tl.maximum(x, y)", floats(1, 2), x=floats(NAN, 2), y=floats(1, NAN))
    texts = compiled(*launch)
    assert "arith.maxnumf" in texts["ttir"] and "max.f32" in texts["ptx"]


def test_libdevice_is_called():
    launch = check("libdevice.tanh(x)", floats(math.tanh(0.5), -1), x=floats(0.5, -INF))
    assert 'symbol = "__nv_tanhf"' in compiled(*launch)["ttir"]


def test_a_product_of_float32_is_cut_to_tf32():
    a = torch.full((16, 16), 1 + 2**-10 - 2**-20)
    ptx = compiled(*check("tl.dot(a, b)", torch.ones(16, 16), a=a, b=torch.eye(16)))["ptx"]
    assert ".f32.tf32.tf32.f32" in ptx and "cvt.rna" not in ptx


def test_a_product_of_int8_saturates():
    a, most = torch.ones(32, 32, dtype=torch.int8), torch.full((32, 32), 2**31 - 1).int()
    launch = check("tl.dot(a, a, c, out_dtype=tl.int32)", most, a=a, c=most - 5)
    assert "satfinite.s32.s8.s8.s32" in compiled(*launch)["ptx"]


def test_a_lane_that_is_masked_off_is_zero():
    body = "i = tl.arange(0, 2)\ntl.store(out + i, tl.load(x + i, mask=i < 1))"
    values, texts = stored(body, floats(7, 7), floats(3, 4), parameters="out, x")
    assert values == [3, 0]
    assert re.search(r"mov.u32 (%r\d+), 0x0;\s+@%p\d+ ld.global.b32 { \1 }", texts["ptx"])


def test_a_histogram_reads_only_the_low_bits():
    x = ints(1, 33, -30, 9).repeat(32)
    llir = compiled(*check("tl.histogram(x, 4)", ints(0, 64, 32, 0), x=x))["llir"]
    loaded = re.search(r"(%\d+) = tail call i32 asm .*ld.global", llir)[1]
    uses = re.findall(rf"= (.*) {loaded}, (\d+)", llir)
    assert uses == [("and i32", str(2**bit)) for bit in range(5)]
