/* The arguments of the ops in `@int8`, in the forms that integer kernels take. See docs/int8.md.
 *
 * Each function reads a legal call, so declare `legal` or check the call first. Multipliers and
 * shifts are computed here from the call's scales, and so stay right when a case is edited.
 */
#ifndef OPWITNESS_INT8_H
#define OPWITNESS_INT8_H

#include <math.h>

#include "opwitness.h"

/* The four sizes of an image or a weight, in the order in which channels-last stores them. */
#define OW_NHWC(tensor)                                                                 \
  (int32_t)(tensor)->shape[0], (int32_t)(tensor)->shape[2], (int32_t)(tensor)->shape[3], \
      (int32_t)(tensor)->shape[1]

/* The number `multiplier * 2^(shift - 31)`. The multiplier is from 2^30 to 2^31 - 1, and a
 * positive shift is to the left. */
typedef struct {
  int32_t multiplier, shift;
} OwFixedPoint;

/* The nearest to a positive number. */
static inline OwFixedPoint ow_fixed_point(double real) {
  int shift;
  const long long rounded = llround(ldexp(frexp(real, &shift), 31));
  const int carry = rounded > INT32_MAX;
  const OwFixedPoint fixed = {(int32_t)(rounded >> carry), shift + carry};
  return fixed;
}

typedef struct {
  int32_t h, w;
} OwPair;

static inline int32_t ow_int32_at(const OwCall *call, int at) {
  return (int32_t)call->args[at].integer;
}

/* The list at this place among the arguments, or two of `otherwise` if there is none. */
static inline OwPair ow_pair_at(const OwCall *call, int at, int32_t otherwise) {
  OwPair pair = {otherwise, otherwise};
  if (at < call->arg_count && call->args[at].kind == OW_VALUE_LIST) {
    pair.h = (int32_t)call->args[at].items[0].integer;
    pair.w = (int32_t)call->args[at].items[1].integer;
  }
  return pair;
}

/* A call to int8_conv2d, int8_depthwise_conv2d or int8_linear. */
typedef struct {
  const OwTensor *input, *weight, *bias, *weight_scales, *output; /* `bias` may be NULL. */
  double input_scale, output_scale;
  int32_t input_zero_point, weight_zero_point, output_zero_point, activation_min, activation_max;
  OwPair stride, padding, extra_padding, dilation;
  int32_t channels; /* Of the output. */
  int32_t groups;   /* If it is depthwise, the input's channels. */
} OwInt8Product;

static inline OwInt8Product ow_int8_product(const OwCall *call) {
  enum { LINEAR_ARGS = 11, DEPTHWISE_ARGS = 15 };
  const bool is_depthwise = call->arg_count == DEPTHWISE_ARGS;
  OwInt8Product p;
  p.input = call->args[0].tensor;
  p.weight = call->args[1].tensor;
  p.bias = call->args[2].tensor;
  p.weight_scales = call->args[3].tensor;
  p.output = &call->outputs[0].tensor;
  p.input_scale = call->args[4].real;
  p.input_zero_point = ow_int32_at(call, 5);
  p.output_scale = call->args[6].real;
  p.output_zero_point = ow_int32_at(call, 7);
  p.activation_min = ow_int32_at(call, 8);
  p.activation_max = ow_int32_at(call, 9);
  p.weight_zero_point = ow_int32_at(call, 10);
  p.stride = ow_pair_at(call, LINEAR_ARGS, 1);
  p.padding = ow_pair_at(call, LINEAR_ARGS + 1, 0);
  p.extra_padding = ow_pair_at(call, LINEAR_ARGS + 2, 0);
  p.dilation = ow_pair_at(call, LINEAR_ARGS + 3, 1);
  p.channels = (int32_t)p.weight->shape[is_depthwise];
  p.groups = call->arg_count > DEPTHWISE_ARGS ? ow_int32_at(call, DEPTHWISE_ARGS) : 1;
  if (is_depthwise) p.groups = (int32_t)p.input->shape[1];
  return p;
}

/* What takes an output channel's sum to the output's scale. */
static inline double ow_int8_real_multiplier(const OwInt8Product *p, int64_t channel) {
  const OwTensor *scales = p->weight_scales;
  const int64_t place = scales->shape[0] == 1 ? 0 : channel * scales->strides[0];
  return p->input_scale * *(const float *)ow_address(scales, place) / p->output_scale;
}

/* Fills two arrays of `p->channels` items, also where one scale serves every channel. */
static inline void ow_int8_multipliers(const OwInt8Product *p, int32_t *multipliers,
                                       int32_t *shifts) {
  for (int32_t channel = 0; channel < p->channels; channel++) {
    const OwFixedPoint fixed = ow_fixed_point(ow_int8_real_multiplier(p, channel));
    multipliers[channel] = fixed.multiplier;
    shifts[channel] = fixed.shift;
  }
}

