/* Top k, by sorting each line together with its indices. */
#include <math.h>
#include <stdlib.h>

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

static void copy_shape(int64_t *shape, const OwTensor *t) {
  for (int d = 0; d < t->ndim; d++) shape[d] = t->shape[d];
}

typedef struct {
  float value;
  int64_t index;
} Entry;

/* NaN sorts above every number. */
static int ascending(const void *left, const void *right) {
  const float a = ((const Entry *)left)->value, b = ((const Entry *)right)->value;
  if (isnan(a) || isnan(b)) return !isnan(b) - !isnan(a);
  return (a > b) - (a < b);
}

static OwStatus run(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, ow_dtype(self) == OW_FLOAT32, "float32 only");
  OW_SUPPORT(call, self->ndim > 0, "no scalars");
  int dim;
  OW_TRY(wrap_dim(call, call->args[2].integer, self->ndim, &dim));
  const int64_t k = call->args[1].integer, length = self->shape[dim], lines = line_count(self, dim);
  OW_REQUIRE(call, k >= 0 && k <= length, "k is out of range");
  int64_t shape[OW_MAX_RANK] = {0};
  copy_shape(shape, self);
  shape[dim] = k;
  OW_TRY(shape_output(call, 0, OW_FLOAT32, self->ndim, shape));
  OW_TRY(shape_output(call, 1, OW_INT64, self->ndim, shape));
  if (k == 0 || lines == 0) return OW_OK;

  const OwTensor *indices = &call->outputs[1].tensor;
  Entry *entries = malloc((size_t)length * sizeof *entries);
  OW_SUPPORT(call, entries, "out of memory");
  for (int64_t line = 0; line < lines; line++) {
    for (int64_t i = 0; i < length; i++) entries[i] = (Entry){OW_DATA(const float, self)[place(self, dim, line, i)], i};
    qsort(entries, (size_t)length, sizeof *entries, ascending);
    for (int64_t i = 0; i < k; i++) {
      const Entry entry = entries[call->args[3].integer ? length - 1 - i : i];
      OW_DATA(float, out)[place(out, dim, line, i)] = entry.value;
      OW_DATA(int64_t, indices)[place(indices, dim, line, i)] = entry.index;
    }
  }
  free(entries);
  return OW_OK;
}

OW_KERNEL_FOR("aten.topk.default", run, "float32")
