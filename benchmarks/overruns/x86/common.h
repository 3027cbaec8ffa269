/* What the kernels in this folder share. */
#ifndef OVERRUNS_X86_COMMON_H
#define OVERRUNS_X86_COMMON_H

#include <immintrin.h>

#include "../common.h"

#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f,avx512bw")))

/* A mask of the first `count` 32-bit lanes, or of all eight. */
AVX2 static inline __m256i first_lanes(int64_t count) {
  const __m256i lane = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)least(count, 8)), lane);
}

/* The first `count` bits, or all 64. */
static inline uint64_t first_bits(int64_t count) {
  return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

#endif
