/* A pipelined loop loads the next block in assembly before it knows that there is one. */
#include <arm_neon.h>

#include "../common.h"

#ifdef __aarch64__
#define LOAD "ld1 {%0.16b}, [%1]"
#else
#define LOAD "vld1.8 {%q0}, [%1]"
#endif

static void invert(const uint8_t *x, uint8_t *y, int64_t n) {
  int64_t i = 0;
  if (n >= 16) {
    uint8x16_t next = vld1q_u8(x);
    for (; i + SLIP(16, 32) <= n; i += 16) {
      const uint8x16_t v = next;
      __asm__ volatile(LOAD : "=w"(next) : "r"(x + i + 16) : "memory"); /* overrun */
      vst1q_u8(y + i, vmvnq_u8(v));
    }
  }
  for (; i < n; i++) y[i] = (uint8_t)~x[i];
}

static OwStatus adapter(OwCall *call) {
  OW_TRY(dense_output(call));
  invert(IN(uint8_t, 0), OUT(uint8_t), ow_numel(ARG(0)));
  return OW_OK;
}

OW_KERNEL_FOR("aten.bitwise_not.default", adapter, "uint8 contiguous static legal")