/* A call to int8_max_pool2d or int8_avg_pool2d. */
typedef struct {
  const OwTensor *input, *output;
  OwPair kernel, stride, padding, dilation;
  bool ceil_mode, count_include_pad;
  int32_t activation_min, activation_max, zero_point;
} OwInt8Pool;

static inline OwInt8Pool ow_int8_pool(const OwCall *call) {
  const bool averages = call->args[7].kind != OW_VALUE_LIST;
  OwInt8Pool p;
  p.input = call->args[0].tensor;
  p.output = &call->outputs[0].tensor;
  p.kernel = ow_pair_at(call, 1, 1);
  p.stride = ow_pair_at(call, 2, 1);
  p.padding = ow_pair_at(call, 3, 0);
  p.ceil_mode = call->args[4].integer != 0;
  p.activation_min = ow_int32_at(call, 5);
  p.activation_max = ow_int32_at(call, 6);
  p.dilation = ow_pair_at(call, 7, 1);
  p.count_include_pad = averages && call->args[7].integer != 0;
  p.zero_point = averages ? ow_int32_at(call, 8) : 0;
  return p;
}

/* An operand or the result of int8_add or int8_mul. */
typedef struct {
  const OwTensor *tensor;
  double scale;
  int32_t zero_point, multiplier, shift;
} OwInt8Operand;

typedef struct {
  OwInt8Operand self, other, output;
  int32_t activation_min, activation_max, left_shift;
  bool broadcasts; /* Whether an operand has fewer elements than the result. */
} OwInt8Binary;

static inline OwInt8Operand ow_int8_operand(const OwCall *call, const OwTensor *tensor, int at,
                                            double multiplier) {
  const OwFixedPoint fixed = ow_fixed_point(multiplier);
  const OwInt8Operand operand = {tensor, call->args[at].real, ow_int32_at(call, at + 1),
                                 fixed.multiplier, fixed.shift};
  return operand;
}

static inline OwInt8Binary ow_int8_binary(const OwCall *call, double self, double other,
                                          double output, int32_t left_shift) {
  OwInt8Binary b;
  b.self = ow_int8_operand(call, call->args[0].tensor, 2, self);
  b.other = ow_int8_operand(call, call->args[1].tensor, 4, other);
  b.output = ow_int8_operand(call, &call->outputs[0].tensor, 6, output);
  b.activation_min = ow_int32_at(call, 8);
  b.activation_max = ow_int32_at(call, 9);
  b.left_shift = left_shift;
  const int64_t count = ow_numel(b.output.tensor);
  b.broadcasts = ow_numel(b.self.tensor) != count || ow_numel(b.other.tensor) != count;
  return b;
}

/* As TensorFlow Lite adds: each operand, less its zero point, is shifted left and takes its own
 * multiplier, which is at most a half. Their sum takes the output's. */
static inline OwInt8Binary ow_int8_add(const OwCall *call) {
  enum { LEFT_SHIFT = 20 };
  const double self = call->args[2].real, other = call->args[4].real;
  const double common = 2 * fmax(self, other);
  const double output = ldexp(common, -LEFT_SHIFT) / call->args[6].real;
  return ow_int8_binary(call, self / common, other / common, output, LEFT_SHIFT);
}

/* The product of the operands, less their zero points, takes the output's multiplier. */
static inline OwInt8Binary ow_int8_mul(const OwCall *call) {
  const double output = call->args[2].real * call->args[4].real / call->args[6].real;
  return ow_int8_binary(call, 1, 1, output, 0);
}

/* A call to int8_softmax. A code's difference from its row's largest is shifted left and takes the
 * multiplier, which gives a logit with 26 fractional bits. Below `diff_min` it counts for nothing. */
typedef struct {
  const OwTensor *input, *output;
  double input_scale;
  int32_t dim, rows, row_size, multiplier, left_shift, diff_min;
} OwInt8Softmax;

static inline OwInt8Softmax ow_int8_softmax(const OwCall *call) {
  enum { FRACTION_BITS = 26 };
  const double largest_logit = 31;
  OwInt8Softmax s;
  s.input = call->args[0].tensor;
  s.output = &call->outputs[0].tensor;
  s.input_scale = call->args[2].real;
  s.dim = (ow_int32_at(call, 1) + s.input->ndim) % s.input->ndim;
  s.row_size = (int32_t)s.input->shape[s.dim];
  s.rows = (int32_t)(ow_numel(s.input) / s.row_size);
  const OwFixedPoint fixed = ow_fixed_point(ldexp(s.input_scale, FRACTION_BITS));
  s.multiplier = fixed.multiplier;
  s.left_shift = fixed.shift;
  s.diff_min = -(int32_t)ldexp(largest_logit, FRACTION_BITS - fixed.shift);
  return s;
}

#endif
