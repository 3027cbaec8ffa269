/* opwitness::quantize_fp8_rowwise and its inverse. A row is the last dimension, and its float32
 * scale is its largest magnitude over the format's largest value. */
#include "opwitness_elements.h"

static bool is_float32_or_half(OwDType dtype) { return dtype == OW_FLOAT32 || ow_is_half(dtype); }

static float largest_magnitude(const OwTensor *input, int64_t first, int64_t columns) {
  float largest = 0;
  for (int64_t n = first; n < first + columns; n++) {
    const float magnitude = fabsf((float)ow_load(input, ow_place(input, n)));
    if (isnan(magnitude) || magnitude > largest) largest = magnitude;
  }
  return largest;
}

static OwStatus quantize(OwCall *call) {
  const OwTensor *input = call->args[0].tensor;
  const OwDType dtype = call->args[1].dtype;
  const OwTensor *codes = &call->outputs[0].tensor, *scales = &call->outputs[1].tensor;

  OW_REQUIRE(call, input->ndim >= 1, "the input must have rows");
  OW_REQUIRE(call, is_float32_or_half(ow_dtype(input)), "the input must be float32 or half");
  OW_REQUIRE(call, ow_is_float8(dtype), "dtype must be an 8-bit float");
  OW_REQUIRE(call, ow_dtype(codes) == dtype, "the codes have the wrong dtype");
  OW_REQUIRE(call, ow_dtype(scales) == OW_FLOAT32, "the scales must be float32");
  OW_TRY(ow_resize(call, 0, input->ndim, input->shape));
  OW_TRY(ow_resize(call, 1, input->ndim - 1, input->shape));

  const OwFormat format = ow_format(dtype);
  const float limit = (float)ow_decode(format, ow_largest_code(format));
  const int64_t columns = input->shape[input->ndim - 1];
  for (int64_t row = 0, rows = ow_numel(scales); row < rows; row++) {
    const float scale = largest_magnitude(input, row * columns, columns) / limit;
    ow_store(scales, ow_place(scales, row), scale);
    for (int64_t n = row * columns; n < (row + 1) * columns; n++) {
      /* A row of zeros has a scale of 0, and must not become 0 / 0. */
      float value = (float)ow_load(input, ow_place(input, n)) / (scale == 0 ? 1 : scale);
      if (fabsf(value) > limit) value = copysignf(limit, value);
      *(uint8_t *)ow_address(codes, ow_place(codes, n)) = (uint8_t)ow_encode(format, value);
    }
  }
  return OW_OK;
}

static OwStatus dequantize(OwCall *call) {
  const OwTensor *codes = call->args[0].tensor, *scales = call->args[1].tensor;
  const OwDType dtype = call->args[2].dtype;
  const OwTensor *out = &call->outputs[0].tensor;

  OW_REQUIRE(call, codes->ndim >= 1, "the input must have rows");
  OW_REQUIRE(call, ow_is_float8(ow_dtype(codes)), "the input must be an 8-bit float");
  OW_REQUIRE(call, ow_dtype(scales) == OW_FLOAT32, "the scales must be float32");
  OW_REQUIRE(call, scales->ndim == codes->ndim - 1, "the scales must lack just the last dimension");
  for (int dim = 0; dim < scales->ndim; dim++) {
    OW_REQUIRE(call, scales->shape[dim] == codes->shape[dim], "there must be a scale for each row");
  }
  OW_REQUIRE(call, ow_is_float(dtype), "dtype must be a float dtype");
  OW_REQUIRE(call, ow_dtype(out) == dtype, "the output has the wrong dtype");
  OW_TRY(ow_resize(call, 0, codes->ndim, codes->shape));

  const int64_t columns = codes->shape[codes->ndim - 1];
  for (int64_t n = 0, count = ow_numel(codes); n < count; n++) {
    const double scale = ow_load(scales, ow_place(scales, n / columns));
    ow_store(out, ow_place(out, n), ow_load(codes, ow_place(codes, n)) * scale);
  }
  return OW_OK;
}

OW_KERNEL("opwitness.quantize_fp8_rowwise.default", quantize)
OW_KERNEL("opwitness.dequantize_fp8_rowwise.default", dequantize)
