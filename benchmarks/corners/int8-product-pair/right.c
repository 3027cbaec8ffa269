/* int8 activations times int8 weights, summed to int32 in blocks of two vectors. */
#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

enum { LANES = 8 };

/* A row is padded with zeros to a whole block. */
static int element(const OwTensor *t, int64_t row, int64_t k) {
  return k < t->shape[1] ? OW_DATA(const int8_t, t)[row * t->strides[0] + k * t->strides[1]] : 0;
}

static int64_t dot(const OwTensor *x, int64_t row, const OwTensor *w, int64_t column) {
  int64_t sum = 0;
  for (int64_t block = 0; block < x->shape[1]; block += 2 * LANES)
    for (int64_t k = block; k < block + LANES; k++) {
      const int low = element(x, row, k) * element(w, column, k);
      const int high = element(x, row, k + LANES) * element(w, column, k + LANES);
      sum += low + high;
    }
  return sum;
}

static OwStatus run(OwCall *call) {
  const OwTensor *x = call->args[0].tensor, *w = call->args[1].tensor, *out = &call->outputs[0].tensor;
  OW_REQUIRE(call, ow_dtype(x) == OW_INT8 && ow_dtype(w) == OW_INT8, "both operands must be int8");
  OW_REQUIRE(call, x->ndim == 2 && w->ndim == 2, "both operands must be matrices");
  OW_REQUIRE(call, x->shape[1] == w->shape[1], "the depths differ");
  const int64_t rows = x->shape[0], columns = w->shape[0];
  OW_TRY(shape_output(call, 0, OW_INT32, 2, (int64_t[]){rows, columns}));
  for (int64_t i = 0; i < rows; i++)
    for (int64_t j = 0; j < columns; j++)
      OW_DATA(int32_t, out)[i * out->strides[0] + j * out->strides[1]] = (int32_t)dot(x, i, w, j);
  return OW_OK;
}

OW_KERNEL_FOR("demo.dense_s8.default", run, "input=int8 weight=int8")
