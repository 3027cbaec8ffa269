/* aten::_embedding_bag and its forward-only twin: the sum, mean or maximum of bags of rows.
 *
 * Eager and fake disagree on the dtype and the lengths of the three auxiliary outputs, and a caller
 * may have planned them from either. So any index dtype is accepted for them, and the planned
 * capacity chooses between their two possible lengths.
 */
#include "lookup.h"

enum { SUM, MEAN, MAX };
enum { OUTPUT, OFFSET2BAG, BAG_SIZE, MAX_INDICES };

typedef struct {
  const OwTensor *weight, *indices, *offsets, *scales;
  int64_t mode, padding_idx;
  bool include_last_offset;
} Bags;

static int64_t integer_at(const OwTensor *vector, int64_t n) {
  return ow_load_integer(vector, n * vector->strides[0]);
}

static void set_integer(const OwTensor *vector, int64_t n, int64_t value) {
  ow_store_integer(vector, n * vector->strides[0], value);
}

static int64_t bag_count(const Bags *bags) {
  return bags->offsets->shape[0] - bags->include_last_offset;
}

static int64_t bag_start(const Bags *bags, int64_t bag) { return integer_at(bags->offsets, bag); }

/* The last bag runs to the end of the indices, even if a last offset falls short of it. */
static int64_t bag_end(const Bags *bags, int64_t bag) {
  return bag + 1 < bag_count(bags) ? bag_start(bags, bag + 1) : bags->indices->shape[0];
}

static bool is_padding(const Bags *bags, int64_t n) {
  return integer_at(bags->indices, n) == bags->padding_idx;
}

static OwStatus check_offsets(OwCall *call, const Bags *bags) {
  const OwTensor *offsets = bags->offsets;
  OW_REQUIRE(call, offsets->ndim == 1, "offsets must be 1-D");
  OW_REQUIRE(call, ow_is_index(ow_dtype(offsets)), "offsets must be int32 or int64");
  OW_REQUIRE(call, bag_count(bags) >= 0, "include_last_offset needs at least one offset");
  for (int64_t n = 0, previous = 0; n < offsets->shape[0]; n++) {
    const int64_t offset = integer_at(offsets, n);
    OW_REQUIRE(call, n > 0 || offset == 0, "offsets must start at 0");
    OW_REQUIRE(call, offset >= previous, "offsets must not decrease");
    OW_REQUIRE(call, offset <= bags->indices->shape[0], "an offset is past the last index");
    previous = offset;
  }
  return OW_OK;
}

static OwStatus check_arguments(OwCall *call, const Bags *bags) {
  const OwTensor *weight = bags->weight, *scales = bags->scales;
  OW_REQUIRE(call, weight->ndim == 2, "weight must be 2-D");
  OW_REQUIRE(call, ow_is_float(ow_dtype(weight)), "weight must have a float dtype");
  OW_REQUIRE(call, bags->mode >= SUM && bags->mode <= MAX, "mode must be 0, 1 or 2");
  OW_REQUIRE(call, bags->indices->ndim == 1, "indices must be 1-D");
  OW_TRY(check_indices(call, bags->indices, weight->shape[0]));
  OW_TRY(check_offsets(call, bags));
  if (scales) {
    OW_REQUIRE(call, bags->mode == SUM, "per_sample_weights need mode 0");
    OW_REQUIRE(call, ow_dtype(scales) == ow_dtype(weight), "per_sample_weights: wrong dtype");
    OW_REQUIRE(call, scales->ndim == 1 && scales->shape[0] == bags->indices->shape[0],
               "per_sample_weights must have the shape of indices");
  }
  return OW_OK;
}

static OwStatus resize_to_either(OwCall *call, int output, int64_t shorter, int64_t longer) {
  const int64_t length = call->outputs[output].capacity >= longer ? longer : shorter;
  return ow_resize(call, output, 1, &length);
}

