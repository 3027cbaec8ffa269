/* Points are transformed four at a time. The last group steps back, even with no room to do so. */
#include <arm_neon.h>

#include "../common.h"

static void transform(const uint16_t *points, const uint16_t *b, uint16_t *c, int64_t m,
                      int64_t n) {
  for (int64_t i = 0; i < m; i += 4) {
    int64_t first = least(i, m - 4);
    const uint16_t *source;
#ifdef FIXED
    uint16_t few[16] = {0};
    if (first < 0) first = 0;
    source = m < 4 ? memcpy(few, points, (size_t)m * 4 * sizeof *few) : points + 4 * first;
#else
    source = points + 4 * first;
#endif
    const uint16x4x4_t v = vld4_u16(source); /* overrun */
    for (int64_t j = 0; j < n; j++) {
      uint16x4_t sum = vmul_n_u16(v.val[0], b[j]);
      for (int p = 1; p < 4; p++) sum = vmla_n_u16(sum, v.val[p], b[p * n + j]);
      uint16_t column[4];
      vst1_u16(column, sum);
      for (int64_t row = i; row < least(i + 4, m); row++) c[row * n + j] = column[row - first];
    }
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  transform(IN(uint16_t, 0), IN(uint16_t, 1), OUT(uint16_t), ARG(0)->shape[0], ARG(1)->shape[1]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.mm.default", adapter, "int16 self.shape[1]=4 contiguous static legal")
