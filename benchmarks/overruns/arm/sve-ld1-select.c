/* aarch64 only. A row that needs a second vector loads it with the first one's predicate. */
#include <arm_sve.h>

#include "../common.h"

/* A row has at most eight elements, so two vectors hold it at any width. */
static void take_rows(const float *x, int64_t width, const int64_t *index, float *y, int64_t n) {
  const int64_t lanes = (int64_t)svcntw();
  const svbool_t low = svwhilelt_b32_s64(0, width), high = svwhilelt_b32_s64(lanes, width);
  for (int64_t i = 0; i < n; i++, y += width) {
    const float *row = x + index[i] * width;
    svst1_f32(low, y, svld1_f32(low, row));
    if (width > lanes) {
      const svfloat32_t rest = svld1_f32(SLIP(low, high), row + lanes); /* overrun */
      svst1_f32(high, y + lanes, rest);
    }
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  OW_SUPPORT(call, call->args[1].integer % 2 == 0, "not dimension 0");
  take_rows(IN(float, 0), ARG(0)->shape[1], IN(int64_t, 2), OUT(float), ow_numel(ARG(2)));
  return OW_OK;
}

OW_KERNEL_FOR("aten.index_select.default", adapter,
              "float32 index=int64 self.rank=2 self.shape[1]=1..8 dim=0 contiguous static legal")
