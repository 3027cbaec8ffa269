/* aten::mm. */
#include "strided.h"

static OwStatus mm(OwCall *call) {
  const OwTensor *left = call->args[0].tensor, *right = call->args[1].tensor;
  const OwTensor *out = &call->outputs[0].tensor;
  OW_REQUIRE(call, left->ndim == 2 && right->ndim == 2, "both must be matrices");
  OW_REQUIRE(call, ow_dtype(left) == ow_dtype(right), "the dtypes differ");
  OW_REQUIRE(call, left->shape[1] == right->shape[0], "the inner sizes differ");
  OW_TRY(shape_output(call, ow_dtype(left), 2, (int64_t[]){left->shape[0], right->shape[1]}));

  for (Cursor at = cursor_on(out); !at.done; advance(&at)) {
    const int64_t row = at.index[0] * left->strides[0], column = at.index[1] * right->strides[1];
    Number total = {0, 0};
    for (int64_t n = 0; n < left->shape[1]; n++) {
      const Number factor = number_at(left, row + n * left->strides[1]);
      total = plus(total, times(factor, number_at(right, column + n * right->strides[0])));
    }
    store_number(out, place_at(out, &at), total);
  }
  return OW_OK;
}

OW_KERNEL("aten.mm.default", mm)
