/* self - alpha * other, with a selector that picks a loop for each kind of broadcast. */
#include <math.h>

#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

typedef enum { SAME_SHAPE, ONE_INNER_AXIS, GENERAL } Path;

static int64_t size_from_end(const OwTensor *t, int back) { return back < t->ndim ? t->shape[t->ndim - 1 - back] : 1; }

static Path select_path(const OwTensor *a, const OwTensor *b) {
  if (a->ndim != b->ndim) return GENERAL;
  int differing = 0, axis = 0, leading = 0;
  while (leading < a->ndim && a->shape[leading] == 1 && b->shape[leading] == 1) leading++;
  for (int d = 0; d < a->ndim; d++)
    if (a->shape[d] != b->shape[d]) {
      differing++;
      axis = d;
    }
  if (differing == 0) return SAME_SHAPE;
  return differing == 1 && axis > leading ? ONE_INNER_AXIS : GENERAL;
}

/* The place in `t` of what is broadcast to the `n`th element of `out`. */
static int64_t broadcast_place(const OwTensor *t, const OwTensor *out, int64_t n) {
  int64_t sum = 0;
  for (int back = 0; back < t->ndim; back++) {
    if (size_from_end(t, back) != 1) sum += n % size_from_end(out, back) * t->strides[t->ndim - 1 - back];
    n /= size_from_end(out, back);
  }
  return sum;
}

static OwStatus run(OwCall *call) {
  const OwTensor *a = call->args[0].tensor, *b = call->args[1].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, a && b && ow_dtype(a) == OW_FLOAT32 && ow_dtype(b) == OW_FLOAT32, "float32 tensors only");
  const double alpha = (float)call->args[2].real;
  OW_SUPPORT(call, isfinite(alpha), "a finite alpha only");
  const int rank = a->ndim > b->ndim ? a->ndim : b->ndim;
  int64_t shape[OW_MAX_RANK] = {0};
  for (int back = 0; back < rank; back++) {
    const int64_t left = size_from_end(a, back), right = size_from_end(b, back);
    OW_REQUIRE(call, left == right || left == 1 || right == 1, "the shapes do not broadcast");
    shape[rank - 1 - back] = left == 1 ? right : left;
  }
  OW_TRY(shape_output(call, 0, OW_FLOAT32, rank, shape));

  const float *x = OW_DATA(const float, a), *y = OW_DATA(const float, b);
  float *z = OW_DATA(float, out);
  const int64_t count = ow_numel(out);
  Path path = select_path(a, b);
  if (path == ONE_INNER_AXIS) path = GENERAL;
  if (path == GENERAL) {
    for (int64_t n = 0; n < count; n++)
      z[ow_place(out, n)] = (float)(x[broadcast_place(a, out, n)] - alpha * y[broadcast_place(b, out, n)]);
    return OW_OK;
  }
  OW_REQUIRE(call, path == SAME_SHAPE, "unexpected path");
  for (int64_t n = 0; n < count; n++) z[ow_place(out, n)] = (float)(x[n] - alpha * y[n]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.sub.Tensor", run, "float32 contiguous")
