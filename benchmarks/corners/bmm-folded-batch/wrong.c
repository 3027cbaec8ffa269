/* Batched matrix product, done as one tall product when every batch shares the right operand. */
#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

/* Writes `rows` rows of the result, the first of which is row `first` counted over all batches. */
static void multiply(const OwTensor *a, const OwTensor *b, const OwTensor *out, int64_t batch, int64_t first,
                     int64_t rows) {
  const float *x = OW_DATA(const float, a), *w = OW_DATA(const float, b);
  const int64_t depth = b->shape[1], columns = b->shape[2];
  for (int64_t i = 0; i < rows; i++)
    for (int64_t j = 0; j < columns; j++) {
      double sum = 0;
      for (int64_t k = 0; k < depth; k++)
        sum += (double)x[batch * a->strides[0] + i * a->strides[1] + k * a->strides[2]] *
               w[batch * b->strides[0] + k * b->strides[1] + j * b->strides[2]];
      OW_DATA(float, out)[ow_place(out, (first + i) * columns + j)] = (float)sum;
    }
}

static OwStatus run(OwCall *call) {
  const OwTensor *a = call->args[0].tensor, *b = call->args[1].tensor, *out = &call->outputs[0].tensor;
  OW_REQUIRE(call, a->ndim == 3 && b->ndim == 3, "both operands must have rank 3");
  OW_REQUIRE(call, ow_dtype(a) == ow_dtype(b), "the dtypes differ");
  OW_REQUIRE(call, a->shape[0] == b->shape[0] && a->shape[2] == b->shape[1], "the sizes do not match");
  OW_SUPPORT(call, ow_dtype(a) == OW_FLOAT32, "float32 only");
  const int64_t batches = a->shape[0], rows = a->shape[1], depth = a->shape[2];
  OW_TRY(shape_output(call, 0, OW_FLOAT32, 3, (int64_t[]){batches, rows, b->shape[2]}));

  const bool stacked = a->strides[0] == rows * depth;
  if (stacked && b->strides[0] == 0) {
    multiply(a, b, out, 0, 0, batches * rows);
    return OW_OK;
  }
  for (int64_t batch = 0; batch < batches; batch++) multiply(a, b, out, batch, batch * rows, rows);
  return OW_OK;
}

OW_KERNEL_FOR("aten.bmm.default", run, "float32")
