/* aarch64 only. The truncating store's predicate includes its upper limit. */
#include <arm_sve.h>

#include "../common.h"

static void narrow(const int32_t *x, int8_t *y, int64_t n) {
  for (int64_t i = 0; i < n; i += (int64_t)svcntw()) {
    const svint32_t v = svld1_s32(svwhilelt_b32_s64(i, n), x + i);
    const svbool_t stored = SLIP(svwhilele_b32_s64(i, n), svwhilelt_b32_s64(i, n));
    svst1b_s32(stored, y + i, v); /* overrun */
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  narrow(IN(int32_t, 0), OUT(int8_t), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten._to_copy.default", adapter,
              "int8 self=int32 output=int8 contiguous static legal")
