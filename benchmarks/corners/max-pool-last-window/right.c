/* 2-D max pooling. */
#include <math.h>

#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

/* NaN wins. */
static float larger(float a, float b) { return a > b || isnan(a) ? a : b; }

/* Reads a list of two values, or of one that stands for both. */
static OwStatus read_pair(OwCall *call, const OwValue *list, int64_t least, int64_t pair[2]) {
  OW_REQUIRE(call, list->length == 1 || list->length == 2, "expected one or two values");
  for (int i = 0; i < 2; i++) {
    pair[i] = list->items[i % list->length].integer;
    OW_REQUIRE(call, pair[i] >= least, "a window option is too small");
    OW_SUPPORT(call, pair[i] <= INT32_MAX, "a window option is too large");
  }
  return OW_OK;
}

static void copy_shape(int64_t *shape, const OwTensor *t) {
  for (int d = 0; d < t->ndim; d++) shape[d] = t->shape[d];
}

static OwStatus run(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, ow_dtype(self) == OW_FLOAT32, "float32 only");
  OW_REQUIRE(call, self->ndim == 3 || self->ndim == 4, "the input must have rank 3 or 4");
  const int h = self->ndim - 2, w = h + 1;
  OW_REQUIRE(call, self->shape[h - 1] > 0 && self->shape[h] > 0 && self->shape[w] > 0, "only the batch may be empty");
  int64_t kernel[2], stride[2], pad[2], dilation[2], shape[4] = {0};
  OW_TRY(read_pair(call, &call->args[1], 1, kernel));
  OW_TRY(read_pair(call, &call->args[call->args[2].length ? 2 : 1], 1, stride));
  OW_TRY(read_pair(call, &call->args[3], 0, pad));
  OW_TRY(read_pair(call, &call->args[4], 1, dilation));
  const bool round_up = call->args[5].integer;
  copy_shape(shape, self);
  for (int d = 0; d < 2; d++) {
    OW_REQUIRE(call, pad[d] <= kernel[d] / 2, "the padding is more than half the kernel");
    const int64_t size = self->shape[h + d], span = dilation[d] * (kernel[d] - 1) + 1;
    const int64_t room = size + 2 * pad[d] - span + (round_up ? stride[d] - 1 : 0);
    OW_REQUIRE(call, room >= 0, "the output would be empty");
    shape[h + d] = room / stride[d] + 1;
    if (round_up && (shape[h + d] - 1) * stride[d] >= size + pad[d]) shape[h + d]--;
  }
  OW_TRY(shape_output(call, 0, OW_FLOAT32, self->ndim, shape));

  const int64_t height = self->shape[h], width = self->shape[w];
  for (int64_t n = 0; n < ow_numel(out); n++) {
    const int64_t column = n % shape[w], row = n / shape[w] % shape[h], plane = n / shape[w] / shape[h];
    const float *x = OW_DATA(const float, self) + ow_place(self, plane * height * width);
    const int64_t top = row * stride[0] - pad[0], left = column * stride[1] - pad[1];
    float best = -INFINITY;
    for (int64_t u = 0, i = top; u < kernel[0] && i < height; u++, i += dilation[0])
      for (int64_t v = 0, j = left; v < kernel[1] && j < width; v++, j += dilation[1])
        if (i >= 0 && j >= 0) best = larger(best, x[i * self->strides[h] + j * self->strides[w]]);
    OW_DATA(float, out)[ow_place(out, n)] = best;
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.max_pool2d.default", run, "float32")
