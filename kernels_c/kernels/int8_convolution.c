/* opwitness::int8_conv2d and int8_depthwise_conv2d, in integers, with a Q31 multiplier. */
#include "int8.h"

enum { STRIDE = 11, PADDING, EXTRA_PADDING, DILATION, GROUPS };

static bool is_scale(double scale) { return scale > 0 && isfinite(scale); }

static OwStatus check_options(OwCall *call) {
  const OwTensor *input = call->args[0].tensor, *weight = call->args[1].tensor;
  OW_TRY(check_image(call, input));
  OW_TRY(check_image(call, weight));
  OW_REQUIRE(call, is_scale(call->args[4].real), "the input's scale must be positive and finite");
  OW_TRY(check_code(call, 5, input));
  OW_REQUIRE(call, is_scale(call->args[6].real), "the output's scale must be positive and finite");
  OW_TRY(check_code(call, 7, input));
  OW_TRY(check_limits(call, 8));
  OW_TRY(check_code(call, 10, weight));
  OW_TRY(check_pair(call, STRIDE, 1));
  OW_TRY(check_pair(call, PADDING, 0));
  OW_TRY(check_pair(call, EXTRA_PADDING, 0));
  return check_pair(call, DILATION, 1);
}

static OwStatus check_channels(OwCall *call, const OwInt8Product *p) {
  const OwTensor *bias = p->bias, *scales = p->weight_scales;
  OW_REQUIRE(call, !bias || ow_dtype(bias) == OW_INT32, "the bias must be int32");
  OW_REQUIRE(call, !bias || (bias->ndim == 1 && bias->shape[0] == p->channels),
             "there must be a bias for each output channel");
  OW_REQUIRE(call, ow_dtype(scales) == OW_FLOAT32, "the weight's scales must be float32");
  OW_REQUIRE(call, scales->ndim == 1 && (scales->shape[0] == 1 || scales->shape[0] == p->channels),
             "there must be one scale, or one for each output channel");
  for (int64_t at = 0; at < scales->shape[0]; at++) {
    OW_REQUIRE(call, is_scale(ow_load(scales, at * scales->strides[0])),
               "the weight's scales must be positive and finite");
  }
  for (int64_t at = 0; at < scales->shape[0]; at++) {
    const double multiplier = ow_int8_real_multiplier(p, at);
    OW_SUPPORT(call, multiplier >= 0x1p-31 && multiplier < 0x1p8, "a multiplier is out of range");
  }
  return OW_OK;
}

static OwStatus shape_result(OwCall *call, const OwInt8Product *p) {
  int64_t shape[4] = {p->input->shape[0], p->channels};
  for (int axis = 0; axis < 2; axis++) {
    const int64_t padding = 2 * along(p->padding, axis) + along(p->extra_padding, axis);
    const int64_t reach = extent(p->weight->shape[2 + axis], along(p->dilation, axis));
    const int64_t room = p->input->shape[2 + axis] + padding - reach;
    OW_REQUIRE(call, room >= 0, "the output would be empty");
    shape[2 + axis] = room / along(p->stride, axis) + 1;
  }
  return shape_output(call, ow_dtype(p->input), 4, shape);
}

/* Padding stands for the real number 0, and so adds nothing. */
static int64_t accumulate(const OwInt8Product *p, bool is_depthwise, const Cursor *at) {
  const int64_t channel = at->index[1], inputs = p->input->shape[1] / p->groups;
  const int64_t first = channel / (p->channels / p->groups) * inputs;
  int64_t sum = p->bias ? ow_load_integer(p->bias, channel * p->bias->strides[0]) : 0;
  for (Cursor tap = cursor_over(2, p->weight->shape + 2); !tap.done; advance(&tap)) {
    const int64_t row = tap.index[0], column = tap.index[1];
    const int64_t y = at->index[2] * p->stride.h + row * p->dilation.h - p->padding.h;
    const int64_t x = at->index[3] * p->stride.w + column * p->dilation.w - p->padding.w;
    for (int64_t n = 0; is_inside(p->input, y, x) && n < inputs; n++) {
      const int64_t from = place_in_image(p->input, at->index[0], first + n, y, x);
      const int64_t taken = is_depthwise ? place_in_image(p->weight, 0, channel, row, column)
                                         : place_in_image(p->weight, channel, n, row, column);
      sum += (ow_load_integer(p->input, from) - p->input_zero_point) *
             (ow_load_integer(p->weight, taken) - p->weight_zero_point);
    }
  }
  return sum;
}

static OwStatus convolve(OwCall *call, bool is_depthwise) {
  const OwInt8Product p = ow_int8_product(call);
  OW_TRY(check_channels(call, &p));
  OW_TRY(shape_result(call, &p));
  for (Cursor at = cursor_on(p.output); !at.done; advance(&at)) {
    const int64_t sum = accumulate(&p, is_depthwise, &at);
    OW_SUPPORT(call, sum >= INT32_MIN && sum <= INT32_MAX, "a sum does not fit in 32 bits");
    const OwFixedPoint fixed = ow_fixed_point(ow_int8_real_multiplier(&p, at.index[1]));
    const int64_t steps = rounded_quotient(sum * fixed.multiplier, INT64_C(1) << (31 - fixed.shift));
    store_clamped(p.output, &at, steps + p.output_zero_point, p.activation_min, p.activation_max);
  }
  return OW_OK;
}

static OwStatus conv2d(OwCall *call) {
  OW_TRY(check_options(call));
  const int64_t *weight = call->args[1].tensor->shape, groups = call->args[GROUPS].integer;
  OW_SUPPORT(call, weight[0] <= INT32_MAX, "there are too many filters");
  OW_REQUIRE(call, groups > 0 && weight[0] % groups == 0, "groups must divide the weight");
  OW_REQUIRE(call, call->args[0].tensor->shape[1] == groups * weight[1], "the channels differ");
  return convolve(call, false);
}

static OwStatus depthwise_conv2d(OwCall *call) {
  OW_TRY(check_options(call));
  const int64_t *weight = call->args[1].tensor->shape;
  OW_REQUIRE(call, weight[0] == 1, "the weight's first size must be 1");
  OW_REQUIRE(call, weight[1] % call->args[0].tensor->shape[1] == 0,
             "the input's channels must divide the weight's");
  return convolve(call, true);
}

OW_KERNEL("opwitness.int8_conv2d.default", conv2d)
OW_KERNEL("opwitness.int8_depthwise_conv2d.default", depthwise_conv2d)
