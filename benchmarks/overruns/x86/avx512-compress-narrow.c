/* A compress store keeps each element's low half, but its mask ignores where the input ends. */
#include <immintrin.h>

#include "common.h"

AVX512 static void narrow(const int64_t *x, int32_t *y, int64_t n) {
  for (int64_t i = 0; i < n; i += 8) {
    const __m512i v = _mm512_maskz_loadu_epi64((__mmask8)first_bits(n - i), x + i);
    const __mmask16 low_halves = (__mmask16)SLIP(0x5555, 0x5555 & first_bits(2 * (n - i)));
    _mm512_mask_compressstoreu_epi32(y + i, low_halves, v); /* overrun */
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  narrow(IN(int64_t, 0), OUT(int32_t), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten._to_copy.default", adapter,
              "int32 self=int64 output=int32 contiguous static legal")
