/* Grouped 2-D convolution. */
#include "opwitness.h"

static OwStatus shape_output(OwCall *call, int output, OwDType dtype, int rank, const int64_t *shape) {
  OW_REQUIRE(call, ow_dtype(&call->outputs[output].tensor) == dtype, "output %d has the wrong dtype", output);
  return ow_resize(call, output, rank, shape);
}

/* Reads a list of two values, or of one that stands for both. */
static OwStatus read_pair(OwCall *call, const OwValue *list, int64_t least, int64_t pair[2]) {
  OW_REQUIRE(call, list->length == 1 || list->length == 2, "expected one or two values");
  for (int i = 0; i < 2; i++) {
    pair[i] = list->items[i % list->length].integer;
    OW_REQUIRE(call, pair[i] >= least, "a window option is too small");
    OW_SUPPORT(call, pair[i] <= INT32_MAX, "a window option is too large");
  }
  return OW_OK;
}

static double element(const OwTensor *t, int64_t a, int64_t b, int64_t c, int64_t d) {
  return OW_DATA(const float, t)[a * t->strides[0] + b * t->strides[1] + c * t->strides[2] + d * t->strides[3]];
}

static OwStatus run(OwCall *call) {
  const OwValue *args = call->args;
  const OwTensor *x = args[0].tensor, *w = args[1].tensor, *bias = args[2].tensor, *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, x->ndim == 4 && !args[6].integer && ow_dtype(x) == OW_FLOAT32, "plain 2-D float32 only");
  OW_REQUIRE(call, w->ndim == 4 && ow_dtype(w) == OW_FLOAT32, "the weight has the wrong rank or dtype");
  OW_SUPPORT(call, ow_numel(w) > 0 && x->shape[1] > 0 && x->shape[2] > 0 && x->shape[3] > 0, "no empty images");
  int64_t stride[2], pad[2], dilation[2], unused[2];
  OW_TRY(read_pair(call, &args[3], 1, stride));
  OW_TRY(read_pair(call, &args[4], 0, pad));
  OW_TRY(read_pair(call, &args[5], 1, dilation));
  OW_TRY(read_pair(call, &args[7], 0, unused));
  const int64_t groups = args[8].integer, filters = w->shape[0], depth = w->shape[1];
  OW_REQUIRE(call, groups > 0 && filters % groups == 0, "groups must divide the filters");
  OW_REQUIRE(call, x->shape[1] / groups == depth, "the channels do not match");
  OW_REQUIRE(call, !bias || (bias->ndim == 1 && bias->shape[0] == filters), "the bias has the wrong shape");
  OW_REQUIRE(call, !bias || ow_dtype(bias) == OW_FLOAT32, "the bias has the wrong dtype");
  int64_t shape[4] = {x->shape[0], filters, 0, 0};
  for (int d = 0; d < 2; d++) {
    const int64_t room = x->shape[2 + d] + 2 * pad[d] - dilation[d] * (w->shape[2 + d] - 1) - 1;
    OW_REQUIRE(call, room >= 0, "the kernel is larger than the padded input");
    shape[2 + d] = room / stride[d] + 1;
  }
  OW_TRY(shape_output(call, 0, OW_FLOAT32, 4, shape));

  for (int64_t n = 0; n < ow_numel(out); n++) {
    const int64_t column = n % shape[3], row = n / shape[3] % shape[2], plane = n / shape[3] / shape[2];
    const int64_t filter = plane % filters, first = filter / (filters / groups) * depth;
    double sum = bias ? OW_DATA(const float, bias)[ow_place(bias, filter)] : 0;
    for (int64_t u = 0; u < w->shape[2]; u++)
      for (int64_t v = 0; v < w->shape[3]; v++) {
        const int64_t i = row * stride[0] - pad[0] + u * dilation[0], j = column * stride[1] - pad[1] + v * dilation[1];
        if (i < 0 || i >= x->shape[2] || j < 0 || j >= x->shape[3]) continue;
        for (int64_t c = 0; c < depth; c++)
          sum += element(x, plane / filters, first + c, i, j) * element(w, filter, c, u, v);
      }
    OW_DATA(float, out)[ow_place(out, n)] = (float)sum;
  }
  return OW_OK;
}

OW_KERNEL_FOR("aten.convolution.default", run, "float32")
