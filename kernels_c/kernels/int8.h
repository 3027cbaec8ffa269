/* What the quantized kernels share: the checks on codes and windows, and the clamped store. */
#ifndef INT8_H
#define INT8_H

#include "opwitness_int8.h"
#include "window.h"

static inline OwStatus check_image(OwCall *call, const OwTensor *tensor) {
  OW_REQUIRE(call, tensor->ndim == 4, "a tensor of codes must have rank 4");
  OW_REQUIRE(call, ow_dtype(tensor) == OW_INT8 || ow_dtype(tensor) == OW_UINT8,
             "codes must be int8 or uint8");
  OW_SUPPORT(call, ow_numel(tensor) > 0, "a tensor is empty");
  OW_SUPPORT(call, tensor->shape[1] <= INT32_MAX, "there are too many channels");
  return OW_OK;
}

/* The argument must be one of the codes that the tensor can hold. */
static inline OwStatus check_code(OwCall *call, int at, const OwTensor *tensor) {
  const int64_t lowest = ow_dtype(tensor) == OW_INT8 ? INT8_MIN : 0, code = call->args[at].integer;
  OW_REQUIRE(call, code >= lowest && code <= lowest + UINT8_MAX, "argument %d is not a code", at);
  return OW_OK;
}

/* The lower limit is the argument `at`, and the upper one follows it. */
static inline OwStatus check_limits(OwCall *call, int at) {
  OW_TRY(check_code(call, at, call->args[0].tensor));
  OW_TRY(check_code(call, at + 1, call->args[0].tensor));
  OW_REQUIRE(call, call->args[at].integer <= call->args[at + 1].integer,
             "the activation limits are out of order");
  return OW_OK;
}

static inline OwStatus check_pair(OwCall *call, int at, int64_t least) {
  int64_t sizes[2];
  OW_REQUIRE(call, call->args[at].length == 2, "argument %d must have two sizes", at);
  return read_sizes(call, &call->args[at], 2, least, sizes);
}

static inline int64_t along(OwPair pair, int axis) { return axis == 0 ? pair.h : pair.w; }

static inline int64_t place_in_image(const OwTensor *tensor, int64_t image, int64_t channel,
                                     int64_t y, int64_t x) {
  const int64_t *steps = tensor->strides;
  return image * steps[0] + channel * steps[1] + y * steps[2] + x * steps[3];
}

static inline bool is_inside(const OwTensor *image, int64_t y, int64_t x) {
  return y >= 0 && y < image->shape[2] && x >= 0 && x < image->shape[3];
}

/* `divisor` is positive. A tie goes away from zero. */
static inline int64_t rounded_quotient(int64_t dividend, int64_t divisor) {
  return (dividend + (dividend < 0 ? -divisor : divisor) / 2) / divisor;
}

static inline void store_clamped(const OwTensor *out, const Cursor *at, int64_t code, int64_t least,
                                 int64_t most) {
  ow_store_integer(out, place_at(out, at), code < least ? least : code > most ? most : code);
}

#endif
