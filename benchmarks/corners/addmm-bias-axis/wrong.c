/* beta * self + alpha * (mat1 @ mat2), with an epilogue for a bias that has one value per column. */
#include <math.h>

#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

static int64_t size_from_end(const OwTensor *t, int back) { return back < t->ndim ? t->shape[t->ndim - 1 - back] : 1; }

static int64_t step_from_end(const OwTensor *t, int back) {
  return size_from_end(t, back) == 1 ? 0 : t->strides[t->ndim - 1 - back];
}

static OwStatus run(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *a = call->args[1].tensor, *b = call->args[2].tensor;
  const OwTensor *out = &call->outputs[0].tensor;
  OW_REQUIRE(call, a->ndim == 2 && b->ndim == 2 && self->ndim <= 2, "an operand has the wrong rank");
  OW_REQUIRE(call, ow_dtype(a) == ow_dtype(b) && ow_dtype(a) == ow_dtype(self), "the dtypes differ");
  OW_REQUIRE(call, a->shape[1] == b->shape[0], "the inner sizes differ");
  const int64_t rows = a->shape[0], depth = a->shape[1], columns = b->shape[1];
  const int64_t height = size_from_end(self, 1), width = size_from_end(self, 0);
  OW_REQUIRE(call, (height == 1 || height == rows) && (width == 1 || width == columns), "self does not broadcast");
  OW_SUPPORT(call, ow_dtype(a) == OW_FLOAT32, "float32 only");
  const float beta = (float)call->args[3].real, alpha = (float)call->args[4].real;
  OW_SUPPORT(call, isfinite(beta) && isfinite(alpha) && alpha != 0, "finite factors and a nonzero alpha only");
  OW_TRY(shape_output(call, 0, OW_FLOAT32, 2, (int64_t[]){rows, columns}));

  const int64_t down = step_from_end(self, 1), across = step_from_end(self, 0);
  const bool is_vector = (down == 0) != (across == 0);
  const int64_t length = down ? rows : columns, step = down ? down : across;
  const bool per_column = is_vector && length == columns;

  const float *x = OW_DATA(const float, a), *w = OW_DATA(const float, b), *bias = OW_DATA(const float, self);
  for (int64_t i = 0; i < rows; i++)
    for (int64_t j = 0; j < columns; j++) {
      double sum = 0;
      for (int64_t k = 0; k < depth; k++)
        sum += (double)x[i * a->strides[0] + k * a->strides[1]] * w[k * b->strides[0] + j * b->strides[1]];
      sum *= alpha;
      if (beta != 0) sum += (double)beta * bias[per_column ? j * step : i * down + j * across];
      OW_DATA(float, out)[i * out->strides[0] + j * out->strides[1]] = (float)sum;
    }
  return OW_OK;
}

OW_KERNEL_FOR("aten.addmm.default", run, "float32")
