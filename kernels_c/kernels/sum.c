/* aten::sum.dim_IntList and aten::cumsum. Without a dtype, integers are summed as int64. */
#include "strided.h"

static OwStatus choose_dtype(OwCall *call, const OwValue *given, OwDType *dtype) {
  const OwTensor *self = call->args[0].tensor;
  *dtype = has_floats(self) ? ow_dtype(self) : OW_INT64;
  if (given->kind == OW_VALUE_NONE) return OW_OK;
  *dtype = given->dtype;
  OW_SUPPORT(call, promote(ow_dtype(self), *dtype) == *dtype, "dtype narrows the input");
  return OW_OK;
}

static OwStatus sum(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  const OwValue *dims = &call->args[1];
  const bool keepdim = call->args[2].integer;
  bool is_listed[OW_MAX_RANK] = {false};
  for (int64_t n = 0; n < dims->length; n++) {
    int dim;
    OW_TRY(wrap_dim(call, self, dims->items[n].integer, &dim));
    OW_REQUIRE(call, !is_listed[dim], "dim %d is listed twice", dim);
    is_listed[dim] = true;
  }

  int ndim = 0;
  int64_t shape[OW_MAX_RANK], kept[OW_MAX_RANK], reduced[OW_MAX_RANK];
  for (int dim = 0; dim < self->ndim; dim++) {
    const bool is_reduced = is_listed[dim] || dims->length == 0;
    kept[dim] = is_reduced ? 1 : self->shape[dim];
    reduced[dim] = is_reduced ? self->shape[dim] : 1;
    if (keepdim || !is_reduced) shape[ndim++] = kept[dim];
  }
  OwDType dtype;
  OW_TRY(choose_dtype(call, &call->args[3], &dtype));
  OW_TRY(shape_output(call, dtype, ndim, shape));

  int64_t n = 0;
  for (Cursor at = cursor_over(self->ndim, kept); !at.done; advance(&at)) {
    const int64_t start = place_at(self, &at);
    Number total = {0, 0};
    for (Cursor term = cursor_over(self->ndim, reduced); !term.done; advance(&term)) {
      total = plus(total, number_at(self, start + place_at(self, &term)));
    }
    store_number(out, ow_place(out, n++), total);
  }
  return OW_OK;
}

static OwStatus cumsum(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  int dim;
  OwDType dtype;
  OW_TRY(wrap_dim(call, self, call->args[1].integer, &dim));
  OW_TRY(choose_dtype(call, &call->args[2], &dtype));
  OW_TRY(shape_output(call, dtype, self->ndim, self->shape));

  for (Cursor at = cursor_across(self, dim); !at.done; advance(&at)) {
    Number total = {0, 0};
    for (int64_t n = 0; n < size_of(self, dim); n++) {
      total = plus(total, number_at(self, place_at(self, &at) + n * stride_of(self, dim)));
      store_number(out, place_at(out, &at) + n * stride_of(out, dim), total);
    }
  }
  return OW_OK;
}

OW_KERNEL("aten.sum.dim_IntList", sum)
OW_KERNEL("aten.cumsum.default", cumsum)
