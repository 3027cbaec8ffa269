/* aten::_softmax. The largest value is subtracted first, so that exp cannot overflow. */
#include "strided.h"

static OwStatus softmax(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  int dim;
  OW_TRY(wrap_dim(call, self, call->args[1].integer, &dim));
  OW_REQUIRE(call, has_floats(self), "the input must have a float dtype");
  OW_SUPPORT(call, !call->args[2].integer, "half_to_float is not supported");
  OW_TRY(shape_output(call, ow_dtype(self), self->ndim, self->shape));

  const int64_t size = size_of(self, dim), step = stride_of(self, dim);
  for (Cursor at = cursor_across(self, dim); !at.done; advance(&at)) {
    const int64_t start = place_at(self, &at);
    double largest = -INFINITY, total = 0;
    for (int64_t n = 0; n < size; n++) largest = fmax(largest, ow_load(self, start + n * step));
    for (int64_t n = 0; n < size; n++) total += exp(ow_load(self, start + n * step) - largest);
    for (int64_t n = 0; n < size; n++) {
      const double share = exp(ow_load(self, start + n * step) - largest) / total;
      ow_store(out, place_at(out, &at) + n * stride_of(out, dim), share);
    }
  }
  return OW_OK;
}

OW_KERNEL("aten._softmax.default", softmax)
