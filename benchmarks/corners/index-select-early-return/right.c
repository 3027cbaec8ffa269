/* Picks slices along one dimension. */
#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

/* A scalar counts as having one dimension. */
static OwStatus wrap_dim(OwCall *call, int64_t given, int ndim, int *dim) {
  const int rank = ndim > 0 ? ndim : 1;
  OW_REQUIRE(call, given >= -rank && given < rank, "dim is out of range");
  *dim = (int)(given < 0 ? given + rank : given);
  return OW_OK;
}

static int64_t line_count(const OwTensor *t, int dim) {
  int64_t count = 1;
  for (int d = 0; d < t->ndim; d++) count *= d == dim ? 1 : t->shape[d];
  return count;
}

/* The place of element `i` of the `line`th line along `dim`. */
static int64_t place(const OwTensor *t, int dim, int64_t line, int64_t i) {
  int64_t sum = 0;
  for (int d = t->ndim - 1; d >= 0; d--) {
    sum += (d == dim ? i : line % t->shape[d]) * t->strides[d];
    if (d != dim) line /= t->shape[d];
  }
  return sum;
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
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, ow_dtype(self) == OW_FLOAT32, "float32 only");
  const OwTensor *index = call->args[2].tensor;
  OW_SUPPORT(call, self->ndim > 0, "no scalars");
  int dim;
  OW_TRY(wrap_dim(call, call->args[1].integer, self->ndim, &dim));
  OW_REQUIRE(call, is_index(index) && index->ndim <= 1, "index must be a vector of int32 or int64");
  const int64_t count = ow_numel(index), lines = line_count(self, dim);
  int64_t shape[OW_MAX_RANK] = {0};
  copy_shape(shape, self);
  shape[dim] = count;
  OW_TRY(shape_output(call, 0, OW_FLOAT32, self->ndim, shape));

  const float *x = OW_DATA(const float, self);
  float *y = OW_DATA(float, out);
  for (int64_t i = 0; i < count; i++) {
    const int64_t at = read_index(index, i);
    OW_REQUIRE(call, at >= 0 && at < self->shape[dim], "an index is out of range");
    for (int64_t line = 0; line < lines; line++) y[place(out, dim, line, i)] = x[place(self, dim, line, at)];
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.index_select.default", run, "float32 index=int64,int32")
