"""The C header's narrow floats, and our FP8 references, against torch and ml_dtypes."""

import ctypes
import subprocess

import numpy as np
import pytest
import torch

from opwitness.fuzz.ops.fbgemm.references import fp8
from opwitness.kernels_c import build, toolchain
from opwitness.model.dtypes import DTYPES, FLOAT8S, HALVES, cast, float_limits

SOURCE = """
#include "opwitness_elements.h"
void encode(int dtype, int count, const double *values, uint32_t *codes) {
  for (int at = 0; at < count; at++) codes[at] = ow_encode(ow_format(dtype), values[at]);
}
void decode(int dtype, int count, const uint32_t *codes, double *values) {
  for (int at = 0; at < count; at++) values[at] = ow_decode(ow_format(dtype), codes[at]);
}
"""


@pytest.fixture(scope="module")
def convert(tmp_path_factory):
    path = tmp_path_factory.mktemp("c") / "conversions.so"
    flags = ["-shared", "-fPIC", f"-I{build.INCLUDE}", "-x", "c", "-", "-lm", "-o", path]
    subprocess.run([*toolchain.compiler(), *flags], input=SOURCE.encode(), check=True)
    library = ctypes.CDLL(str(path))

    def call(function, dtype, given):
        result = np.empty(len(given), np.uint32 if function == "encode" else np.float64)
        code = DTYPES[dtype].dlpack_code << 8 | DTYPES[dtype].size * 8
        getattr(library, function)(code, len(given), given.ctypes, result.ctypes)
        return result

    return call


def torch_decode(codes, dtype):
    signed = codes.astype(DTYPES[dtype].bits).view(f"i{DTYPES[dtype].size}")
    return torch.from_numpy(signed).view(getattr(torch, dtype)).double().numpy()


def assert_identical(got, expected):
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("dtype", [*FLOAT8S, *HALVES])
def test_every_code_decodes_as_in_torch(convert, dtype):
    codes = np.arange(256 ** DTYPES[dtype].size, dtype=np.uint32)
    assert_identical(convert("decode", dtype, codes), torch_decode(codes, dtype))


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_every_float16_encodes_as_in_torch(convert, dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    expected = torch.from_numpy(halves).to(getattr(torch, dtype)).view(torch.uint8).numpy()
    np.testing.assert_array_equal(convert("encode", dtype, cast(halves, "float64")), expected)


@pytest.mark.parametrize("dtype", HALVES)
def test_float32_rounds_to_halves_as_in_torch(convert, dtype):
    bits = np.random.default_rng(0).integers(0, 2**32, 200_000, np.uint32)
    ties = bits & ~np.uint32(0xFFF if dtype == "float16" else 0x7FFF)
    singles = np.concatenate([bits, ties]).view(np.float32)
    expected = torch.from_numpy(singles).to(getattr(torch, dtype)).double().numpy()
    codes = convert("encode", dtype, cast(singles, "float64"))
    assert_identical(torch_decode(codes, dtype), expected)


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_fp8_references_agree_with_ml_dtypes(dtype):
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((64, 33)) * 2.0 ** rng.integers(-20, 20, (64, 33))).astype("f4")
    values[0], values[1, 0] = 0, -0.0
    limit = np.float32(float_limits(dtype).largest)
    scales = np.abs(values).max(axis=1) / limit
    divisors = np.where(scales == 0, np.float32(1), scales)[:, None]
    codes = cast(np.clip(values / divisors, -limit, limit), dtype)

    got_codes, got_scales = fp8.quantize(torch.from_numpy(values), getattr(torch, dtype))
    np.testing.assert_array_equal(got_scales.numpy(), scales)
    np.testing.assert_array_equal(got_codes.view(torch.uint8).numpy(), codes.view(np.uint8))
    restored = fp8.dequantize(got_codes, got_scales, torch.float32)
    np.testing.assert_array_equal(restored.numpy(), cast(codes, "float32") * scales[:, None])


@pytest.mark.parametrize("source", sorted(build.BUNDLED.parent.rglob("*.c")), ids=lambda p: p.name)
def test_c_is_clean_c11(source):
    flags = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-O1", f"-I{build.INCLUDE}"]
    subprocess.run([*toolchain.compiler(), *flags, "-c", source, "-o", "/dev/null"], check=True)
