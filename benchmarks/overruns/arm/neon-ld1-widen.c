/* Each step converts four bytes, but the narrowest vector load reads eight. */
#include <arm_neon.h>

#include "../common.h"

static void widen(const uint8_t *x, float *y, int64_t n) {
  int64_t i = 0;
  for (; i + SLIP(4, 8) <= n; i += 4) {
    const uint8x8_t bytes = vld1_u8(x + i); /* overrun */
    vst1q_f32(y + i, vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes)))));
  }
  for (; i < n; i++) y[i] = x[i];
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  widen(IN(uint8_t, 0), OUT(float), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten._to_copy.default", adapter,
              "float32 self=uint8 output=float32 contiguous static legal")
