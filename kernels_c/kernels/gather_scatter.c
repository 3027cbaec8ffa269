/* aten::gather and aten::scatter_add, which name one element for each element of an index. */
#include "lookup.h"
#include "strided.h"

/* Along `free_dim` the index may be longer than the tensor. */
static OwStatus check_fits(OwCall *call, const OwTensor *index, const OwTensor *tensor,
                           int free_dim) {
  OW_REQUIRE(call, rank_of(index) == rank_of(tensor), "the index has the wrong rank");
  for (int dim = 0; dim < rank_of(index); dim++) {
    OW_REQUIRE(call, dim == free_dim || size_of(index, dim) <= size_of(tensor, dim),
               "the index is too large in dimension %d", dim);
  }
  return OW_OK;
}

static OwStatus check_index(OwCall *call, int *dim) {
  const OwTensor *self = call->args[0].tensor, *index = call->args[2].tensor;
  OW_TRY(wrap_dim(call, self, call->args[1].integer, dim));
  OW_TRY(check_fits(call, index, self, *dim));
  return check_indices(call, index, size_of(self, *dim));
}

static OwStatus gather(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *index = call->args[2].tensor;
  const OwTensor *out = &call->outputs[0].tensor;
  int dim;
  OW_TRY(check_index(call, &dim));
  OW_TRY(shape_output(call, ow_dtype(self), index->ndim, index->shape));

  for (Cursor at = cursor_on(index); !at.done; advance(&at)) {
    Cursor from = at;
    from.ndim = self->ndim;
    from.index[dim] = ow_load_integer(index, place_at(index, &at));
    copy_element(out, place_at(out, &at), self, place_at(self, &from));
  }
  return OW_OK;
}

/* Each output element gathers its own terms, so that their sum is rounded only once. */
static OwStatus scatter_add(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *index = call->args[2].tensor;
  const OwTensor *src = call->args[3].tensor, *out = &call->outputs[0].tensor;
  int dim;
  OW_TRY(check_index(call, &dim));
  OW_TRY(check_fits(call, index, src, -1));
  OW_REQUIRE(call, ow_dtype(src) == ow_dtype(self), "src must have the dtype of self");
  OW_TRY(shape_output(call, ow_dtype(self), self->ndim, self->shape));

  for (Cursor at = cursor_on(out); !at.done; advance(&at)) {
    Number sum = number_at(self, place_at(self, &at));
    bool is_covered = true;
    for (int each = 0; each < self->ndim; each++) {
      is_covered &= each == dim || at.index[each] < size_of(index, each);
    }
    Cursor from = at;
    from.ndim = rank_of(index);
    for (from.index[dim] = 0; is_covered && from.index[dim] < size_of(index, dim); from.index[dim]++) {
      if (ow_load_integer(index, place_at(index, &from)) != at.index[dim]) continue;
      sum = plus(sum, number_at(src, place_at(src, &from)));
    }
    store_number(out, place_at(out, &at), sum);
  }
  return OW_OK;
}

OW_KERNEL("aten.gather.default", gather)
OW_KERNEL("aten.scatter_add.default", scatter_add)
