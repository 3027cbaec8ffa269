/* ReLU over a dense buffer, unrolled by four. */
#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

typedef int64_t Count;

/* NaN passes through. */
static float rectify(float value) { return value < 0 ? 0 : value; }

static void rectify_all(const float *x, float *y, Count count) {
  for (Count groups = count / 4; groups > 0; groups--, x += 4, y += 4) {
    y[0] = rectify(x[0]);
    y[1] = rectify(x[1]);
    y[2] = rectify(x[2]);
    y[3] = rectify(x[3]);
  }
  for (Count i = 0; i < count % 4; i++) y[i] = rectify(x[i]);
}

static bool is_dense(const OwTensor *t) {
  int64_t step = 1;
  for (int d = t->ndim - 1; d >= 0; d--) {
    if (t->shape[d] != 1 && t->strides[d] != step) return false;
    step *= t->shape[d];
  }
  return true;
}

static OwStatus run(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, ow_dtype(self) == OW_FLOAT32, "float32 only");
  OW_TRY(shape_output(call, 0, OW_FLOAT32, self->ndim, self->shape));
  if (ow_numel(self) == 0) return OW_OK;
  OW_SUPPORT(call, is_dense(self) && is_dense(out), "contiguous tensors only");
  rectify_all(OW_DATA(const float, self), OW_DATA(float, out), (Count)ow_numel(self));
  return OW_OK;
}

OW_KERNEL_FOR("aten.relu.default", run, "float32 contiguous")
