/* What the kernels in arm/ and x86/ share. Each has one overrun, which -DFIXED removes. */
#ifndef OVERRUNS_COMMON_H
#define OVERRUNS_COMMON_H

#include <stdlib.h>
#include <string.h>

#include "opwitness.h"

#ifdef FIXED
#define SLIP(wrong, right) (right)
#else
#define SLIP(wrong, right) (wrong)
#endif

/* For use in an adapter. */
#define ARG(n) (call->args[n].tensor)
#define IN(type, n) OW_DATA(const type, ARG(n))
#define OUT(type) OW_DATA(type, &call->outputs[0].tensor)

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* Declines a call whose output is not laid out in row-major order. */
static inline OwStatus dense_output(OwCall *call) {
  const OwTensor *out = &call->outputs[0].tensor;
  if (ow_numel(out) == 0) return OW_OK;
  int64_t stride = 1;
  for (int dim = out->ndim - 1; dim >= 0; dim--) {
    OW_SUPPORT(call, out->shape[dim] == 1 || out->strides[dim] == stride, "a strided output");
    stride *= out->shape[dim];
  }
  return OW_OK;
}

/* Also declines it unless the second argument lists just this dimension of the first. */
static inline OwStatus dense_along(OwCall *call, int dim) {
  const OwValue *dims = &call->args[1];
  OW_SUPPORT(call, dims->length == 1, "not exactly one dimension");
  const int64_t given = dims->items[0].integer;
  OW_SUPPORT(call, given == dim || given == dim - ARG(0)->ndim, "not dimension %d", dim);
  return dense_output(call);
}

#endif
