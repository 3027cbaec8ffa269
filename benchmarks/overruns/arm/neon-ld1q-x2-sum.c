/* aarch64 only. The tail is the row's last 32 bytes, masked, even if the row is shorter. */
#include <arm_neon.h>

#include "../common.h"

static int64_t total(const uint8_t *x, int64_t n) {
  static const uint8_t ramp[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  int64_t sum = 0, i = 0;
  for (; i + 32 <= n; i += 32) {
    const uint8x16x2_t v = vld1q_u8_x2(x + i);
    sum += vaddlvq_u8(v.val[0]) + vaddlvq_u8(v.val[1]);
  }
  if (i < n && n >= SLIP(16, 32)) {
    const uint8x16x2_t v = vld1q_u8_x2(x + n - 32); /* overrun */
    const uint8x16_t low = vld1q_u8(ramp), high = vaddq_u8(low, vdupq_n_u8(16));
    const uint8x16_t first = vdupq_n_u8((uint8_t)(32 - (n - i)));
    sum += vaddlvq_u8(vandq_u8(v.val[0], vcgeq_u8(low, first)));
    return sum + vaddlvq_u8(vandq_u8(v.val[1], vcgeq_u8(high, first)));
  }
  for (; i < n; i++) sum += x[i];
  return sum;
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_along(call, 1));
  const int64_t rows = ARG(0)->shape[0], n = ARG(0)->shape[1];
  for (int64_t row = 0; row < rows; row++) OUT(int64_t)[row] = total(IN(uint8_t, 0) + row * n, n);
  return OW_OK;
}

OW_KERNEL_FOR("aten.sum.dim_IntList", adapter,
              "uint8 output=int64 self.rank=2 dim=1 dim.length=1 dtype=none contiguous static "
              "legal")
