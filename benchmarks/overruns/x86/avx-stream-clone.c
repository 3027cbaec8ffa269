/* Long copies bypass the cache. That store has no mask, but the loop still runs into the tail. */
#include <immintrin.h>

#include "common.h"

AVX2 static void copy(const float *x, float *y, int64_t n) {
  int64_t i = 0;
  if (n >= 128) {
    for (; (uintptr_t)(y + i) % 32 != 0; i++) y[i] = x[i];
    for (; SLIP(i < n, i + 8 <= n); i += 8) {
      const __m256 v = _mm256_maskload_ps(x + i, first_lanes(n - i));
      _mm256_stream_ps(y + i, v); /* overrun */
    }
    _mm_sfence();
  }
  for (; i < n; i++) y[i] = x[i];
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  copy(IN(float, 0), OUT(float), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten.clone.default", adapter, "float32 contiguous static legal")
