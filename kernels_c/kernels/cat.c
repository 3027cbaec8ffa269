/* aten::cat, with type promotion. */
#include "strided.h"

/* For old programs' sake, a tensor of shape [0] joins tensors of any rank. */
static bool is_ignored(const OwTensor *part) { return part->ndim == 1 && part->shape[0] == 0; }

static OwStatus cat(OwCall *call) {
  const OwValue *parts = call->args[0].items;
  const int64_t count = call->args[0].length;
  const OwTensor *out = &call->outputs[0].tensor;
  OW_REQUIRE(call, count > 0, "there must be a tensor to join");

  const OwTensor *model = parts[0].tensor;
  OwDType dtype = ow_dtype(model);
  for (int64_t n = 0; n < count; n++) {
    OW_REQUIRE(call, parts[n].tensor->ndim > 0, "0-d tensors cannot be joined");
    dtype = promote(dtype, ow_dtype(parts[n].tensor));
    if (is_ignored(model)) model = parts[n].tensor;
  }
  int dim;
  OW_TRY(wrap_dim(call, model, call->args[1].integer, &dim));
  Cursor result = cursor_on(model);
  result.shape[dim] = 0;
  for (int64_t n = 0; n < count; n++) {
    const OwTensor *part = parts[n].tensor;
    if (is_ignored(part)) continue;
    OW_REQUIRE(call, part->ndim == model->ndim, "the ranks differ");
    for (int each = 0; each < part->ndim; each++) {
      OW_REQUIRE(call, each == dim || part->shape[each] == model->shape[each], "the sizes differ");
    }
    result.shape[dim] += part->shape[dim];
  }
  OW_TRY(shape_output(call, dtype, model->ndim, result.shape));

  for (int64_t n = 0, start = 0; n < count; n++) {
    const OwTensor *part = parts[n].tensor;
    if (is_ignored(part)) continue;
    for (Cursor at = cursor_on(part); !at.done; advance(&at)) {
      copy_element(out, place_at(out, &at) + start * out->strides[dim], part, place_at(part, &at));
    }
    start += part->shape[dim];
  }
  return OW_OK;
}

OW_KERNEL("aten.cat.default", cat)
