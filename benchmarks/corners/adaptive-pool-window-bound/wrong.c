/* Adaptive 2-D average pooling, whose loops have one trip count for all windows. */
#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

static void copy_shape(int64_t *shape, const OwTensor *t) {
  for (int d = 0; d < t->ndim; d++) shape[d] = t->shape[d];
}

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

static int64_t longest_window(int64_t size, int64_t windows) { return divide_up(size, windows); }

static OwStatus run(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, ow_dtype(self) == OW_FLOAT32, "float32 only");
  OW_REQUIRE(call, self->ndim == 3 || self->ndim == 4, "the input must have rank 3 or 4");
  const int h = self->ndim - 2, w = h + 1;
  const OwValue *sizes = &call->args[1];
  OW_REQUIRE(call, sizes->length == 2, "expected two sizes");
  OW_SUPPORT(call, self->shape[h] > 0 && self->shape[w] > 0, "no empty images");
  int64_t shape[4] = {0};
  copy_shape(shape, self);
  for (int d = 0; d < 2; d++) {
    shape[h + d] = sizes->items[d].integer;
    OW_REQUIRE(call, shape[h + d] >= 0, "a size is negative");
    OW_SUPPORT(call, shape[h + d] <= 1 << 20, "a size is too large");
  }
  OW_TRY(shape_output(call, 0, OW_FLOAT32, self->ndim, shape));

  const int64_t height = self->shape[h], width = self->shape[w];
  for (int64_t n = 0; n < ow_numel(out); n++) {
    const int64_t column = n % shape[w], row = n / shape[w] % shape[h], plane = n / shape[w] / shape[h];
    const float *x = OW_DATA(const float, self) + ow_place(self, plane * height * width);
    const int64_t top = row * height / shape[h], bottom = divide_up((row + 1) * height, shape[h]);
    const int64_t left = column * width / shape[w], right = divide_up((column + 1) * width, shape[w]);
    const int64_t tallest = longest_window(height, shape[h]), widest = longest_window(width, shape[w]);
    double sum = 0;
    for (int64_t i = top; i < top + tallest; i++)
      for (int64_t j = left; j < left + widest; j++)
        if (i < bottom && j < right) sum += x[i * self->strides[h] + j * self->strides[w]];
    OW_DATA(float, out)[ow_place(out, n)] = (float)(sum / (double)((bottom - top) * (right - left)));
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten._adaptive_avg_pool2d.default", run, "float32")
