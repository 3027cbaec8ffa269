/* Reading and writing an element of any dtype, so that one kernel serves them all. */
#ifndef OPWITNESS_ELEMENTS_H
#define OPWITNESS_ELEMENTS_H

#include <math.h>

#include "opwitness.h"

typedef enum {
  OW_IEEE,     /* The top exponent holds the infinities and NaNs. */
  OW_FINITE,   /* No infinities; only the all-ones magnitude is NaN. */
  OW_FINITE_UZ /* No infinities and no negative zero, whose code is the NaN. */
} OwSpecials;

/* A float format narrower than float32. */
typedef struct {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  OwSpecials specials;
} OwFormat;

static inline OwFormat ow_format(OwDType dtype) {
  switch (dtype) {
    case OW_FLOAT8_E4M3FN: return (OwFormat){4, 3, 7, OW_FINITE};
    case OW_FLOAT8_E4M3FNUZ: return (OwFormat){4, 3, 8, OW_FINITE_UZ};
    case OW_FLOAT8_E5M2: return (OwFormat){5, 2, 15, OW_IEEE};
    case OW_FLOAT8_E5M2FNUZ: return (OwFormat){5, 2, 16, OW_FINITE_UZ};
    case OW_BFLOAT16: return (OwFormat){8, 7, 127, OW_IEEE};
    default: return (OwFormat){5, 10, 15, OW_IEEE};
  }
}

static inline uint32_t ow_sign_bit(OwFormat format) {
  return 1u << (format.exponent_bits + format.mantissa_bits);
}

static inline uint32_t ow_largest_code(OwFormat format) {
  const uint32_t all_ones = ow_sign_bit(format) - 1;
  if (format.specials == OW_IEEE) return all_ones - (1u << format.mantissa_bits);
  return format.specials == OW_FINITE ? all_ones - 1 : all_ones;
}

static inline double ow_decode(OwFormat format, uint32_t code) {
  const uint32_t sign = ow_sign_bit(format), magnitude = code & (sign - 1);
  const uint32_t one = 1u << format.mantissa_bits;
  if (format.specials == OW_FINITE_UZ && code == sign) return NAN;
  double value;
  if (magnitude > ow_largest_code(format)) {
    value = magnitude % one == 0 ? INFINITY : NAN;
  } else {
    const int exponent = (int)(magnitude / one);
    const uint32_t mantissa = magnitude % one + (exponent > 0 ? one : 0);
    value = ldexp(mantissa, (exponent > 0 ? exponent : 1) - format.bias - format.mantissa_bits);
  }
  return code & sign ? -value : value;
}

/* Rounds to nearest, ties to even. Overflow gives what torch's casts give: infinity where the
 * format has one, the largest value in e4m3fn, and NaN in the FNUZ formats. */
static inline uint32_t ow_encode(OwFormat format, double value) {
  const uint32_t sign_bit = ow_sign_bit(format), sign = signbit(value) ? sign_bit : 0;
  if (isnan(value)) return format.specials == OW_FINITE_UZ ? sign_bit : sign | (sign_bit - 1);

  const uint32_t largest = ow_largest_code(format);
  uint32_t magnitude = largest + 1;
  if (!isinf(value)) {
    const int lowest = 1 - format.bias;
    const int exponent = value != 0 && ilogb(value) > lowest ? ilogb(value) : lowest;
    /* A mantissa that rounds up to 2 carries into the exponent by itself. */
    magnitude = ((uint32_t)(exponent - lowest) << format.mantissa_bits) +
                (uint32_t)nearbyint(ldexp(fabs(value), format.mantissa_bits - exponent));
  }
  if (magnitude > largest) {
    if (format.specials == OW_FINITE_UZ) return sign_bit;
    magnitude = format.specials == OW_IEEE ? largest + 1 : largest;
  }
  return format.specials == OW_FINITE_UZ && magnitude == 0 ? 0 : sign | magnitude;
}

static inline bool ow_is_half(OwDType dtype) { return dtype == OW_FLOAT16 || dtype == OW_BFLOAT16; }

static inline bool ow_is_float(OwDType dtype) {
  return ow_is_half(dtype) || dtype == OW_FLOAT32 || dtype == OW_FLOAT64;
}

static inline bool ow_is_float8(OwDType dtype) { return dtype >= OW_FLOAT8_E4M3FN; }

static inline bool ow_is_index(OwDType dtype) { return dtype == OW_INT32 || dtype == OW_INT64; }

/* The tensor must have an integer or bool dtype. */
static inline int64_t ow_load_integer(const OwTensor *tensor, int64_t place) {
  const void *address = ow_address(tensor, place);
  switch (ow_dtype(tensor)) {
    case OW_INT64: return *(const int64_t *)address;
    case OW_INT32: return *(const int32_t *)address;
    case OW_INT16: return *(const int16_t *)address;
    case OW_INT8: return *(const int8_t *)address;
    default: return *(const uint8_t *)address;
  }
}

/* The tensor must have an integer or bool dtype. Values that do not fit wrap around. */
static inline void ow_store_integer(const OwTensor *tensor, int64_t place, int64_t value) {
  void *address = ow_address(tensor, place);
  switch (ow_dtype(tensor)) {
    case OW_INT64: *(int64_t *)address = value; break;
    case OW_INT32: *(uint32_t *)address = (uint32_t)value; break;
    case OW_INT16: *(uint16_t *)address = (uint16_t)value; break;
    case OW_BOOL: *(uint8_t *)address = value != 0; break;
    default: *(uint8_t *)address = (uint8_t)value;
  }
}

static inline double ow_load(const OwTensor *tensor, int64_t place) {
  const void *address = ow_address(tensor, place);
  const OwDType dtype = ow_dtype(tensor);
  if (dtype == OW_FLOAT32) return *(const float *)address;
  if (dtype == OW_FLOAT64) return *(const double *)address;
  if (ow_is_half(dtype)) return ow_decode(ow_format(dtype), *(const uint16_t *)address);
  if (ow_is_float8(dtype)) return ow_decode(ow_format(dtype), *(const uint8_t *)address);
  return (double)ow_load_integer(tensor, place);
}

/* The tensor must have a float dtype. */
static inline void ow_store(const OwTensor *tensor, int64_t place, double value) {
  void *address = ow_address(tensor, place);
  const OwDType dtype = ow_dtype(tensor);
  if (dtype == OW_FLOAT32) {
    *(float *)address = (float)value;
  } else if (dtype == OW_FLOAT64) {
    *(double *)address = value;
  } else if (ow_is_half(dtype)) {
    *(uint16_t *)address = (uint16_t)ow_encode(ow_format(dtype), value);
  } else {
    *(uint8_t *)address = (uint8_t)ow_encode(ow_format(dtype), value);
  }
}

/* The nearest value of a float dtype. */
static inline double ow_round(OwDType dtype, double value) {
  if (dtype == OW_FLOAT64) return value;
  if (dtype == OW_FLOAT32) return (float)value;
  return ow_decode(ow_format(dtype), ow_encode(ow_format(dtype), value));
}

#endif
