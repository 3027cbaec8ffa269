/* Argmax that keeps a candidate in each lane and merges the lanes pairwise. */
#include <math.h>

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

/* The place of element `i` of the `line`th line along `dim`. */
static int64_t place(const OwTensor *t, int dim, int64_t line, int64_t i) {
  int64_t sum = 0;
  for (int d = t->ndim - 1; d >= 0; d--) {
    sum += (d == dim ? i : line % t->shape[d]) * t->strides[d];
    if (d != dim) line /= t->shape[d];
  }
  return sum;
}

enum { LANES = 8 };

typedef struct {
  float value;
  int64_t index;
} Candidate;

static bool beats(float a, float b) { return a > b || (isnan(a) && !isnan(b)); }

static Candidate merge(Candidate a, Candidate b) {
  if (b.index < 0) return a;
  return beats(b.value, a.value) ? b : a;
}

static OwStatus run(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, ow_dtype(self) == OW_FLOAT32, "float32 only");
  const bool whole = call->args[1].kind == OW_VALUE_NONE, keep = call->args[2].integer;
  int dim = 0, rank = 0;
  if (!whole) OW_TRY(wrap_dim(call, call->args[1].integer, self->ndim, &dim));
  const int64_t length = whole || self->ndim == 0 ? ow_numel(self) : self->shape[dim];
  OW_REQUIRE(call, length > 0, "there is nothing to reduce");
  int64_t shape[OW_MAX_RANK] = {0};
  for (int d = 0; d < self->ndim; d++) {
    const bool reduced = whole || d == dim;
    if (keep || !reduced) shape[rank++] = reduced ? 1 : self->shape[d];
  }
  OW_TRY(shape_output(call, 0, OW_INT64, rank, shape));

  for (int64_t line = 0; line < ow_numel(out); line++) {
    Candidate lanes[LANES];
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = (Candidate){0, -1};
    for (int64_t i = 0; i < length; i++) {
      const float value = OW_DATA(const float, self)[whole ? ow_place(self, i) : place(self, dim, line, i)];
      if (i < LANES || beats(value, lanes[i % LANES].value)) lanes[i % LANES] = (Candidate){value, i};
    }
    for (int gap = 1; gap < LANES; gap *= 2)
      for (int lane = 0; lane < LANES; lane += 2 * gap) lanes[lane] = merge(lanes[lane], lanes[lane + gap]);
    OW_DATA(int64_t, out)[ow_place(out, line)] = lanes[0].index;
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.argmax.default", run, "float32")
