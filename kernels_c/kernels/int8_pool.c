/* opwitness::int8_max_pool2d and int8_avg_pool2d. */
#include "int8.h"

static OwStatus check_options(OwCall *call) {
  OW_TRY(check_image(call, call->args[0].tensor));
  OW_TRY(check_pair(call, 1, 1));
  OW_TRY(check_pair(call, 2, 1));
  OW_TRY(check_pair(call, 3, 0));
  return check_limits(call, 5);
}

static OwStatus shape_result(OwCall *call, const OwInt8Pool *p) {
  int64_t shape[4] = {p->input->shape[0], p->input->shape[1]};
  for (int axis = 0; axis < 2; axis++) {
    const int64_t kernel = along(p->kernel, axis), padding = along(p->padding, axis);
    const int64_t size = p->input->shape[2 + axis], stride = along(p->stride, axis);
    OW_REQUIRE(call, padding <= kernel / 2, "padding is over half a kernel");
    const int64_t room = size + 2 * padding - extent(kernel, along(p->dilation, axis)) +
                         (p->ceil_mode ? stride - 1 : 0);
    OW_REQUIRE(call, room >= 0, "the output would be empty");
    /* The last window must start inside the input or its leading padding. */
    const bool starts_outside = p->ceil_mode && room / stride * stride >= size + padding;
    shape[2 + axis] = room / stride + !starts_outside;
  }
  return shape_output(call, ow_dtype(p->input), 4, shape);
}

typedef struct {
  int64_t largest, sum, count; /* The sum is of the codes less their zero point. */
} Window;

static Window read_window(const OwInt8Pool *p, const Cursor *at) {
  const int64_t kernel[2] = {p->kernel.h, p->kernel.w}, *sizes = p->input->shape + 2;
  Window window = {.largest = INT64_MIN};
  for (Cursor tap = cursor_over(2, kernel); !tap.done; advance(&tap)) {
    const int64_t y = at->index[2] * p->stride.h + tap.index[0] * p->dilation.h - p->padding.h;
    const int64_t x = at->index[3] * p->stride.w + tap.index[1] * p->dilation.w - p->padding.w;
    if (is_inside(p->input, y, x)) {
      const int64_t place = place_in_image(p->input, at->index[0], at->index[1], y, x);
      const int64_t code = ow_load_integer(p->input, place);
      if (code > window.largest) window.largest = code;
      window.sum += code - p->zero_point;
      window.count++;
    } else if (p->count_include_pad) {
      /* With ceil_mode a window may reach past the padding too, and that part never counts. */
      window.count += y < sizes[0] + p->padding.h && x < sizes[1] + p->padding.w;
    }
  }
  return window;
}

static OwStatus pool(OwCall *call, bool averages) {
  const OwInt8Pool p = ow_int8_pool(call);
  OW_TRY(shape_result(call, &p));
  for (Cursor at = cursor_on(p.output); !at.done; advance(&at)) {
    const Window window = read_window(&p, &at);
    const int64_t code =
        averages ? rounded_quotient(window.sum, window.count) + p.zero_point : window.largest;
    store_clamped(p.output, &at, code, p.activation_min, p.activation_max);
  }
  return OW_OK;
}

static OwStatus max_pool2d(OwCall *call) {
  OW_TRY(check_options(call));
  OW_TRY(check_pair(call, 7, 1));
  return pool(call, false);
}

static OwStatus avg_pool2d(OwCall *call) {
  OW_TRY(check_options(call));
  OW_TRY(check_code(call, 8, call->args[0].tensor));
  return pool(call, true);
}

OW_KERNEL("opwitness.int8_max_pool2d.default", max_pool2d)
OW_KERNEL("opwitness.int8_avg_pool2d.default", avg_pool2d)
