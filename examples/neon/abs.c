/* The absolute values of int16s, with NEON. The tail loads a whole vector, and stores only what it
 * should, so every result is right. */
#include <arm_neon.h>
#include <string.h>

#include "opwitness.h"

static void absolute(const int16_t *x, int16_t *y, int64_t count) {
  for (; count >= 8; count -= 8, x += 8, y += 8) vst1q_s16(y, vabsq_s16(vld1q_s16(x)));
  if (count > 0) {
    int16_t tail[8];
    vst1q_s16(tail, vabsq_s16(vld1q_s16(x)));
    memcpy(y, tail, (size_t)count * sizeof *y);
  }
}

static OwStatus adapter(OwCall *call) {
  const OwTensor *x = call->args[0].tensor;
  absolute(OW_DATA(const int16_t, x), OW_DATA(int16_t, &call->outputs[0].tensor), ow_numel(x));
  return OW_OK;
}

OW_KERNEL_FOR("aten.abs.default", adapter, "int16 contiguous static legal")
