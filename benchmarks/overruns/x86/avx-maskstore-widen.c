/* Eight floats give two vectors of doubles, and the second is stored with the first one's mask. */
#include <immintrin.h>

#include "common.h"

AVX2 static void widen(const float *x, double *y, int64_t n) {
  for (int64_t i = 0; i < n; i += 8) {
    const __m256i mask = first_lanes(n - i);
    const __m256 v = _mm256_maskload_ps(x + i, mask);
    const __m256i low = _mm256_cvtepi32_epi64(_mm256_castsi256_si128(mask));
    _mm256_maskstore_pd(y + i, low, _mm256_cvtps_pd(_mm256_castps256_ps128(v)));
    if (n - i <= 4) break;
    const __m256i high = _mm256_cvtepi32_epi64(_mm256_extracti128_si256(mask, SLIP(0, 1)));
    const __m256d rest = _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1));
    _mm256_maskstore_pd(y + i + 4, high, rest); /* overrun */
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  widen(IN(float, 0), OUT(double), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten._to_copy.default", adapter,
              "float64 self=float32 output=float64 contiguous static legal")
