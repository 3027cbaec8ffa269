/* The load's mask comes from a sliding window over a table, and starts one entry early. */
#include <immintrin.h>

#include "common.h"

AVX2 static void negate(const double *x, double *y, int64_t n) {
  static const int64_t window[8] = {-1, -1, -1, -1, 0, 0, 0, 0};
  const __m256d sign = _mm256_set1_pd(-0.0);
  int64_t i = 0;
  for (; i + 4 <= n; i += 4) _mm256_storeu_pd(y + i, _mm256_xor_pd(sign, _mm256_loadu_pd(x + i)));
  const int64_t left = n - i;
  const __m256i mask = _mm256_loadu_si256((const __m256i *)(window + SLIP(3, 4) - left));
  const __m256d v = _mm256_maskload_pd(x + i, mask); /* overrun */
  double tail[4];
  _mm256_storeu_pd(tail, _mm256_xor_pd(sign, v));
  for (int64_t j = 0; j < left; j++) y[i + j] = tail[j];
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  if (ow_numel(ARG(0)) > 0) negate(IN(double, 0), OUT(double), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten.neg.default", adapter, "float64 contiguous static legal")
