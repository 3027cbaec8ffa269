/* aarch64 only. The load's predicate counts floats, but each of its lanes stands for a pair. */
#include <arm_sve.h>

#include "../common.h"

static void add_pairs(const float *x, float *y, int64_t pairs) {
  for (int64_t i = 0; i < pairs; i += (int64_t)svcntw()) {
    const svbool_t active = svwhilelt_b32_s64(i, pairs);
    const svbool_t loaded = SLIP(svwhilelt_b32_s64(2 * i, 2 * pairs), active);
    const svfloat32x2_t v = svld2_f32(loaded, x + 2 * i); /* overrun */
    const svfloat32_t first = svadd_n_f32_x(active, svget2_f32(v, 0), 0.0f); /* Sums start at +0. */
    svst1_f32(active, y + i, svadd_f32_x(active, first, svget2_f32(v, 1)));
  }
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_along(call, 1));
  add_pairs(IN(float, 0), OUT(float), ARG(0)->shape[0]);
  return OW_OK;
}

OW_KERNEL_FOR("aten.sum.dim_IntList", adapter,
              "float32 self.rank=2 self.shape[1]=2 dim=1 dim.length=1 dtype=none contiguous "
              "static legal")
