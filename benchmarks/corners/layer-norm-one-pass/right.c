/* Layer normalization over the trailing dimensions. */
#include <math.h>

#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

static double element(const OwTensor *t, int64_t n) { return OW_DATA(const float, t)[ow_place(t, n)]; }

static void store(const OwTensor *t, int64_t n, double value) { OW_DATA(float, t)[ow_place(t, n)] = (float)value; }

static bool ends_in(const OwTensor *t, const OwValue *sizes) {
  if (t->ndim < sizes->length) return false;
  for (int64_t i = 0; i < sizes->length; i++)
    if (t->shape[t->ndim - sizes->length + i] != sizes->items[i].integer) return false;
  return true;
}

static double variance(const OwTensor *input, int64_t first, int64_t width, double mean) {
  double sum = 0;
  for (int64_t i = first; i < first + width; i++) sum += (element(input, i) - mean) * (element(input, i) - mean);
  return sum / (double)width;
}

static OwStatus run(OwCall *call) {
  const OwTensor *input = call->args[0].tensor, *weight = call->args[2].tensor, *bias = call->args[3].tensor;
  const OwValue *sizes = &call->args[1];
  OW_SUPPORT(call, ow_dtype(input) == OW_FLOAT32, "float32 only");
  OW_REQUIRE(call, sizes->length > 0 && ends_in(input, sizes), "the input does not end in normalized_shape");
  for (int arg = 2; arg <= 3; arg++) {
    const OwTensor *t = call->args[arg].tensor;
    OW_REQUIRE(call, !t || (t->ndim == sizes->length && ends_in(t, sizes)), "a parameter has the wrong shape");
    OW_REQUIRE(call, !t || ow_dtype(t) == OW_FLOAT32, "a parameter has the wrong dtype");
  }
  int64_t shape[OW_MAX_RANK] = {0}, rows = 1, width = 1;
  for (int d = 0; d < input->ndim; d++) {
    const bool kept = d < input->ndim - sizes->length;
    shape[d] = kept ? input->shape[d] : 1;
    rows *= shape[d];
    width *= kept ? 1 : input->shape[d];
  }
  OW_SUPPORT(call, width > 0, "rows must have elements");
  OW_TRY(shape_output(call, 0, OW_FLOAT32, input->ndim, input->shape));
  OW_TRY(shape_output(call, 1, OW_FLOAT32, input->ndim, shape));
  OW_TRY(shape_output(call, 2, OW_FLOAT32, input->ndim, shape));

  for (int64_t row = 0; row < rows; row++) {
    double mean = 0;
    for (int64_t i = 0; i < width; i++) mean += element(input, row * width + i);
    mean /= (double)width;
    const double scale = 1 / sqrt(variance(input, row * width, width, mean) + call->args[4].real);
    for (int64_t i = 0; i < width; i++) {
      const double value = (element(input, row * width + i) - mean) * scale * (weight ? element(weight, i) : 1);
      store(&call->outputs[0].tensor, row * width + i, value + (bias ? element(bias, i) : 0));
    }
    store(&call->outputs[1].tensor, row, mean);
    store(&call->outputs[2].tensor, row, scale);
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.native_layer_norm.default", run, "float32")
