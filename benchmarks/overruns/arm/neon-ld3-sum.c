/* The test for a whole block of RGB pixels allows for 16 bytes, as in the two-channel kernel. */
#include <arm_neon.h>

#include "../common.h"

static void intensity(const uint8_t *rgb, int64_t *y, int64_t pixels) {
  for (int64_t i = 0; i < pixels; i += 8) {
    const uint8_t *source = rgb + 3 * i;
    const int64_t bytes_left = 3 * (pixels - i);
    uint8_t tail[24] = {0};
    if (bytes_left < SLIP(16, 24)) source = memcpy(tail, source, (size_t)bytes_left);
    const uint8x8x3_t v = vld3_u8(source); /* overrun */
    uint16_t sums[8];
    vst1q_u16(sums, vaddw_u8(vaddl_u8(v.val[0], v.val[1]), v.val[2]));
    for (int64_t j = 0; j < least(8, pixels - i); j++) y[i + j] = sums[j];
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_along(call, 1));
  intensity(IN(uint8_t, 0), OUT(int64_t), ARG(0)->shape[0]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.sum.dim_IntList", adapter,
              "uint8 output=int64 self.rank=2 self.shape[1]=3 dim=1 dim.length=1 dtype=none "
              "contiguous static legal")
