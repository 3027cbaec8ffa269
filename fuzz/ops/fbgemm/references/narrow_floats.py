"""FBGEMM's conversions to narrow floats, as the standard formats that they can stand for."""

import numpy as np

from opwitness.model.dtypes import DTYPES, Array, cast

# By exponent bits and bias.
HFP8_FORMATS = {
    (4, 7): "float8_e4m3fn",
    (5, 15): "float8_e5m2",
    (4, 8): "float8_e4m3fnuz",
    (5, 16): "float8_e5m2fnuz",
}


def to_hfp8(values: Array, ebits: int, bias: int, largest: float) -> Array:
    return cast(np.clip(values, -largest, largest), HFP8_FORMATS[ebits, bias]).view(np.uint8)


def from_hfp8(codes: Array, ebits: int, bias: int) -> Array:
    return cast(codes.view(DTYPES[HFP8_FORMATS[ebits, bias]].numpy), "float32")
