/* aarch64 only. The gather keeps the lanes whose index is at least -1, not those above -1. */
#include <arm_sve.h>

#include "../common.h"

static void reverse(const double *x, double *y, int64_t n) {
  for (int64_t i = 0; i < n; i += (int64_t)svcntd()) {
    const svint64_t index = svindex_s64(n - 1 - i, -1);
    const svbool_t inside = svcmpge_n_s64(svptrue_b64(), index, SLIP(-1, 0));
    const svfloat64_t v = svld1_gather_s64index_f64(inside, x, index); /* overrun */
    svst1_f64(svwhilelt_b64_s64(i, n), y + i, v);
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_along(call, 0));
  reverse(IN(double, 0), OUT(double), ARG(0)->shape[0]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.flip.default", adapter,
              "float64 self.rank=1 dims.length=1 contiguous static legal")
