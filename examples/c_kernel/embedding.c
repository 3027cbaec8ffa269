/* A plain function with a bug, and its adapter. */
#include "opwitness.h"

/* It copies four columns at a time, even where fewer are left. */
static void lookup(const float *table, int64_t columns, const int64_t *rows, int64_t count,
                   float *out) {
  for (int64_t n = 0; n < count; n++) {
    for (int64_t column = 0; column < columns; column += 4) {
      for (int64_t lane = column; lane < column + 4; lane++) {
        out[n * columns + lane] = table[rows[n] * columns + lane];
      }
    }
  }
}

static OwStatus adapter(OwCall *call) {
  const OwTensor *weight = call->args[0].tensor, *indices = call->args[1].tensor;
  lookup(OW_DATA(const float, weight), weight->shape[1], OW_DATA(const int64_t, indices),
         ow_numel(indices), OW_DATA(float, &call->outputs[0].tensor));
  return OW_OK;
}

OW_KERNEL_FOR("aten.embedding.default", adapter, "float32 indices=int64 contiguous static legal")
