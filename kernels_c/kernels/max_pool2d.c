/* aten::max_pool2d_with_indices. An index counts positions within one plane. */
#include "window.h"

typedef struct {
  int64_t kernel[2], stride[2], padding[2], dilation[2];
} Pool;

static int64_t pooled_size(const Pool *pool, int axis, int64_t size, bool ceil_mode) {
  const int64_t stride = pool->stride[axis], padding = pool->padding[axis];
  const int64_t room = size + 2 * padding - extent(pool->kernel[axis], pool->dilation[axis]) +
                       (ceil_mode ? stride - 1 : 0);
  const int64_t count = room < 0 ? 0 : room / stride + 1;
  /* The last window must start inside the input or its leading padding. */
  return count - (ceil_mode && count > 0 && (count - 1) * stride >= size + padding);
}

static void pool_one(OwCall *call, const Pool *pool, const Cursor *at) {
  const OwTensor *self = call->args[0].tensor;
  const int first = self->ndim - 2;
  double largest = -INFINITY;
  int64_t best = -1;
  for (Cursor tap = cursor_over(2, pool->kernel); !tap.done; advance(&tap)) {
    Cursor from = *at;
    int64_t *position = from.index + first;
    bool is_inside = true;
    for (int axis = 0; axis < 2; axis++) {
      position[axis] *= pool->stride[axis];
      position[axis] += tap.index[axis] * pool->dilation[axis] - pool->padding[axis];
      is_inside &= position[axis] >= 0 && position[axis] < self->shape[first + axis];
    }
    if (!is_inside) continue;
    const double value = ow_load(self, place_at(self, &from));
    if (best < 0 || value > largest || isnan(value)) {
      largest = value;
      best = position[0] * self->shape[first + 1] + position[1];
    }
  }
  const OwTensor *values = &call->outputs[0].tensor, *indices = &call->outputs[1].tensor;
  ow_store(values, place_at(values, at), largest);
  ow_store_integer(indices, place_at(indices, at), best);
}

static OwStatus max_pool2d(OwCall *call) {
  const OwTensor *self = call->args[0].tensor;
  Pool pool;
  OW_REQUIRE(call, self->ndim == 3 || self->ndim == 4, "the input must have rank 3 or 4");
  OW_SUPPORT(call, has_floats(self), "only floats are supported");
  OW_TRY(read_sizes(call, &call->args[1], 2, 1, pool.kernel));
  OW_TRY(read_sizes(call, &call->args[call->args[2].length > 0 ? 2 : 1], 2, 1, pool.stride));
  OW_TRY(read_sizes(call, &call->args[3], 2, 0, pool.padding));
  OW_TRY(read_sizes(call, &call->args[4], 2, 1, pool.dilation));
  for (int dim = self->ndim - 3; dim < self->ndim; dim++) {
    OW_REQUIRE(call, self->shape[dim] > 0, "only the batch may be empty");
  }

  Cursor result = cursor_on(self);
  for (int axis = 0; axis < 2; axis++) {
    int64_t *size = &result.shape[self->ndim - 2 + axis];
    OW_REQUIRE(call, pool.padding[axis] <= pool.kernel[axis] / 2, "padding is over half a kernel");
    *size = pooled_size(&pool, axis, *size, call->args[5].integer);
    OW_REQUIRE(call, *size > 0, "the output would be empty");
  }
  OW_REQUIRE(call, ow_dtype(&call->outputs[1].tensor) == OW_INT64, "the indices must be int64");
  OW_TRY(shape_output(call, ow_dtype(self), self->ndim, result.shape));
  OW_TRY(ow_resize(call, 1, self->ndim, result.shape));
  for (Cursor at = result; !at.done; advance(&at)) pool_one(call, &pool, &at);
  return OW_OK;
}

OW_KERNEL("aten.max_pool2d_with_indices.default", max_pool2d)
