/* What the general kernels share: one iterator over strided tensors, and dtype conversions. */
#ifndef STRIDED_H
#define STRIDED_H

#include <string.h>

#include "opwitness_elements.h"

/* Counts through every index of a shape:
 *   for (Cursor at = cursor_over(ndim, shape); !at.done; advance(&at)) */
typedef struct {
  int ndim;
  int64_t shape[OW_MAX_RANK], index[OW_MAX_RANK];
  bool done;
} Cursor;

static inline Cursor cursor_over(int ndim, const int64_t *shape) {
  Cursor cursor = {.ndim = ndim};
  for (int dim = 0; dim < ndim; dim++) {
    cursor.shape[dim] = shape[dim];
    cursor.done |= shape[dim] == 0;
  }
  return cursor;
}

static inline Cursor cursor_on(const OwTensor *tensor) {
  return cursor_over(tensor->ndim, tensor->shape);
}

/* A cursor over the starts of the lines that run along `dim`. */
static inline Cursor cursor_across(const OwTensor *tensor, int dim) {
  Cursor cursor = cursor_on(tensor);
  if (tensor->ndim > 0) cursor.shape[dim] = 1;
  return cursor;
}

static inline void advance(Cursor *cursor) {
  for (int dim = cursor->ndim - 1; dim >= 0; dim--) {
    if (++cursor->index[dim] < cursor->shape[dim]) return;
    cursor->index[dim] = 0;
  }
  cursor->done = true;
}

/* The place of the cursor's element in a tensor that is broadcast to the cursor's shape. */
static inline int64_t place_at(const OwTensor *tensor, const Cursor *cursor) {
  int64_t place = 0;
  for (int back = 1; back <= tensor->ndim && back <= cursor->ndim; back++) {
    const int dim = tensor->ndim - back;
    if (tensor->shape[dim] != 1) place += cursor->index[cursor->ndim - back] * tensor->strides[dim];
  }
  return place;
}

/* A 0-d tensor counts as having one dimension of size 1. */
static inline int rank_of(const OwTensor *tensor) { return tensor->ndim > 0 ? tensor->ndim : 1; }

static inline int64_t size_of(const OwTensor *tensor, int dim) {
  return tensor->ndim > 0 ? tensor->shape[dim] : 1;
}

static inline int64_t stride_of(const OwTensor *tensor, int dim) {
  return tensor->ndim > 0 ? tensor->strides[dim] : 0;
}

static inline OwStatus wrap_dim(OwCall *call, const OwTensor *tensor, int64_t given, int *dim) {
  const int rank = rank_of(tensor);
  OW_REQUIRE(call, given >= -rank && given < rank, "dim %lld is out of range", (long long)given);
  *dim = (int)(given < 0 ? given + rank : given);
  return OW_OK;
}

static inline OwStatus shape_output(OwCall *call, OwDType dtype, int ndim, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[0].tensor) == dtype, "the output has the wrong dtype");
  return ow_resize(call, 0, ndim, shape);
}

static inline bool has_floats(const OwTensor *tensor) { return ow_is_float(ow_dtype(tensor)); }

/* bool, integer, float: a higher kind always wins a promotion. */
static inline int kind_of(OwDType dtype) { return ow_is_float(dtype) ? 2 : dtype != OW_BOOL; }

static inline OwDType promote(OwDType a, OwDType b) {
  if (a == b || kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  const int a_bits = a & 0xFF, b_bits = b & 0xFF;
  if (a_bits != b_bits) return a_bits > b_bits ? a : b;
  return ow_is_float(a) ? OW_FLOAT32 : OW_INT16; /* The two halves, or the two bytes. */
}

/* A running result that serves every dtype. Integers wrap around, as torch's do. */
typedef struct {
  double real;
  uint64_t integer;
} Number;

static inline Number number_at(const OwTensor *tensor, int64_t place) {
  const uint64_t integer = has_floats(tensor) ? 0 : (uint64_t)ow_load_integer(tensor, place);
  return (Number){ow_load(tensor, place), integer};
}

static inline Number number_of(const OwValue *value) {
  return (Number){value->real, (uint64_t)value->integer};
}

static inline Number plus(Number a, Number b) {
  return (Number){a.real + b.real, a.integer + b.integer};
}

static inline Number times(Number a, Number b) {
  return (Number){a.real * b.real, a.integer * b.integer};
}

static inline void store_number(const OwTensor *tensor, int64_t place, Number number) {
  if (has_floats(tensor)) {
    ow_store(tensor, place, number.real);
  } else {
    ow_store_integer(tensor, place, (int64_t)number.integer);
  }
}

/* Copies to the same or a promoted dtype. Torch converts an integer to a half through float32. */
static inline void copy_element(const OwTensor *to, int64_t to_place, const OwTensor *from,
                                int64_t from_place) {
  if (ow_dtype(to) == ow_dtype(from)) {
    memcpy(ow_address(to, to_place), ow_address(from, from_place), to->dtype.bits / 8);
    return;
  }
  Number number = number_at(from, from_place);
  if (!has_floats(from) && ow_dtype(to) != OW_FLOAT64) number.real = (float)(int64_t)number.integer;
  store_number(to, to_place, number);
}

#endif
