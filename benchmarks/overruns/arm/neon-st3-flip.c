/* RGB pixels are mirrored. A short last block is padded for the load, and then stored whole. */
#include <arm_neon.h>

#include "../common.h"

static void mirror(const uint8_t *x, uint8_t *y, int64_t pixels) {
  for (int64_t i = 0; i < pixels; i += 8) {
    const int64_t count = least(8, pixels - i);
    uint8_t block[24] = {0};
    memcpy(block, x + 3 * i, (size_t)count * 3);
    uint8x8x3_t v = vld3_u8(block);
    for (int channel = 0; channel < 3; channel++) v.val[channel] = vrev64_u8(v.val[channel]);
#ifdef FIXED
    vst3_u8(block, v);
    memcpy(y + 3 * (pixels - i - count), block + 3 * (8 - count), (size_t)count * 3);
#else
    vst3_u8(y + 3 * (pixels - i - 8), v); /* overrun */
#endif
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_along(call, 0));
  mirror(IN(uint8_t, 0), OUT(uint8_t), ARG(0)->shape[0]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.flip.default", adapter,
              "uint8 self.rank=2 self.shape[1]=3 dims=0 dims.length=1 contiguous static legal")
