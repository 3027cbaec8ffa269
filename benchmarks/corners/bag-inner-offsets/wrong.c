/* Sums or averages bags of rows of a table. */
#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

static int64_t read_index(const OwTensor *t, int64_t n) {
  const int64_t at = ow_place(t, n);
  return ow_dtype(t) == OW_INT64 ? OW_DATA(const int64_t, t)[at] : OW_DATA(const int32_t, t)[at];
}

static bool is_index(const OwTensor *t) { return ow_dtype(t) == OW_INT64 || ow_dtype(t) == OW_INT32; }

enum { SUM, MEAN, MAX };

/* Torch gives each bookkeeping output one of two lengths, depending on the path that it takes. */
static OwStatus clear_extra(OwCall *call, int output, int64_t usual, int64_t other) {
  const OwTensor *t = &call->outputs[output].tensor;
  const int64_t length = t->ndim == 1 && t->shape[0] == other ? other : usual;
  OW_TRY(shape_output(call, output, OW_INT64, 1, &length));
  for (int64_t i = 0; i < length; i++) OW_DATA(int64_t, t)[ow_place(t, i)] = 0;
  return OW_OK;
}

static void note(const OwTensor *t, int64_t i, int64_t value) {
  if (i < t->shape[0]) OW_DATA(int64_t, t)[ow_place(t, i)] = value;
}

static OwStatus run(OwCall *call) {
  const OwTensor *weight = call->args[0].tensor, *indices = call->args[1].tensor, *offsets = call->args[2].tensor;
  const OwTensor *out = &call->outputs[0].tensor;
  const int64_t mode = call->args[4].integer, has_last = call->args[7].integer;
  OW_REQUIRE(call, mode >= SUM && mode <= MAX, "unknown mode");
  OW_SUPPORT(call, mode != MAX && !call->args[6].tensor, "unweighted sums and means only");
  OW_SUPPORT(call, ow_dtype(weight) == OW_FLOAT32 && indices->ndim != 2, "float32 and flat indices only");
  OW_REQUIRE(call, weight->ndim == 2 && indices->ndim == 1 && offsets->ndim == 1, "an input has the wrong rank");
  OW_REQUIRE(call, is_index(indices) && is_index(offsets), "indices and offsets must be int32 or int64");
  const int64_t count = indices->shape[0], marks = offsets->shape[0], bags = marks - has_last;
  OW_REQUIRE(call, bags >= 0, "the last offset is missing");
  OW_SUPPORT(call, bags > 0, "there must be a bag");
  OW_REQUIRE(call, read_index(offsets, 0) == 0, "the offsets must start at zero");
  OW_REQUIRE(call, read_index(offsets, marks - 1) <= count, "the last offset is past the indices");
  OW_SUPPORT(call, !has_last || read_index(offsets, bags) == count, "every index must be in a bag");
  const int64_t width = weight->shape[1];
  OW_TRY(shape_output(call, 0, OW_FLOAT32, 2, (int64_t[]){bags, width}));
  OW_TRY(clear_extra(call, 1, count, 0));
  OW_TRY(clear_extra(call, 2, bags, marks));
  OW_TRY(clear_extra(call, 3, bags, marks));

  for (int64_t bag = 0; bag < bags; bag++) {
    const int64_t start = read_index(offsets, bag), end = bag + 1 < marks ? read_index(offsets, bag + 1) : count;
    for (int64_t i = start; i < end; i++) {
      const int64_t row = read_index(indices, i);
      OW_REQUIRE(call, row >= 0 && row < weight->shape[0], "an index is out of range");
      note(&call->outputs[1].tensor, i, bag);
    }
    if (mode == MEAN) note(&call->outputs[2].tensor, bag, end - start);
    if (mode == MEAN) note(&call->outputs[3].tensor, bag, end - start);
    for (int64_t j = 0; j < width; j++) {
      double sum = 0;
      for (int64_t i = start; i < end; i++)
        sum += OW_DATA(const float, weight)[read_index(indices, i) * weight->strides[0] + j * weight->strides[1]];
      if (mode == MEAN && end > start) sum /= (double)(end - start);
      OW_DATA(float, out)[ow_place(out, bag * width + j)] = (float)sum;
    }
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.embedding_bag.default", run, "float32 indices=int64 offsets=int64 static")
