/* The tail stores two lanes and then one, but tests `left` where it means its lowest bit. */
#include <arm_neon.h>

#include "../common.h"

static void magnitude(const float *x, float *y, int64_t n) {
  for (; n >= 4; n -= 4, x += 4, y += 4) vst1q_f32(y, vabsq_f32(vld1q_f32(x)));
  const int64_t left = n;
  if (left == 0) return;
  float tail[4] = {0};
  memcpy(tail, x, (size_t)left * sizeof *x);
  const float32x4_t v = vabsq_f32(vld1q_f32(tail));
  float32x2_t half = vget_low_f32(v);
  if (left & 2) {
    vst1_f32(y, half);
    half = vget_high_f32(v);
    y += 2;
  }
  if (SLIP(left, left & 1)) vst1_lane_f32(y, half, 0); /* overrun */
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  magnitude(IN(float, 0), OUT(float), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten.abs.default", adapter, "float32 contiguous static legal")
