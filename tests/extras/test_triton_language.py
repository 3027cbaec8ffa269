"""The interpreter's operations on numbers, against torch and exact arithmetic."""

import inspect
import itertools
import math
import operator
import re
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch
from triton_support import INF, NAN, check, floats, internals, ints, launch_of, run, tl

pytestmark = pytest.mark.extras

INTEGERS = [getattr(torch, f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
FLOAT8 = {torch.float8_e4m3fn: "tl.float8e4nv", torch.float8_e5m2: "tl.float8e5"}
COMPARISONS = ["x < y", "x <= y", "x > y", "x >= y", "x == y", "x != y"]
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.5,
    0.1,
    3.0,
    -7.25,
    1e-3,
    255.0,
    6e4,
    -1e-6,
    1 / 3,
    2.5,
    INF,
    -INF,
    NAN,
]
OF_THE_LANGUAGE = "exp exp2 log log2 sin cos sqrt rsqrt erf floor ceil sigmoid"
CUDA = internals.MODULE_MAP["triton.language.extra.libdevice"]


def name_of(dtype):
    return FLOAT8.get(dtype) or str(dtype).replace("torch", "tl").replace("bool", "int1")


def wrapped(numbers, dtype):
    least, count = torch.iinfo(dtype).min, 2 ** torch.iinfo(dtype).bits
    return ints(*[(each - least) % count + least for each in numbers], dtype=dtype)


def edges(dtype):
    limits = torch.iinfo(dtype)
    return wrapped([1, 2, 7, -1, -7, limits.max, limits.min + 3, limits.max // 2 + 2], dtype)


def pairs(values):
    return values.repeat_interleave(len(values)), values.repeat(len(values))


def quotient(x, y):
    return math.trunc(Fraction(x, y))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_and_divide_towards_zero(dtype):
    bits, numbers = torch.iinfo(dtype).bits, edges(dtype).tolist()
    both = [*itertools.product(numbers, numbers)]
    x, y = (ints(*each, dtype=dtype) for each in zip(*both, strict=True))
    operations = dict.fromkeys(["x + y", "x - y", "x * y", "(x & y) ^ (x | ~y)", "-x"]) | {
        "x // y": quotient,
        "x % y": lambda x, y: x - y * quotient(x, y),
        "x << (y & 7)": None,
        "x >> (y & 7)": None,
        "tl.minimum(x, y)": min,
        "tl.maximum(x, y)": max,
        "tl.abs(x)": lambda x, _: abs(x),
        "tl.where(x < y, x, 5)": lambda x, y: x if x < y else 5,
    }
    if bits >= 32:
        operations["tl.umulhi(x, y)"] = lambda x, y: (x % 2**bits) * (y % 2**bits) >> bits
    for text, function in operations.items():
        function = function or eval(f"lambda x, y: {text}")
        check(text, wrapped(itertools.starmap(function, both), dtype), x=x, y=y)
    for text in COMPARISONS:
        check(text, torch.tensor([eval(text, {"x": a, "y": b}) for a, b in both]), x=x, y=y)


def test_a_bool_is_an_unsigned_integer_of_one_bit():
    x, y = pairs(torch.tensor([False, True]))
    for text in [*COMPARISONS, "x & y", "x | y", "x ^ y", "~x", "x * y"]:
        check(text, eval(text), x=x, y=y)
    for text, expected in {
        "x + y": x ^ y,
        "x - y": x ^ y,
        "not x": ~x,
        "tl.maximum(x, y)": x | y,
        "tl.minimum(x, y)": x & y,
        "x + 1": x.int() + 1,
        "x * 2.5": x * 2.5,
        "tl.sum(y, 0)": y.sum().int(),
    }.items():
        check(text, expected, x=x, y=y)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_each_operation(dtype):
    x, y = pairs(floats(*SPECIAL, dtype=dtype))
    wide = torch.promote_types(dtype, torch.float32)
    extreme = wide if dtype == torch.bfloat16 else dtype  # Triton widens these for a maximum.
    keeping = "propagate_nan=tl.PropagateNan.ALL"
    for text, expected in {
        **{
            text: eval(text, {"x": x, "y": y}) for text in [*COMPARISONS, "x + y", "x - y", "x * y"]
        },
        "-x": -x,
        "x / y": x.to(wide) / y.to(wide),
        "x % y": x.to(wide).fmod(y.to(wide)),
        "tl.abs(x)": x.abs(),
        "tl.maximum(x, y)": x.fmax(y).to(extreme),
        "tl.minimum(x, y)": x.fmin(y).to(extreme),
        f"tl.maximum(x, y, {keeping})": x.maximum(y).to(extreme),
        f"tl.minimum(x, y, {keeping})": x.minimum(y).to(extreme),
        "tl.clamp(x, -tl.abs(y), tl.abs(y))": x.fmax(-y.abs()).fmin(y.abs()).to(extreme),
        f"tl.clamp(x, -tl.abs(y), tl.abs(y), {keeping})": x.clamp(-y.abs(), y.abs()).to(extreme),
        "tl.where(x < y, x, y)": x.where(x < y, y),
    }.items():
        check(text, expected, x=x, y=y)


def test_minus_zero_is_the_lesser_zero_and_negation_is_a_subtraction():
    x, y = pairs(floats(0.0, -0.0))
    for text, signs in {
        "tl.maximum(x, y)": (0, 0, 0, -1),
        "tl.minimum(x, y)": (0, -1, -1, -1),
        "-x": (0, 0, 0, 0),
    }.items():
        check(f"({text}).to(tl.int32, bitcast=True) >> 31", ints(*signs), x=x, y=y)


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_the_functions_of_the_language(dtype):
    x, rtol = floats(*SPECIAL, dtype=dtype), 4 * torch.finfo(dtype).eps
    for name in OF_THE_LANGUAGE.split():
        check(f"tl.{name}(x)", getattr(torch, name)(x.double()).to(dtype), rtol=rtol, x=x)
    check("tl.fdiv(x, x + 1)", x / (x + 1), x=x)
    check("tl.sqrt_rn(x)", x.float().double().sqrt().float(), x=x.float())
    check("tl.div_rn(x, x + 1)", x.float() / (x.float() + 1), x=x.float())


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_fused_multiply_add_gives_what_a_product_lost(dtype):
    x, y = pairs(floats(0.7, -1.9, 10 / 3, math.pi, dtype=dtype))
    rows = zip(x.tolist(), y.tolist(), (x * y).tolist(), strict=True)
    lost = floats(
        *[float(Fraction(a) * Fraction(b) - Fraction(c)) for a, b, c in rows], dtype=dtype
    )
    assert lost.any()
    check("tl.fma(x, y, -(x * y))", lost, x=x, y=y)
    check("tl.fma(x, x, x)", floats(INF, NAN, dtype=dtype), x=floats(INF, -INF, dtype=dtype))
    if dtype.itemsize >= 4:
        check("libdevice.fma(x, y, -(x * y))", lost, x=x, y=y)
        check("libdevice.fma_rn(x, y, -(x * y))", lost, x=x, y=y)


def test_operands_of_two_types_are_promoted_by_tritons_rules():
    signed, unsigned = ints(-1, 2, dtype=torch.int8), ints(200, 1, dtype=torch.uint8)
    check("x < y", torch.tensor([False, False]), x=signed, y=unsigned)
    check("x + y", ints(199, 3), x=signed.int(), y=unsigned)
    check("x / y", floats(-1 / 200, 2), x=signed.int(), y=unsigned.int())
    check("x * 0.1", floats(0.1, 0.1, dtype=torch.half) * 3, x=floats(3, 3, dtype=torch.half))
    check("x + y", floats(257, 2), x=floats(256, 1).bfloat16(), y=floats(1, 1))


@pytest.mark.parametrize("source", INTEGERS, ids=str)
def test_casts_of_integers(source):
    x = edges(source)
    for dtype in INTEGERS:
        check(f"x.to({name_of(dtype)})", wrapped(x.tolist(), dtype), x=x)
    for dtype in [*FLOATS, torch.bool]:
        check(f"x.to({name_of(dtype)})", x.to(dtype), x=x)


@pytest.mark.parametrize("source", FLOATS, ids=str)
def test_casts_of_floats(source):
    x = floats(*SPECIAL, dtype=source)
    for dtype in [*FLOATS, torch.bool]:
        check(f"x.to({name_of(dtype)})", x.to(dtype), x=x)
    x = floats(0.9, -0.9, 2.5, 127.0, -100.5, 1e30, -INF, NAN, dtype=source)
    for dtype in INTEGERS:
        # The conversion saturates, and it has no form for 8 bits.
        limits = np.iinfo(f"{'i' if dtype.is_signed else 'u'}{max(dtype.itemsize, 2)}")
        numbers = [int(min(max(each, limits.min), limits.max)) for each in x[:-1].tolist()]
        of_nan = 2 ** (limits.bits - 1) if 8 in (source.itemsize, dtype.itemsize) else 0
        check(f"x.to({name_of(dtype)})", wrapped([*numbers, of_nan], dtype), x=x)
    same_size = getattr(torch, f"int{8 * source.itemsize}")
    check(f"x.to({name_of(same_size)}, bitcast=True)", x.view(same_size), x=x)


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_every_float8_and_every_float16_is_converted(dtype):
    every = torch.arange(256).to(torch.uint8).view(dtype)
    for wide in FLOATS[:3]:
        check(f"x.to({name_of(wide)})", every.to(wide), x=every)
    check("tl.abs(x)", every.float().abs().to(dtype), x=every)
    most = torch.finfo(dtype).max
    for source in FLOATS[:2]:
        x = torch.arange(2**16).short().view(source)
        check(f"x.to({name_of(dtype)})", x.float().clamp(-most, most).to(dtype), x=x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e5m2], ids=str)
def test_rounding_towards_zero(dtype):
    eps, most = torch.finfo(dtype).eps, torch.finfo(dtype).max
    x = floats(1 + 0.9 * eps, -1 - 1.9 * eps, 2 - eps / 4, 3.4e38, -INF, NAN, 1e-44, 1)
    expected = floats(1, -1 - eps, 2 - eps, most, -INF, NAN, 0, 1, dtype=dtype)
    check(f"x.to({name_of(dtype)}, fp_downcast_rounding='rtz')", expected, x=x)


# libdevice. Each reference takes Python's numbers.

SAME_IN_MATH = """acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor
lgamma log log10 log1p log2 sin sinh sqrt tan tanh trunc"""
UNARY = {name: getattr(math, name) for name in SAME_IN_MATH.split()} | {
    "abs": abs,
    "cospi": mpmath.cospi,
    "cyl_bessel_i0": lambda x: mpmath.besseli(0, x),
    "cyl_bessel_i1": lambda x: mpmath.besseli(1, x),
    "erfcinv": lambda x: mpmath.erfinv(1 - x),
    "erfcx": lambda x: math.exp(x * x) * math.erfc(x),
    "erfinv": mpmath.erfinv,
    "exp10": lambda x: 10**x,
    "j0": mpmath.j0,
    "j1": mpmath.j1,
    "nearbyint": round,
    "normcdf": mpmath.ncdf,
    "normcdfinv": lambda x: math.sqrt(2) * mpmath.erfinv(2 * x - 1),
    "rcbrt": lambda x: 1 / math.cbrt(x),
    "rint": round,
    "round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "sinpi": mpmath.sinpi,
    "tgamma": math.gamma,
    "y0": lambda x: mpmath.bessely(0, x),
    "y1": lambda x: mpmath.bessely(1, x),
}
BINARY = {name: getattr(math, name) for name in ("atan2", "copysign", "fmod", "hypot", "pow")}
BINARY["remainder"] = math.remainder
BINARY |= {"fdim": lambda x, y: max(x - y, 0), "rhypot": lambda x, y: 1 / math.hypot(x, y)}
ONLY_FLOAT32 = {
    **{f"fast_{name}f": UNARY[name] for name in ("sin", "cos", "tan", "exp", "exp10")},
    **{f"fast_{name}f": UNARY[name] for name in ("log", "log2", "log10")},
    "rsqrt_rn": UNARY["rsqrt"],
    "saturatef": lambda x: min(max(x, 0), 1),
}
ROUNDED = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda x: 1 / x,
    "sqrt": lambda x: Fraction(math.isqrt(int(x * 4**200)), 2**200),
    "fma": lambda x, y, z: x * y + z,
}
CONVERSION = re.compile(r"(float|double|u?int|u?ll)2(float|double|u?int|u?ll)_r(.)")
C_TYPES = {"float": torch.float32, "double": torch.float64, "int": torch.int32}
C_TYPES |= {"uint": torch.uint32, "ll": torch.int64, "ull": torch.uint64, "longlong": torch.int64}
OTHERS = """clz ffs popc fast_dividef fast_powf finitef isfinited isinf isnan signbit ldexp scalbn
llrint llround nextafter fma"""
UNSUPPORTED = {
    **dict.fromkeys(("mulhi", "mul24", "hadd", "rhadd", "hiloint2double"), "i, i"),
    **dict.fromkeys(("rcp64h", "double2loint", "double2hiint", "ilogb", "logb"), "d"),
    **dict.fromkeys(("norm3d", "rnorm3d"), "d, d, d"),
    **dict.fromkeys(("norm4d", "rnorm4d"), "d, d, d, d"),
    **dict.fromkeys(("jn", "yn"), "i, d"),
    "brev": "i",
    "byte_perm": "i, i, i",
    "sad": "i, i, i.to(tl.uint32)",
}
FUNCTIONS = [name for name, each in vars(CUDA).items() if tl.core.is_builtin(each)]


def answers(function, *tensors):
    def answer(*numbers):
        try:
            return float(function(*numbers))
        except (ValueError, TypeError):  # Outside its domain, or complex there.
            return NAN

    rows = zip(*[each.tolist() for each in tensors], strict=True)
    return floats(*itertools.starmap(answer, rows), dtype=tensors[0].dtype)


def rounded(exact, dtype, mode):
    if not dtype.is_floating_point:
        return {"n": round, "z": math.trunc, "d": math.floor, "u": math.ceil}[mode](exact)
    near = floats(float(exact), dtype=dtype)
    around = [near.item(), *[near.nextafter(near * 0 + goal).item() for goal in (-INF, INF)]]
    if mode == "n":
        return min(around, key=lambda each: abs(Fraction(each) - exact))
    if mode == "d" or (mode == "z" and exact > 0):
        return max(each for each in around if each <= exact)
    return min(each for each in around if each >= exact)


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_libdevices_functions_of_floats(dtype):
    values = floats(-2.5, -0.75, 0.125, 0.5, 0.875, 1.5, 5.25, 11.5, dtype=dtype)
    rtol, (x, y) = 1e-13 if dtype == torch.float64 else 2e-7, pairs(values)
    for name, function in (UNARY | (ONLY_FLOAT32 if dtype == torch.float32 else {})).items():
        check(f"libdevice.{name}(x)", answers(function, values), rtol=rtol, x=values)
    for name, function in BINARY.items():
        check(f"libdevice.{name}(x, y)", answers(function, x, y), rtol=rtol, x=x, y=y)


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_libdevices_other_functions(dtype):
    x, n = floats(-2.5, 0.5, 1.5, -0.0, dtype=dtype), ints(3, -2, 0, 1)
    odd = floats(1, -INF, NAN, -0.0, dtype=dtype)
    finite = "finitef" if dtype == torch.float32 else "isfinited"
    for text, expected in {
        f"{finite}(odd)": odd.isfinite(),
        "isinf(odd)": odd.isinf(),
        "isnan(odd)": odd.isnan(),
        "signbit(x) != 0": x.signbit(),
        "ldexp(x, n)": x * 2.0**n,
        "scalbn(x, n)": x * 2.0**n,
        "pow(x, n)": x**n,
        "llrint(x)": ints(-2, 0, 2, 0).long(),
        "llround(x)": ints(-3, 1, 2, 0).long(),
        "nextafter(x, odd)": x.nextafter(odd),
    }.items():
        check(f"libdevice.{text}", expected, x=x, n=n, odd=odd)


def test_libdevices_fast_power_has_no_negative_base():
    x, y = floats(-2, 4), floats(2, 0.5)
    check("libdevice.fast_powf(x, y)", floats(NAN, 2), x=x, y=y)
    check("libdevice.fast_dividef(x, y)", x / y, x=x, y=y)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_libdevices_functions_of_bits(dtype):
    x, bits = ints(0, 12, -1, torch.iinfo(dtype).min, dtype=dtype), 8 * dtype.itemsize
    check("libdevice.clz(x)", ints(bits, bits - 4, 0, 0), x=x)
    check("libdevice.ffs(x)", ints(0, 3, 1, bits), x=x)
    check("libdevice.popc(x)", ints(0, 2, bits, 1), x=x)
    check("libdevice.abs(x)", x.abs(), x=x)


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
@pytest.mark.parametrize("name", ROUNDED)
def test_libdevices_arithmetic_in_each_way_to_round(name, dtype):
    given = {"x": (0.1, 3, 7.7, 1e2), "y": (-0.7, 1.1, 0.3, -9), "z": (1, -3.1, 0.2, 5)}
    names = [*inspect.signature(ROUNDED[name]).parameters]
    tensors = {k: floats(*v, dtype=dtype) for k, v in [*given.items()][: len(names)]}
    rows = zip(*[map(Fraction, each.tolist()) for each in tensors.values()], strict=True)
    exact = [*itertools.starmap(ROUNDED[name], rows)]
    for mode in "nzdu":
        expected = floats(*[rounded(each, dtype, mode) for each in exact], dtype=dtype)
        check(f"libdevice.{name}_r{mode}({', '.join(tensors)})", expected, **tensors)


def test_libdevices_conversions():
    for name in FUNCTIONS:
        if match := CONVERSION.fullmatch(name):
            source, dtype = C_TYPES[match[1]], C_TYPES[match[2]]
            numbers = [0.1, 2.5, 3.5, -1.7 if dtype.is_signed else 3e9]
            x = floats(*numbers, dtype=source) if source.is_floating_point else edges(source)
            expected = [rounded(Fraction(each), dtype, match[3]) for each in x.tolist()]
            check(f"libdevice.{name}(x)", torch.tensor(expected, dtype=dtype), x=x)
        elif "_as_" in name:
            source, dtype = (C_TYPES[each] for each in name.split("_as_"))
            x = floats(1.5, -3, dtype=FLOATS[2 if source.itemsize == 4 else 3]).view(source)
            check(f"libdevice.{name}(x)", x.view(dtype), x=x)


def test_the_rest_of_libdevice_is_unsupported_by_name():
    tested = {*UNARY, *BINARY, *ONLY_FLOAT32, *OTHERS.split()}
    tested |= {f"{name}_r{mode}" for name in ROUNDED for mode in "nzdu"}
    tested |= {name for name in FUNCTIONS if CONVERSION.fullmatch(name) or "_as_" in name}
    assert set(FUNCTIONS) - tested == set(UNSUPPORTED)
    i, d = ints(1, 2), floats(1, 2).double()
    for name, arguments in UNSUPPORTED.items():
        launch = launch_of(f"libdevice.{name}({arguments}).to(tl.float64)", d, i=i, d=d)
        with pytest.raises(NotImplementedError, match=f"libdevice's {name}"):
            run(*launch)
