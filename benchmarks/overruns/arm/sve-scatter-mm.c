/* aarch64 only. Every block of a column is scattered with the first block's predicate. */
#include <arm_sve.h>

#include "../common.h"

static void multiply(const int64_t *a, const int64_t *b, int64_t *c, int64_t m, int64_t k,
                     int64_t n) {
  const svint64_t a_rows = svindex_s64(0, k), c_rows = svindex_s64(0, n);
  for (int64_t j = 0; j < n; j++) {
    for (int64_t i = 0; i < m; i += (int64_t)svcntd()) {
      const svbool_t active = svwhilelt_b64_s64(i, m);
      svint64_t sum = svdup_n_s64(0);
      for (int64_t p = 0; p < k; p++) {
        const svint64_t column = svld1_gather_s64index_s64(active, a + i * k + p, a_rows);
        sum = svmla_n_s64_m(active, sum, column, b[p * n + j]);
      }
      const svbool_t stored = svwhilelt_b64_s64(SLIP(0, i), m);
      svst1_scatter_s64index_s64(stored, c + i * n + j, c_rows, sum); /* overrun */
    }
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  multiply(IN(int64_t, 0), IN(int64_t, 1), OUT(int64_t), ARG(0)->shape[0], ARG(0)->shape[1],
           ARG(1)->shape[1]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.mm.default", adapter, "int64 contiguous static legal")
