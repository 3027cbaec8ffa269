/* Bytes are widened by interleaving zeros. The half block keeps the whole block's store. */
#include <arm_neon.h>

#include "../common.h"

static void widen(const uint8_t *x, int16_t *y, int64_t n) {
  int64_t i = 0;
  for (; i + 16 <= n; i += 16) {
    const uint8x16x2_t v = {{vld1q_u8(x + i), vdupq_n_u8(0)}};
    vst2q_u8((uint8_t *)(y + i), v);
  }
  if (i + 8 <= n) {
#ifdef FIXED
    const uint8x8x2_t v = {{vld1_u8(x + i), vdup_n_u8(0)}};
    vst2_u8((uint8_t *)(y + i), v);
#else
    const uint8x16x2_t v = {{vcombine_u8(vld1_u8(x + i), vdup_n_u8(0)), vdupq_n_u8(0)}};
    vst2q_u8((uint8_t *)(y + i), v); /* overrun */
#endif
    i += 8;
  }
  for (; i < n; i++) y[i] = x[i];
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  widen(IN(uint8_t, 0), OUT(int16_t), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten._to_copy.default", adapter,
              "int16 self=uint8 output=int16 contiguous static legal")
