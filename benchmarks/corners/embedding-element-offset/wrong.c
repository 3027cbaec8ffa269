/* Looks rows up in a table. */
#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

static int64_t read_index(const OwTensor *t, int64_t n) {
  const int64_t at = ow_place(t, n);
  return ow_dtype(t) == OW_INT64 ? OW_DATA(const int64_t, t)[at] : OW_DATA(const int32_t, t)[at];
}

static bool is_index(const OwTensor *t) { return ow_dtype(t) == OW_INT64 || ow_dtype(t) == OW_INT32; }

static void copy_shape(int64_t *shape, const OwTensor *t) {
  for (int d = 0; d < t->ndim; d++) shape[d] = t->shape[d];
}

static OwStatus run(OwCall *call) {
  const OwTensor *weight = call->args[0].tensor, *indices = call->args[1].tensor, *out = &call->outputs[0].tensor;
  OW_REQUIRE(call, weight->ndim == 2, "the table must be a matrix");
  OW_REQUIRE(call, is_index(indices), "indices must be int32 or int64");
  OW_SUPPORT(call, ow_dtype(weight) == OW_FLOAT32, "float32 only");
  OW_SUPPORT(call, indices->ndim < OW_MAX_RANK, "too many dimensions");
  const int64_t width = weight->shape[1], count = ow_numel(indices);
  int64_t shape[OW_MAX_RANK] = {0};
  copy_shape(shape, indices);
  shape[indices->ndim] = width;
  OW_TRY(shape_output(call, 0, OW_FLOAT32, indices->ndim + 1, shape));

  for (int64_t n = 0; n < count; n++) {
    const int64_t row = read_index(indices, n);
    OW_REQUIRE(call, row >= 0 && row < weight->shape[0], "an index is out of range");
    for (int64_t j = 0; j < width; j++) {
      const int32_t source = row * weight->strides[0] + j * weight->strides[1];
      OW_DATA(float, out)[ow_place(out, n * width + j)] = OW_DATA(const float, weight)[source];
    }
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.embedding.default", run, "float32 indices=int64,int32")
