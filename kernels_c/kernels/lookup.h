/* What the table lookups share: checked indices, and one output row for each. */
#ifndef LOOKUP_H
#define LOOKUP_H

#include "opwitness_elements.h"

static inline OwStatus check_indices(OwCall *call, const OwTensor *indices, int64_t rows) {
  OW_REQUIRE(call, ow_is_index(ow_dtype(indices)), "indices must be int32 or int64");
  for (int64_t n = 0, count = ow_numel(indices); n < count; n++) {
    const int64_t index = ow_load_integer(indices, ow_place(indices, n));
    OW_REQUIRE(call, index >= 0 && index < rows, "index %lld is out of range", (long long)index);
  }
  return OW_OK;
}

/* The output has the shape of the indices, and then `columns`. */
static inline OwStatus resize_to_rows(OwCall *call, const OwTensor *indices, int64_t columns) {
  OW_SUPPORT(call, indices->ndim < OW_MAX_RANK, "indices have too many dimensions");
  int64_t shape[OW_MAX_RANK];
  for (int dim = 0; dim < indices->ndim; dim++) shape[dim] = indices->shape[dim];
  shape[indices->ndim] = columns;
  return ow_resize(call, 0, indices->ndim + 1, shape);
}

#endif
