/* aten::add.Tensor: self + alpha * other, with broadcasting and type promotion. */
#include "strided.h"

/* A 0-d tensor beside a larger one decides the dtype only if it is of a higher kind. */
static OwDType result_dtype(const OwTensor *a, const OwTensor *b) {
  if ((a->ndim == 0) == (b->ndim == 0)) return promote(ow_dtype(a), ow_dtype(b));
  const OwDType scalar = ow_dtype(a->ndim == 0 ? a : b), other = ow_dtype(a->ndim == 0 ? b : a);
  return kind_of(scalar) > kind_of(other) ? scalar : other;
}

static OwStatus add(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *other = call->args[1].tensor;
  const OwValue *alpha = &call->args[2];
  const OwTensor *out = &call->outputs[0].tensor;
  const OwDType dtype = result_dtype(self, other);
  OW_REQUIRE(call, ow_is_float(dtype) || alpha->kind == OW_VALUE_INTEGER, "alpha must be integral");

  const int ndim = self->ndim > other->ndim ? self->ndim : other->ndim;
  int64_t shape[OW_MAX_RANK];
  for (int back = 1; back <= ndim; back++) {
    const int64_t a = back <= self->ndim ? self->shape[self->ndim - back] : 1;
    const int64_t b = back <= other->ndim ? other->shape[other->ndim - back] : 1;
    OW_REQUIRE(call, a == b || a == 1 || b == 1, "the shapes do not broadcast");
    shape[ndim - back] = a == 1 ? b : a;
  }
  OW_TRY(shape_output(call, dtype, ndim, shape));

  for (Cursor at = cursor_on(out); !at.done; advance(&at)) {
    const Number scaled = times(number_of(alpha), number_at(other, place_at(other, &at)));
    store_number(out, place_at(out, &at), plus(number_at(self, place_at(self, &at)), scaled));
  }
  return OW_OK;
}

OW_KERNEL("aten.add.Tensor", add)
