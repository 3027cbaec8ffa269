/* aten::index_select: whole slices along one dimension. */
#include "lookup.h"
#include "strided.h"

static OwStatus index_select(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *index = call->args[2].tensor;
  const OwTensor *out = &call->outputs[0].tensor;
  int dim;
  OW_TRY(wrap_dim(call, self, call->args[1].integer, &dim));
  OW_REQUIRE(call, index->ndim <= 1, "the index must be a vector");
  OW_REQUIRE(call, self->ndim > 0 || ow_numel(index) == 1, "a scalar takes one index");
  OW_TRY(check_indices(call, index, size_of(self, dim)));
  Cursor result = cursor_on(self);
  result.shape[dim] = ow_numel(index);
  OW_TRY(shape_output(call, ow_dtype(self), self->ndim, result.shape));

  for (Cursor at = cursor_on(out); !at.done; advance(&at)) {
    Cursor from = at;
    from.index[dim] = ow_load_integer(index, ow_place(index, at.index[dim]));
    copy_element(out, place_at(out, &at), self, place_at(self, &from));
  }
  return OW_OK;
}

OW_KERNEL("aten.index_select.default", index_select)
