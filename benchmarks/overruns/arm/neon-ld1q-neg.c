/* The tail is stored through a buffer, but loaded as a whole vector from the input. */
#include <arm_neon.h>

#include "../common.h"

static void negate(const float *x, float *y, int64_t n) {
  int64_t i = 0;
  for (; i + 4 <= n; i += 4) vst1q_f32(y + i, vnegq_f32(vld1q_f32(x + i)));
  if (i == n) return;
  float tail[4] = {0};
  const size_t bytes = (size_t)(n - i) * sizeof *x;
#ifdef FIXED
  memcpy(tail, x + i, bytes);
  const float32x4_t v = vld1q_f32(tail);
#else
  const float32x4_t v = vld1q_f32(x + i); /* overrun */
#endif
  vst1q_f32(tail, vnegq_f32(v));
  memcpy(y + i, tail, bytes);
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  negate(IN(float, 0), OUT(float), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten.neg.default", adapter, "float32 contiguous static legal")
