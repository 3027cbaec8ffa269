/* Column sums are copied out of a scratch buffer under a mask for the width, not for its rest. */
#include <immintrin.h>

#include "common.h"

AVX512 static bool column_sums(const int32_t *x, int64_t *y, int64_t rows, int64_t width) {
  if (width == 0) return true;
  int64_t *sums = malloc((size_t)width * sizeof *sums);
  if (!sums) return false;
  memset(sums, 0, (size_t)width * sizeof *sums);
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t j = 0; j < width; j++) sums[j] += x[row * width + j];
  }
  for (int64_t j = 0; j < width; j += 8) {
    const __mmask8 mask = (__mmask8)first_bits(SLIP(width, width - j));
    const __m512i v = _mm512_maskz_loadu_epi64(mask, sums + j); /* overrun */
    _mm512_mask_storeu_epi64(y + j, (__mmask8)first_bits(width - j), v);
  }
  free(sums);
  return true;
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_along(call, 0));
  const bool done = column_sums(IN(int32_t, 0), OUT(int64_t), ARG(0)->shape[0], ARG(0)->shape[1]);
  OW_SUPPORT(call, done, "out of memory");
  return OW_OK;
}

OW_KERNEL_FOR("aten.sum.dim_IntList", adapter,
              "int32 output=int64 self.rank=2 dim=0 dim.length=1 dtype=none contiguous static "
              "legal")
