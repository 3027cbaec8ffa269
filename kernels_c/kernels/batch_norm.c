/* aten::native_batch_norm and the _native_batch_norm_legit overloads.
 *
 * A half input may come with float32 parameters and statistics. Eager then gives the saved
 * statistics in float32 and fake in the input's dtype, so either is accepted.
 */
#include "opwitness_elements.h"

enum { OUTPUT, SAVE_MEAN, SAVE_INVSTD, NEW_MEAN, NEW_VAR };

typedef struct {
  const OwTensor *input, *weight, *bias, *mean, *var;
  bool training;
  double momentum, eps;
  const OwTensor *new_mean, *new_var; /* Where the updated running statistics go, if anywhere. */
} Norm;

static int64_t values_per_channel(const OwTensor *input) {
  return input->shape[1] > 0 ? ow_numel(input) / input->shape[1] : 0;
}

/* The place of the `n`th value of a channel. */
static int64_t place_in_channel(const OwTensor *tensor, int64_t channel, int64_t n) {
  int64_t place = channel * tensor->strides[1];
  for (int dim = tensor->ndim - 1; dim > 1; dim--) {
    place += n % tensor->shape[dim] * tensor->strides[dim];
    n /= tensor->shape[dim];
  }
  return place + n * tensor->strides[0];
}

static double channel_value(const OwTensor *vector, int64_t channel, double absent) {
  return vector ? ow_load(vector, channel * vector->strides[0]) : absent;
}

static void set_channel(const OwTensor *vector, int64_t channel, double value) {
  ow_store(vector, channel * vector->strides[0], value);
}

static OwStatus check_arguments(OwCall *call, const Norm *norm) {
  const OwTensor *input = norm->input;
  const OwTensor *vectors[] = {norm->weight, norm->bias, norm->mean, norm->var};
  OW_REQUIRE(call, input->ndim >= 2, "the input must have a batch and channels");
  OW_REQUIRE(call, ow_is_float(ow_dtype(input)), "the input must have a float dtype");
  OW_REQUIRE(call, !norm->mean == !norm->var, "running statistics come as a pair");
  OW_REQUIRE(call, norm->training || norm->mean, "inference needs running statistics");
  OW_REQUIRE(call, !norm->training || ow_numel(input) > 0, "training needs at least one element");
  for (size_t at = 0; at < sizeof vectors / sizeof *vectors; at++) {
    const OwTensor *vector = vectors[at];
    if (!vector) continue;
    OW_REQUIRE(call, ow_is_float(ow_dtype(vector)), "argument %zu must be a float", at + 1);
    OW_REQUIRE(call, vector->ndim == 1 && vector->shape[0] == input->shape[1],
               "argument %zu must have a value for each channel", at + 1);
  }
  return OW_OK;
}

static OwStatus resize_outputs(OwCall *call, const Norm *norm) {
  const OwTensor *input = norm->input;
  OW_REQUIRE(call, ow_dtype(&call->outputs[OUTPUT].tensor) == ow_dtype(input),
             "the output must have the input's dtype");
  OW_TRY(ow_resize(call, OUTPUT, input->ndim, input->shape));
  for (int output = SAVE_MEAN; output < call->output_count; output++) {
    const OwDType dtype = ow_dtype(&call->outputs[output].tensor);
    OW_REQUIRE(call, ow_is_float(dtype), "output %d must have a float dtype", output);
    const int64_t length = norm->training || output >= NEW_MEAN ? input->shape[1] : 0;
    OW_TRY(ow_resize(call, output, 1, &length));
  }
  return OW_OK;
}

/* Two passes, since the mean of the squares less the square of the mean cancels badly. */
static void measure(const OwTensor *input, int64_t channel, double *mean, double *variance) {
  const int64_t count = values_per_channel(input);
  double sum = 0, squares = 0;
  for (int64_t n = 0; n < count; n++) sum += ow_load(input, place_in_channel(input, channel, n));
  *mean = sum / (double)count;
  for (int64_t n = 0; n < count; n++) {
    const double deviation = ow_load(input, place_in_channel(input, channel, n)) - *mean;
    squares += deviation * deviation;
  }
  *variance = squares / (double)count;
}

static void normalize_channel(OwCall *call, const Norm *norm, int64_t channel) {
  const OwTensor *input = norm->input, *out = &call->outputs[OUTPUT].tensor;
  const int64_t count = values_per_channel(input);
  double running_mean = channel_value(norm->mean, channel, 0);
  double running_var = channel_value(norm->var, channel, 1);
  double mean = running_mean, variance = running_var;
  if (norm->training) measure(input, channel, &mean, &variance);
  const double invstd = 1 / sqrt(variance + norm->eps);

  if (norm->training) {
    set_channel(&call->outputs[SAVE_MEAN].tensor, channel, mean);
    set_channel(&call->outputs[SAVE_INVSTD].tensor, channel, invstd);
    const double unbiased = variance * (double)count / (double)(count - 1);
    running_mean = norm->momentum * mean + (1 - norm->momentum) * running_mean;
    running_var = norm->momentum * unbiased + (1 - norm->momentum) * running_var;
  }
  if (norm->new_mean) {
    set_channel(norm->new_mean, channel, running_mean);
    set_channel(norm->new_var, channel, running_var);
  }
  const double weight = channel_value(norm->weight, channel, 1);
  const double bias = channel_value(norm->bias, channel, 0);
  for (int64_t n = 0; n < count; n++) {
    const double value = ow_load(input, place_in_channel(input, channel, n));
    ow_store(out, place_in_channel(out, channel, n), (value - mean) * invstd * weight + bias);
  }
}

static OwStatus run(OwCall *call, Norm norm) {
  norm.input = call->args[0].tensor;
  norm.weight = call->args[1].tensor;
  norm.bias = call->args[2].tensor;
  norm.momentum = call->args[call->arg_count - 2].real;
  norm.eps = call->args[call->arg_count - 1].real;
  OW_TRY(check_arguments(call, &norm));
  OW_TRY(resize_outputs(call, &norm));
  for (int64_t channel = 0; channel < norm.input->shape[1]; channel++) {
    normalize_channel(call, &norm, channel);
  }
  return OW_OK;
}

static Norm with_statistics(const OwCall *call, bool training) {
  return (Norm){.mean = call->args[3].tensor, .var = call->args[4].tensor, .training = training};
}

static OwStatus in_place(OwCall *call) {
  Norm norm = with_statistics(call, call->args[5].integer);
  if (norm.training) {
    norm.new_mean = norm.mean;
    norm.new_var = norm.var;
  }
  return run(call, norm);
}

static OwStatus functional(OwCall *call) {
  Norm norm = with_statistics(call, call->args[5].integer);
  norm.new_mean = &call->outputs[NEW_MEAN].tensor;
  norm.new_var = &call->outputs[NEW_VAR].tensor;
  return run(call, norm);
}

static OwStatus no_stats(OwCall *call) { return run(call, (Norm){.training = call->args[3].integer}); }
static OwStatus no_training(OwCall *call) { return run(call, with_statistics(call, false)); }

OW_KERNEL("aten.native_batch_norm.default", in_place)
OW_KERNEL("aten._native_batch_norm_legit.default", in_place)
OW_KERNEL("aten._native_batch_norm_legit.no_stats", no_stats)
OW_KERNEL("aten._native_batch_norm_legit_functional.default", functional)
OW_KERNEL("aten._native_batch_norm_legit_no_training.default", no_training)
