/* The half block is loaded as the upper half of a whole one, which starts before the input. */
#include <immintrin.h>

#include "common.h"

AVX2 static void reverse(const uint8_t *x, uint8_t *y, int64_t n) {
  const __m128i backwards = _mm_setr_epi8(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  for (; n >= 16; n -= 16, y += 16) {
    const __m128i v = _mm_lddqu_si128((const __m128i *)(x + n - 16));
    _mm_storeu_si128((__m128i *)y, _mm_shuffle_epi8(v, backwards));
  }
  if (n >= 8) {
#ifdef FIXED
    const __m128i v = _mm_slli_si128(_mm_loadu_si64(x + n - 8), 8);
#else
    const __m128i v = _mm_lddqu_si128((const __m128i *)(x + n - 16)); /* overrun */
#endif
    _mm_storeu_si64(y, _mm_shuffle_epi8(v, backwards));
    n -= 8;
    y += 8;
  }
  while (n > 0) *y++ = x[--n];
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_along(call, 0));
  reverse(IN(uint8_t, 0), OUT(uint8_t), ARG(0)->shape[0]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.flip.default", adapter,
              "uint8 self.rank=1 dims.length=1 contiguous static legal")
