/* A 2x4 tile skips the store of a missing second row, but still loads that row of A. */
#include <arm_neon.h>

#include "../common.h"

static void multiply(const uint32_t *a, const uint32_t *b, uint32_t *c, int64_t m, int64_t k,
                     int64_t n) {
  for (int64_t i = 0; i < m; i += 2) {
    const uint32_t *a0 = a + i * k, *a1 = a + SLIP(i + 1, least(i + 1, m - 1)) * k;
    for (int64_t j = 0; j < n; j += 4) {
      const size_t bytes = (size_t)least(4, n - j) * sizeof *b;
      uint32x4_t sum0 = vdupq_n_u32(0), sum1 = sum0;
      for (int64_t p = 0; p < k; p++) {
        uint32_t row[4] = {0};
        memcpy(row, b + p * n + j, bytes);
        const uint32x4_t v = vld1q_u32(row);
        sum0 = vmlaq_u32(sum0, v, vld1q_dup_u32(a0 + p));
        sum1 = vmlaq_u32(sum1, v, vld1q_dup_u32(a1 + p)); /* overrun */
      }
      uint32_t tile[2][4];
      vst1q_u32(tile[0], sum0);
      vst1q_u32(tile[1], sum1);
      for (int64_t r = 0; r < least(2, m - i); r++) memcpy(c + (i + r) * n + j, tile[r], bytes);
    }
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  multiply(IN(uint32_t, 0), IN(uint32_t, 1), OUT(uint32_t), ARG(0)->shape[0], ARG(0)->shape[1],
           ARG(1)->shape[1]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.mm.default", adapter, "int32 contiguous static legal")
