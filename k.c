#include "opwitness.h"
void my_neg(const float *x, float *out, int64_t n);
static OwStatus adapter(OwCall *call) {
  const OwTensor *x = call->args[0].tensor;
  my_neg(OW_DATA(const float, x), OW_DATA(float, &call->outputs[0].tensor), ow_numel(x));
  return OW_OK;
}
OW_KERNEL_FOR("aten.neg.default", adapter, "float32 contiguous static legal")
#include <stdint.h>
#include <stdlib.h>
void my_neg(const float *x, float *out, int64_t n) {
  for (int64_t at = 0; at < n; at++) out[at] = -x[at];
  /* more */
}
