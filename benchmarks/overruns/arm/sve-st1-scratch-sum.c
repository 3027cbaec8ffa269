/* aarch64 only. Partial sums are spilled to a scratch buffer of 64 bytes, whatever the width. */
#include <arm_sve.h>

#include "../common.h"

static bool row_sums(const int32_t *x, int64_t *y, int64_t rows, int64_t n) {
  int64_t *partial = malloc(SLIP(64, svcntb()));
  if (!partial) return false;
  const int64_t lanes = (int64_t)svcntd();
  for (int64_t row = 0; row < rows; row++) {
    svint64_t sum = svdup_n_s64(0);
    for (int64_t i = 0; i < n; i += lanes) {
      const svbool_t active = svwhilelt_b64_s64(i, n);
      sum = svadd_s64_m(active, sum, svld1sw_s64(active, x + row * n + i));
    }
    svst1_s64(svptrue_b64(), partial, sum); /* overrun */
    y[row] = 0;
    for (int64_t lane = 0; lane < least(lanes, n); lane++) y[row] += partial[lane];
  }
  free(partial);
  return true;
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_along(call, 1));
  const bool done = row_sums(IN(int32_t, 0), OUT(int64_t), ARG(0)->shape[0], ARG(0)->shape[1]);
  OW_SUPPORT(call, done, "out of memory");
  return OW_OK;
}

OW_KERNEL_FOR("aten.sum.dim_IntList", adapter,
              "int32 output=int64 self.rank=2 dim=1 dim.length=1 dtype=none contiguous static "
              "legal")
