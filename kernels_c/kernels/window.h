/* What convolution and pooling share: a list of sizes with one for each spatial dimension. */
#ifndef WINDOW_H
#define WINDOW_H

#include "strided.h"

enum { MAX_SPATIAL = 3 };

/* A single size stands for every dimension. */
static inline OwStatus read_sizes(OwCall *call, const OwValue *list, int count, int64_t least,
                                  int64_t *sizes) {
  OW_REQUIRE(call, list->length == 1 || list->length == count, "expected 1 or %d sizes", count);
  for (int dim = 0; dim < count; dim++) {
    sizes[dim] = list->items[list->length == 1 ? 0 : dim].integer;
    OW_REQUIRE(call, sizes[dim] >= least, "a size is less than %d", (int)least);
    OW_SUPPORT(call, sizes[dim] < 1 << 24, "a size is too large");
  }
  return OW_OK;
}

/* From a window's first element to its last, both included. */
static inline int64_t extent(int64_t kernel, int64_t dilation) { return dilation * (kernel - 1) + 1; }

#endif
