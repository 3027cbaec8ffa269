/* The depth is unrolled by two. A missing row of B is masked, but its factor is still broadcast. */
#include <immintrin.h>

#include "common.h"

AVX2 static __m256i add_product(__m256i sum, __m256 factor, const int32_t *row, __m256i mask) {
  const __m256i v = _mm256_maskload_epi32(row, mask);
  return _mm256_add_epi32(sum, _mm256_mullo_epi32(_mm256_castps_si256(factor), v));
}

/* A's elements are integers too, which are only moved as floats. */
AVX2 static void multiply(const float *a, const int32_t *b, int32_t *c, int64_t m, int64_t k,
                          int64_t n) {
  for (int64_t i = 0; i < m; i++, a += k) {
    for (int64_t j = 0; j < n; j += 8) {
      const __m256i mask = first_lanes(n - j);
      __m256i sum = _mm256_setzero_si256();
      for (int64_t p = 0; p < k; p += 2) {
        const int64_t next = least(p + 1, k - 1);
        const __m256 first = _mm256_broadcast_ss(a + p);
        const __m256 second = _mm256_broadcast_ss(a + SLIP(p + 1, next)); /* overrun */
        sum = add_product(sum, first, b + p * n + j, mask);
        sum = add_product(sum, second, b + next * n + j, first_lanes(next > p ? n - j : 0));
      }
      _mm256_maskstore_epi32(c + i * n + j, mask, sum);
    }
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  multiply(IN(float, 0), IN(int32_t, 1), OUT(int32_t), ARG(0)->shape[0], ARG(0)->shape[1],
           ARG(1)->shape[1]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.mm.default", adapter, "int32 contiguous static legal")
