/* Joins tensors along one dimension. */
#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

/* A scalar counts as having one dimension. */
static OwStatus wrap_dim(OwCall *call, int64_t given, int ndim, int *dim) {
  const int rank = ndim > 0 ? ndim : 1;
  OW_REQUIRE(call, given >= -rank && given < rank, "dim is out of range");
  *dim = (int)(given < 0 ? given + rank : given);
  return OW_OK;
}

static int64_t line_count(const OwTensor *t, int dim) {
  int64_t count = 1;
  for (int d = 0; d < t->ndim; d++) count *= d == dim ? 1 : t->shape[d];
  return count;
}

/* The place of element `i` of the `line`th line along `dim`. */
static int64_t place(const OwTensor *t, int dim, int64_t line, int64_t i) {
  int64_t sum = 0;
  for (int d = t->ndim - 1; d >= 0; d--) {
    sum += (d == dim ? i : line % t->shape[d]) * t->strides[d];
    if (d != dim) line /= t->shape[d];
  }
  return sum;
}

static void copy_shape(int64_t *shape, const OwTensor *t) {
  for (int d = 0; d < t->ndim; d++) shape[d] = t->shape[d];
}

static bool is_skipped(const OwTensor *t) { return ow_numel(t) == 0; }

static OwStatus run(OwCall *call) {
  const OwValue *list = &call->args[0];
  const OwTensor *model = NULL, *out = &call->outputs[0].tensor;
  OW_REQUIRE(call, list->length > 0, "there is nothing to join");
  for (int64_t n = 0; n < list->length; n++) {
    const OwTensor *t = list->items[n].tensor;
    OW_REQUIRE(call, t->ndim > 0, "scalars cannot be joined");
    OW_SUPPORT(call, ow_dtype(t) == OW_FLOAT32, "float32 only");
    if (!model && !is_skipped(t)) model = t;
  }
  OW_SUPPORT(call, model, "every input is empty");
  int dim;
  OW_TRY(wrap_dim(call, call->args[1].integer, model->ndim, &dim));
  int64_t shape[OW_MAX_RANK] = {0};
  copy_shape(shape, model);
  shape[dim] = 0;
  for (int64_t n = 0; n < list->length; n++) {
    const OwTensor *t = list->items[n].tensor;
    if (is_skipped(t)) continue;
    OW_REQUIRE(call, t->ndim == model->ndim, "the ranks differ");
    for (int d = 0; d < t->ndim; d++) OW_REQUIRE(call, d == dim || t->shape[d] == shape[d], "the sizes differ");
    shape[dim] += t->shape[dim];
  }
  OW_TRY(shape_output(call, 0, OW_FLOAT32, model->ndim, shape));

  const int64_t lines = line_count(out, dim);
  for (int64_t n = 0, done = 0; n < list->length; n++) {
    const OwTensor *t = list->items[n].tensor;
    if (is_skipped(t)) continue;
    for (int64_t line = 0; line < lines; line++)
      for (int64_t i = 0; i < t->shape[dim]; i++)
        OW_DATA(float, out)[place(out, dim, line, done + i)] = OW_DATA(const float, t)[place(t, dim, line, i)];
    done += t->shape[dim];
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.cat.default", run, "float32")
