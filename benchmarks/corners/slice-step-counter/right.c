/* Copies every `step`th element of a range along one dimension. */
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

static int64_t bound(const OwValue *given, int64_t absent, int64_t size) {
  if (given->kind == OW_VALUE_NONE) return absent;
  const int64_t at = given->integer < 0 ? given->integer + size : given->integer;
  return at < 0 ? 0 : at > size ? size : at;
}

static OwStatus run(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, ow_dtype(self) == OW_FLOAT32, "float32 only");
  OW_REQUIRE(call, self->ndim > 0, "a scalar cannot be sliced");
  int dim;
  OW_TRY(wrap_dim(call, call->args[1].integer, self->ndim, &dim));
  const int64_t size = self->shape[dim], step = call->args[4].integer;
  OW_REQUIRE(call, step > 0, "the step must be positive");
  OW_SUPPORT(call, step <= INT64_MAX - size, "the step is too large");
  const int64_t start = bound(&call->args[2], 0, size), end = bound(&call->args[3], size, size);
  int64_t shape[OW_MAX_RANK] = {0};
  copy_shape(shape, self);
  shape[dim] = end > start ? (end - start - 1) / step + 1 : 0;
  OW_TRY(shape_output(call, 0, OW_FLOAT32, self->ndim, shape));

  const float *x = OW_DATA(const float, self);
  float *y = OW_DATA(float, out);
  const int64_t lines = line_count(self, dim);
  for (int64_t line = 0; line < lines; line++) {
    int64_t written = 0;
    for (int64_t at = start; at < end; at += step)
      y[place(out, dim, line, written++)] = x[place(self, dim, line, at)];
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.slice_copy.Tensor", run, "float32")
