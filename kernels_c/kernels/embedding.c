/* aten::embedding: rows of a table. Its other arguments affect only the gradient. */
#include <string.h>

#include "lookup.h"

static OwStatus embedding(OwCall *call) {
  const OwTensor *weight = call->args[0].tensor;
  const OwTensor *indices = call->args[1].tensor;
  const OwTensor *out = &call->outputs[0].tensor;

  OW_REQUIRE(call, weight->ndim == 2, "weight must be 2-D");
  OW_REQUIRE(call, ow_dtype(out) == ow_dtype(weight), "the output must have the weight's dtype");
  OW_TRY(check_indices(call, indices, weight->shape[0]));
  const int64_t columns = weight->shape[1];
  OW_TRY(resize_to_rows(call, indices, columns));

  for (int64_t n = 0, count = ow_numel(indices); n < count; n++) {
    const int64_t row = ow_load_integer(indices, ow_place(indices, n));
    for (int64_t column = 0; column < columns; column++) {
      const int64_t from = row * weight->strides[0] + column * weight->strides[1];
      const int64_t to = ow_place(out, n * columns + column);
      memcpy(ow_address(out, to), ow_address(weight, from), weight->dtype.bits / 8);
    }
  }
  return OW_OK;
}

OW_KERNEL("aten.embedding.default", embedding)
