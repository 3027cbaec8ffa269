/* 2-D average pooling. */
#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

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

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static OwStatus run(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, ow_dtype(self) == OW_FLOAT32, "float32 only");
  OW_REQUIRE(call, self->ndim == 3 || self->ndim == 4, "the input must have rank 3 or 4");
  const int h = self->ndim - 2, w = h + 1;
  OW_REQUIRE(call, self->shape[h - 1] > 0 && self->shape[h] > 0 && self->shape[w] > 0, "only the batch may be empty");
  int64_t kernel[2], stride[2], pad[2], shape[4] = {0};
  OW_TRY(read_pair(call, &call->args[1], 1, kernel));
  OW_TRY(read_pair(call, &call->args[call->args[2].length ? 2 : 1], 1, stride));
  OW_TRY(read_pair(call, &call->args[3], 0, pad));
  const bool round_up = call->args[4].integer, count_padding = call->args[5].integer;
  const OwValue *override = &call->args[6];
  OW_REQUIRE(call, override->kind == OW_VALUE_NONE || override->integer != 0, "the divisor is zero");
  copy_shape(shape, self);
  for (int d = 0; d < 2; d++) {
    OW_REQUIRE(call, pad[d] <= kernel[d] / 2, "the padding is more than half the kernel");
    const int64_t size = self->shape[h + d], room = size + 2 * pad[d] - kernel[d] + (round_up ? stride[d] - 1 : 0);
    OW_REQUIRE(call, room >= 0, "the output would be empty");
    shape[h + d] = room / stride[d] + 1;
    if (round_up && (shape[h + d] - 1) * stride[d] >= size + pad[d]) shape[h + d]--;
  }
  OW_TRY(shape_output(call, 0, OW_FLOAT32, self->ndim, shape));

  const int64_t height = self->shape[h], width = self->shape[w];
  for (int64_t n = 0; n < ow_numel(out); n++) {
    const int64_t column = n % shape[w], row = n / shape[w] % shape[h], plane = n / shape[w] / shape[h];
    const float *x = OW_DATA(const float, self) + ow_place(self, plane * height * width);
    const int64_t top = row * stride[0] - pad[0], bottom = least(top + kernel[0], height + pad[0]);
    const int64_t left = column * stride[1] - pad[1], right = least(left + kernel[1], width + pad[1]);
    double sum = 0;
    int64_t divisor = 0;
    for (int64_t i = top < 0 ? 0 : top; i < least(bottom, height); i++)
      for (int64_t j = left < 0 ? 0 : left; j < least(right, width); j++, divisor++)
        sum += x[i * self->strides[h] + j * self->strides[w]];
    if (count_padding) divisor = kernel[0] * kernel[1];
    if (override->kind != OW_VALUE_NONE) divisor = override->integer;
    OW_DATA(float, out)[ow_place(out, n)] = (float)(sum / (double)divisor);
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.avg_pool2d.default", run, "float32")
