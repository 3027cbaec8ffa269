/* The tail's mask is made by a shift, which gives all lanes instead of none if there is no tail. */
#include <immintrin.h>

#include "common.h"

AVX512 static void invert(const uint8_t *x, uint8_t *y, int64_t n) {
  const __m512i ones = _mm512_set1_epi8(-1);
  for (; n >= 64; n -= 64, x += 64, y += 64) {
    _mm512_storeu_si512(y, _mm512_xor_si512(ones, _mm512_loadu_si512(x)));
  }
  const __mmask64 mask = SLIP(UINT64_MAX >> (-n & 63), first_bits(n));
  const __m512i v = _mm512_maskz_loadu_epi8(mask, x); /* overrun */
  _mm512_mask_storeu_epi8(y, first_bits(n), _mm512_xor_si512(ones, v));
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  if (ow_numel(ARG(0)) > 0) invert(IN(uint8_t, 0), OUT(uint8_t), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten.bitwise_not.default", adapter, "uint8 contiguous static legal")
