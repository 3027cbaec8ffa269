/* aten::constant_pad_nd. Pairs of paddings start from the last dimension; negative ones crop. */
#include "strided.h"

static OwStatus constant_pad_nd(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  const OwValue *pad = &call->args[1], *value = &call->args[2];
  OW_REQUIRE(call, pad->length % 2 == 0 && pad->length <= 2 * self->ndim, "pad has the wrong length");
  OW_SUPPORT(call, has_floats(self) || value->kind == OW_VALUE_INTEGER, "the value is not integral");

  int64_t before[OW_MAX_RANK] = {0};
  Cursor result = cursor_on(self);
  for (int pair = 0; pair < pad->length / 2; pair++) {
    const int dim = self->ndim - 1 - pair;
    const int64_t first = pad->items[2 * pair].integer, last = pad->items[2 * pair + 1].integer;
    const int64_t cropped = (first < 0 ? -first : 0) + (last < 0 ? -last : 0);
    OW_REQUIRE(call, cropped <= self->shape[dim], "dimension %d is cropped past its size", dim);
    before[dim] = first;
    result.shape[dim] += first + last;
  }
  OW_TRY(shape_output(call, ow_dtype(self), self->ndim, result.shape));

  for (Cursor at = cursor_on(out); !at.done; advance(&at)) {
    Cursor from = at;
    bool is_inside = true;
    for (int dim = 0; dim < self->ndim; dim++) {
      from.index[dim] -= before[dim];
      is_inside &= from.index[dim] >= 0 && from.index[dim] < self->shape[dim];
    }
    if (is_inside) {
      copy_element(out, place_at(out, &at), self, place_at(self, &from));
    } else {
      store_number(out, place_at(out, &at), number_of(value));
    }
  }
  return OW_OK;
}

OW_KERNEL("aten.constant_pad_nd.default", constant_pad_nd)
