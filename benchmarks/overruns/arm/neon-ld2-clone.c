/* The fast path for a stride of 2 loads pairs, but the last element has no partner. */
#include <arm_neon.h>

#include "../common.h"

static void pack(const int16_t *x, int64_t stride, int16_t *y, int64_t n) {
  int64_t i = 0;
  if (stride == 2) {
    for (; SLIP(i + 4 <= n, i + 4 < n); i += 4) {
      const int16x4x2_t v = vld2_s16(x + 2 * i); /* overrun */
      vst1_s16(y + i, v.val[0]);
    }
  }
  for (; i < n; i++) y[i] = x[i * stride];
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  pack(IN(int16_t, 0), ARG(0)->strides[0], OUT(int16_t), ARG(0)->shape[0]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.clone.default", adapter, "int16 self.rank=1 near static legal")
