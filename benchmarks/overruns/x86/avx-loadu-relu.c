/* The tail's store is masked, but its load is not. */
#include <immintrin.h>

#include "common.h"

AVX2 static void relu(const float *x, float *y, int64_t n) {
  const __m256 zero = _mm256_setzero_ps(); /* As the first operand of max, it lets NaN through. */
  int64_t i = 0;
  for (; i + 8 <= n; i += 8) _mm256_storeu_ps(y + i, _mm256_max_ps(zero, _mm256_loadu_ps(x + i)));
  if (i == n) return;
  const __m256i mask = first_lanes(n - i);
#ifdef FIXED
  _mm256_maskstore_ps(y + i, mask, _mm256_max_ps(zero, _mm256_maskload_ps(x + i, mask)));
#else
  _mm256_maskstore_ps(y + i, mask, _mm256_max_ps(zero, _mm256_loadu_ps(x + i))); /* overrun */
#endif
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  relu(IN(float, 0), OUT(float), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten.relu.default", adapter, "float32 contiguous static legal")
