/* aten::convolution, plain and transposed, in one to three dimensions. */
#include "window.h"

typedef struct {
  const OwTensor *input, *weight, *bias;
  int spatial;
  int64_t stride[MAX_SPATIAL], padding[MAX_SPATIAL], dilation[MAX_SPATIAL], extra[MAX_SPATIAL];
  bool transposed;
  int64_t groups, inputs_per_group, outputs_per_group;
} Convolution;

static OwStatus check_channels(OwCall *call, Convolution *c) {
  const int64_t *weight = c->weight->shape;
  OW_REQUIRE(call, c->groups > 0 && weight[0] % c->groups == 0, "groups must divide the weight");
  OW_SUPPORT(call, ow_numel(c->weight) > 0, "the weight is empty");
  c->inputs_per_group = c->transposed ? weight[0] / c->groups : weight[1];
  c->outputs_per_group = c->transposed ? weight[1] : weight[0] / c->groups;
  OW_REQUIRE(call, c->input->shape[1] == c->groups * c->inputs_per_group, "the channels differ");
  if (!c->bias) return OW_OK;
  OW_REQUIRE(call, ow_dtype(c->bias) == ow_dtype(c->input), "the bias has another dtype");
  OW_REQUIRE(call, c->bias->ndim == 1 && c->bias->shape[0] == c->groups * c->outputs_per_group,
             "there must be a bias for each output channel");
  return OW_OK;
}

static OwStatus shape_result(OwCall *call, const Convolution *c) {
  int64_t shape[2 + MAX_SPATIAL] = {c->input->shape[0], c->groups * c->outputs_per_group};
  for (int dim = 0; dim < c->spatial; dim++) {
    const int64_t size = c->input->shape[2 + dim], padding = 2 * c->padding[dim];
    const int64_t reach = extent(c->weight->shape[2 + dim], c->dilation[dim]);
    OW_SUPPORT(call, size > 0, "a spatial dimension is empty");
    if (c->transposed) {
      OW_REQUIRE(call, c->extra[dim] < c->stride[dim] || c->extra[dim] < c->dilation[dim],
                 "output_padding must be less than the stride or the dilation");
      shape[2 + dim] = (size - 1) * c->stride[dim] - padding + reach + c->extra[dim];
    } else {
      shape[2 + dim] = size + padding < reach ? 0 : (size + padding - reach) / c->stride[dim] + 1;
    }
    OW_REQUIRE(call, shape[2 + dim] > 0, "the output would be empty");
  }
  return shape_output(call, ow_dtype(c->input), c->input->ndim, shape);
}

/* The input position that a kernel position brings to an output position, or -1 for none. */
static int64_t source(const Convolution *c, int dim, int64_t output, int64_t tap) {
  const int64_t shift = tap * c->dilation[dim] - c->padding[dim];
  int64_t position = output * c->stride[dim] + shift;
  if (c->transposed) {
    position = (output - shift) % c->stride[dim] == 0 ? (output - shift) / c->stride[dim] : -1;
  }
  return position < c->input->shape[2 + dim] ? position : -1;
}

static double convolve(const Convolution *c, const Cursor *at) {
  const OwTensor *input = c->input, *weight = c->weight;
  const int64_t channel = at->index[1], first = channel / c->outputs_per_group * c->inputs_per_group;
  const int64_t *steps = weight->strides;
  const int64_t filter = c->transposed ? first * steps[0] + channel % c->outputs_per_group * steps[1]
                                       : channel * steps[0];
  double total = c->bias ? ow_load(c->bias, channel * c->bias->strides[0]) : 0;
  for (Cursor tap = cursor_over(c->spatial, weight->shape + 2); !tap.done; advance(&tap)) {
    int64_t from = at->index[0] * input->strides[0], position = 0;
    for (int dim = 0; dim < c->spatial && position >= 0; dim++) {
      position = source(c, dim, at->index[2 + dim], tap.index[dim]);
      from += position * input->strides[2 + dim];
    }
    const int64_t taken = filter + place_at(weight, &tap);
    for (int64_t n = 0; position >= 0 && n < c->inputs_per_group; n++) {
      const double factor = ow_load(weight, taken + n * steps[c->transposed ? 0 : 1]);
      total += factor * ow_load(input, from + (first + n) * input->strides[1]);
    }
  }
  return total;
}

static OwStatus convolution(OwCall *call) {
  Convolution c = {
      .input = call->args[0].tensor,
      .weight = call->args[1].tensor,
      .bias = call->args[2].tensor,
      .spatial = call->args[0].tensor->ndim - 2,
      .transposed = call->args[6].integer,
      .groups = call->args[8].integer,
  };
  OW_REQUIRE(call, c.spatial >= 1 && c.spatial <= MAX_SPATIAL, "the input must have rank 3 to 5");
  OW_REQUIRE(call, c.weight->ndim == c.input->ndim, "the weight must have the input's rank");
  OW_REQUIRE(call, ow_dtype(c.weight) == ow_dtype(c.input), "the weight has another dtype");
  OW_SUPPORT(call, has_floats(c.input), "only floats are supported");
  OW_TRY(read_sizes(call, &call->args[3], c.spatial, 1, c.stride));
  OW_TRY(read_sizes(call, &call->args[4], c.spatial, 0, c.padding));
  OW_TRY(read_sizes(call, &call->args[5], c.spatial, 1, c.dilation));
  OW_TRY(read_sizes(call, &call->args[7], c.spatial, 0, c.extra));
  OW_TRY(check_channels(call, &c));
  OW_TRY(shape_result(call, &c));

  const OwTensor *out = &call->outputs[0].tensor;
  for (Cursor at = cursor_on(out); !at.done; advance(&at)) {
    ow_store(out, place_at(out, &at), convolve(&c, &at));
  }
  return OW_OK;
}

OW_KERNEL("aten.convolution.default", convolution)