static OwStatus resize_outputs(OwCall *call, const Bags *bags, bool forward_only) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[OUTPUT].tensor) == ow_dtype(bags->weight),
             "the output must have the weight's dtype");
  for (int output = OFFSET2BAG; output <= MAX_INDICES; output++) {
    const OwDType dtype = ow_dtype(&call->outputs[output].tensor);
    OW_REQUIRE(call, ow_is_index(dtype), "output %d must be int32 or int64", output);
  }
  const int64_t count = bag_count(bags), index_count = bags->indices->shape[0];
  const int64_t shape[] = {count, bags->weight->shape[1]};
  const int64_t longer = forward_only ? bags->offsets->shape[0] : count;
  OW_TRY(ow_resize(call, OUTPUT, 2, shape));
  OW_TRY(resize_to_either(call, OFFSET2BAG, bags->mode == SUM ? 0 : index_count, index_count));
  OW_TRY(resize_to_either(call, BAG_SIZE, count, longer));
  if (bags->mode == MAX) return ow_resize(call, MAX_INDICES, 2, shape);
  return resize_to_either(call, MAX_INDICES, count, bags->mode == SUM ? longer : count);
}

static void clear(const OwTensor *tensor, int64_t value) {
  for (int64_t n = 0, count = ow_numel(tensor); n < count; n++) {
    ow_store_integer(tensor, ow_place(tensor, n), value);
  }
}

static void reduce_column(OwCall *call, const Bags *bags, int64_t bag, int64_t column) {
  const OwTensor *weight = bags->weight, *out = &call->outputs[OUTPUT].tensor;
  const int64_t end = bag_end(bags, bag);
  double result = 0;
  int64_t size = 0, best_row = 0;
  for (int64_t n = bag_start(bags, bag); n < end; n++) {
    if (is_padding(bags, n)) continue;
    const int64_t row = integer_at(bags->indices, n);
    double value = ow_load(weight, row * weight->strides[0] + column * weight->strides[1]);
    if (bags->scales) value *= ow_load(bags->scales, n * bags->scales->strides[0]);
    if (bags->mode != MAX) {
      result += value;
    } else if (size == 0 || value > result) {
      result = value;
      best_row = row;
    }
    size++;
  }
  if (bags->mode == MEAN && size > 0) result /= (double)size;
  ow_store(out, bag * out->strides[0] + column * out->strides[1], result);
  if (bags->mode == MAX) {
    const OwTensor *rows = &call->outputs[MAX_INDICES].tensor;
    ow_store_integer(rows, bag * rows->strides[0] + column * rows->strides[1], best_row);
  }
}

static void record_members(OwCall *call, const Bags *bags, int64_t bag) {
  const OwTensor *offset2bag = &call->outputs[OFFSET2BAG].tensor;
  int64_t size = 0;
  for (int64_t n = bag_start(bags, bag); n < bag_end(bags, bag); n++) {
    if (offset2bag->shape[0] > 0) set_integer(offset2bag, n, bag);
    size += !is_padding(bags, n);
  }
  set_integer(&call->outputs[BAG_SIZE].tensor, bag, size);
}

static OwStatus run(OwCall *call, bool forward_only) {
  const Bags bags = {
      .weight = call->args[0].tensor,
      .indices = call->args[1].tensor,
      .offsets = call->args[2].tensor,
      .mode = call->args[4].integer,
      .scales = call->args[6].tensor,
      .include_last_offset = call->args[7].integer,
      .padding_idx = call->args[8].integer,
  };
  OW_TRY(check_arguments(call, &bags));
  OW_TRY(resize_outputs(call, &bags, forward_only));

  /* With no bags, the indices belong to none. */
  clear(&call->outputs[OFFSET2BAG].tensor, -1);
  clear(&call->outputs[BAG_SIZE].tensor, 0);
  clear(&call->outputs[MAX_INDICES].tensor, 0);
  for (int64_t bag = 0; bag < bag_count(&bags); bag++) {
    record_members(call, &bags, bag);
    for (int64_t column = 0; column < bags.weight->shape[1]; column++) {
      reduce_column(call, &bags, bag, column);
    }
  }
  return OW_OK;
}

static OwStatus embedding_bag(OwCall *call) { return run(call, false); }
static OwStatus embedding_bag_forward_only(OwCall *call) { return run(call, true); }

OW_KERNEL("aten._embedding_bag.default", embedding_bag)
OW_KERNEL("aten._embedding_bag_forward_only.default", embedding_bag_forward_only)
