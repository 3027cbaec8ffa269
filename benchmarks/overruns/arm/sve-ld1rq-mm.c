/* aarch64 only. Missing rows of B count as zeros, so four elements of A are always loaded. */
#include <arm_sve.h>

#include "../common.h"

static svint32_t row_or_zeros(svbool_t active, const int32_t *b, int64_t p, int64_t k, int64_t n) {
  return p < k ? svld1_s32(active, b + p * n) : svdup_n_s32(0);
}

static void multiply(const int32_t *a, const int32_t *b, int32_t *c, int64_t m, int64_t k,
                     int64_t n) {
  for (int64_t i = 0; i < m; i++) {
    for (int64_t j = 0; j < n; j += (int64_t)svcntw()) {
      const svbool_t active = svwhilelt_b32_s64(j, n);
      svint32_t sum = svdup_n_s32(0);
      for (int64_t p = 0; p < k; p += 4) {
        const svbool_t depth = SLIP(svptrue_b32(), svwhilelt_b32_s64(p, k));
        const svint32_t four = svld1rq_s32(depth, a + i * k + p); /* overrun */
        for (uint32_t lane = 0; lane < 4; lane++) {
          const svint32_t row = row_or_zeros(active, b + j, p + lane, k, n);
          sum = svmla_s32_m(active, sum, row, svdup_lane_s32(four, lane));
        }
      }
      svst1_s32(active, c + i * n + j, sum);
    }
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  multiply(IN(int32_t, 0), IN(int32_t, 1), OUT(int32_t), ARG(0)->shape[0], ARG(0)->shape[1],
           ARG(1)->shape[1]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.mm.default", adapter, "int32 contiguous static legal")
