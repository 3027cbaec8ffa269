/* Indices are narrowed in pairs into a scratch buffer whose size is not rounded up to a pair. */
#include <arm_neon.h>

#include "../common.h"

static bool take(const int32_t *x, const int64_t *index, int32_t *y, int64_t n) {
  if (n == 0) return true;
  int32_t *narrow = malloc((size_t)SLIP(n, n + n % 2) * sizeof *narrow);
  if (!narrow) return false;
  for (int64_t i = 0; i < n; i += 2) {
    const int64x2_t wide = vcombine_s64(vld1_s64(index + i), vld1_s64(index + least(i + 1, n - 1)));
    vst1_s32(narrow + i, vmovn_s64(wide)); /* overrun */
  }
  for (int64_t i = 0; i < n; i++) y[i] = x[narrow[i]];
  free(narrow);
  return true;
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  OW_SUPPORT(call, ow_numel(ARG(0)) <= INT32_MAX, "too long for 32-bit indices");
  const bool done = take(IN(int32_t, 0), IN(int64_t, 2), OUT(int32_t), ow_numel(ARG(2)));
  OW_SUPPORT(call, done, "out of memory");
  return OW_OK;
}

OW_KERNEL_FOR("aten.index_select.default", adapter,
              "int32 index=int64 self.rank=1 contiguous static legal")
