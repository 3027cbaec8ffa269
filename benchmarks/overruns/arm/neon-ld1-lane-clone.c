/* A strided vector is packed in pairs, and the last pair's second lane is loaded even if absent. */
#include <arm_neon.h>

#include "../common.h"

static void pack(const int32_t *x, int64_t stride, int32_t *y, int64_t n) {
  for (int64_t i = 0; i < n; i += 2) {
    int32_t pair[2];
    int32x2_t v = vld1_lane_s32(x + i * stride, vdup_n_s32(0), 0);
    const int64_t next = SLIP(i + 1, least(i + 1, n - 1));
    v = vld1_lane_s32(x + next * stride, v, 1); /* overrun */
    vst1_s32(pair, v);
    memcpy(y + i, pair, (size_t)least(2, n - i) * sizeof *y);
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  pack(IN(int32_t, 0), ARG(0)->strides[0], OUT(int32_t), ARG(0)->shape[0]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.clone.default", adapter, "int32 self.rank=1 near static legal")
