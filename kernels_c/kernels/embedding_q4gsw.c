/* et_vk::embedding_q4gsw: a symmetric 4-bit lookup, run the way a compute shader is.
 *
 * It is planned once for the largest sizes. Each call then launches whole workgroups, so some
 * threads lie outside the output, and only their check against the current sizes stops them.
 */
#include <stdlib.h>

#include "lookup.h"

enum { WORKGROUP_BYTES = 4, WORKGROUP_TOKENS = 8 };
enum { WEIGHT, SCALES, GROUP_SIZE, INDICES, IS_LINEAR_WEIGHT };

/* What a shader would read from its uniform buffer. */
typedef struct {
  int64_t tokens, bytes_per_row;
} Sizes;

static Sizes sizes_of(const OwCall *call) {
  const OwTensor *weight = call->args[WEIGHT].tensor;
  return (Sizes){ow_numel(call->args[INDICES].tensor), weight->ndim == 2 ? weight->shape[1] : 0};
}

static OwStatus plan(OwCall *call) {
  Sizes *sizes = call->state = malloc(sizeof *sizes);
  OW_SUPPORT(call, sizes, "out of memory");
  *sizes = sizes_of(call);
  return OW_OK;
}

static OwStatus check_arguments(OwCall *call) {
  const OwTensor *weight = call->args[WEIGHT].tensor, *scales = call->args[SCALES].tensor;
  const int64_t group_size = call->args[GROUP_SIZE].integer;
  OW_REQUIRE(call, weight->ndim == 2 && ow_dtype(weight) == OW_UINT8, "weight must be 2-D uint8");
  OW_REQUIRE(call, scales->ndim == 2, "scales must be 2-D");
  OW_REQUIRE(call, ow_dtype(scales) == OW_FLOAT32 || ow_is_half(ow_dtype(scales)),
             "scales must be float32 or half");
  OW_REQUIRE(call, scales->shape[0] == weight->shape[0], "scales must have the weight's rows");
  const int64_t columns = 2 * weight->shape[1];
  OW_REQUIRE(call, group_size > 0 && columns % group_size == 0, "group_size must divide a row");
  OW_REQUIRE(call, scales->shape[1] == columns / group_size, "there must be a scale for each group");
  OW_REQUIRE(call, ow_dtype(&call->outputs[0].tensor) == OW_FLOAT32, "the output must be float32");
  return check_indices(call, call->args[INDICES].tensor, weight->shape[0]);
}

/* One thread unpacks one byte of one token's row. */
static void thread(const OwCall *call, int64_t token, int64_t byte) {
  const Sizes *sizes = call->state;
  if (token >= sizes->tokens || byte >= sizes->bytes_per_row) return;

  const OwTensor *weight = call->args[WEIGHT].tensor, *scales = call->args[SCALES].tensor;
  const OwTensor *indices = call->args[INDICES].tensor, *out = &call->outputs[0].tensor;
  const int64_t row = ow_load_integer(indices, ow_place(indices, token));
  const int64_t packed = ow_load_integer(weight, row * weight->strides[0] + byte * weight->strides[1]);
  for (int half = 0; half < 2; half++) {
    const bool is_high = half == call->args[IS_LINEAR_WEIGHT].integer;
    const int64_t column = 2 * byte + half, group = column / call->args[GROUP_SIZE].integer;
    const double scale = ow_load(scales, row * scales->strides[0] + group * scales->strides[1]);
    const double value = (double)((is_high ? packed >> 4 : packed & 15) - 8) * scale;
    ow_store(out, ow_place(out, token * 2 * sizes->bytes_per_row + column), value);
  }
}

static int64_t round_up(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

static OwStatus dispatch(OwCall *call) {
  OW_TRY(check_arguments(call));
  const Sizes now = sizes_of(call);
  OW_TRY(resize_to_rows(call, call->args[INDICES].tensor, 2 * now.bytes_per_row));

  Sizes *uniforms = call->state;
  uniforms->tokens = now.tokens;
  uniforms->bytes_per_row = now.bytes_per_row;
  for (int64_t token = 0; token < round_up(now.tokens, WORKGROUP_TOKENS); token++) {
    for (int64_t byte = 0; byte < round_up(now.bytes_per_row, WORKGROUP_BYTES); byte++) {
      thread(call, token, byte);
    }
  }
  return OW_OK;
}

OW_PLANNED_KERNEL("et_vk.embedding_q4gsw.default", plan, dispatch)
