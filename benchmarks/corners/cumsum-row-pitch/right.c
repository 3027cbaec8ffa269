/* Running sum, with a direct path for matrices whose rows are dense. */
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

static void scan_matrix(const OwTensor *self, const OwTensor *out, int dim) {
  const float *x = OW_DATA(const float, self);
  float *y = OW_DATA(float, out);
  const int64_t steps[2] = {self->strides[0], 1};
  for (int64_t line = 0; line < self->shape[1 - dim]; line++) {
    double sum = 0;
    for (int64_t i = 0; i < self->shape[dim]; i++) {
      sum += x[line * steps[1 - dim] + i * steps[dim]];
      y[line * out->strides[1 - dim] + i * out->strides[dim]] = (float)sum;
    }
  }
}

static OwStatus run(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, ow_dtype(self) == OW_FLOAT32, "float32 only");
  OW_SUPPORT(call, call->args[2].kind == OW_VALUE_NONE || call->args[2].dtype == OW_FLOAT32, "float32 only");
  int dim;
  OW_TRY(wrap_dim(call, call->args[1].integer, self->ndim, &dim));
  OW_TRY(shape_output(call, 0, OW_FLOAT32, self->ndim, self->shape));
  if (self->ndim == 2 && self->strides[1] == 1 && self->strides[0] >= self->shape[1]) {
    scan_matrix(self, out, dim);
    return OW_OK;
  }
  const float *x = OW_DATA(const float, self);
  float *y = OW_DATA(float, out);
  const int64_t length = self->ndim ? self->shape[dim] : 1, lines = line_count(self, dim);
  for (int64_t line = 0; line < lines; line++) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++) {
      sum += x[place(self, dim, line, i)];
      y[place(out, dim, line, i)] = (float)sum;
    }
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.cumsum.default", run, "float32 output=float32")
