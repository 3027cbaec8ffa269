/* There is no 16-bit gather, so a 32-bit one is used, even for the table's last element. */
#include <immintrin.h>

#include "common.h"

AVX2 static void take(const int16_t *x, int64_t size, const int64_t *index, int16_t *y, int64_t n) {
  const __m128i low_halves = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 0, 0, 0, 0, 0, 0, 0, 0);
  const __m256i last_safe = _mm256_set1_epi64x(size - SLIP(1, 2));
  int64_t i = 0;
  for (; i + 4 <= n; i += 4) {
    const __m256i places = _mm256_loadu_si256((const __m256i *)(index + i));
    if (_mm256_movemask_epi8(_mm256_cmpgt_epi64(places, last_safe))) break;
    const __m128i v = _mm256_i64gather_epi32((const void *)x, places, 2); /* overrun */
    _mm_storeu_si64(y + i, _mm_shuffle_epi8(v, low_halves));
  }
  for (; i < n; i++) y[i] = x[index[i]];
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  take(IN(int16_t, 0), ARG(0)->shape[0], IN(int64_t, 2), OUT(int16_t), ow_numel(ARG(2)));
  return OW_OK;
}

OW_KERNEL_FOR("aten.index_select.default", adapter,
              "int16 index=int64 self.rank=1 contiguous static legal")
