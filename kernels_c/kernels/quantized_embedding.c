/* quantized_decomposed::embedding_byte, _4bit and _2bit: rows of (q - zero_point) * scale. */
#include "lookup.h"

typedef struct {
  const OwTensor *weight, *scales, *zero_points, *indices;
  int bits;
} Table;

static int64_t column_count(const Table *table) {
  return table->weight->shape[1] * (8 / table->bits);
}

static int64_t group_count(const OwTensor *scales) {
  return scales->ndim == 2 ? scales->shape[1] : 1;
}

static double group_value(const OwTensor *tensor, int64_t row, int64_t group) {
  const int64_t within_row = tensor->ndim == 2 ? group * tensor->strides[1] : 0;
  return ow_load(tensor, row * tensor->strides[0] + within_row);
}

static int64_t quantized_value(const Table *table, int64_t row, int64_t column) {
  const OwTensor *weight = table->weight;
  const int per_byte = 8 / table->bits;
  const int64_t place = row * weight->strides[0] + column / per_byte * weight->strides[1];
  const int64_t byte = ow_load_integer(weight, place);
  /* Nibbles are packed highest first, but pairs of bits lowest first. */
  if (table->bits == 4) return (column % 2 ? byte & 15 : byte >> 4) - 8;
  if (table->bits == 2) return (byte >> column % 4 * 2 & 3) - 2;
  return byte;
}

static OwStatus check_table(OwCall *call, const Table *table) {
  const OwTensor *weight = table->weight, *scales = table->scales, *zeros = table->zero_points;
  const OwDType dtype = ow_dtype(scales);
  OW_REQUIRE(call, weight->ndim == 2, "weight must be 2-D");
  OW_REQUIRE(call, ow_dtype(weight) == OW_UINT8 || (table->bits == 8 && ow_dtype(weight) == OW_INT8),
             "weight must be uint8, or int8 if it is not packed");
  OW_REQUIRE(call, dtype == OW_FLOAT32 || ow_is_half(dtype), "scales must be float32 or half");
  OW_REQUIRE(call, scales->ndim == 1 || scales->ndim == 2, "scales must be 1-D or 2-D");
  OW_REQUIRE(call, scales->shape[0] == weight->shape[0], "scales must have the weight's rows");
  OW_REQUIRE(call, group_count(scales) > 0 && column_count(table) % group_count(scales) == 0,
             "the groups must divide the columns");
  if (zeros) {
    OW_REQUIRE(call, ow_dtype(zeros) == dtype, "zero points must have the scales' dtype");
    OW_REQUIRE(call, zeros->ndim == 1 || zeros->ndim == 2, "zero points must be 1-D or 2-D");
    OW_REQUIRE(call, zeros->shape[0] == scales->shape[0] && group_count(zeros) == group_count(scales),
               "there must be a zero point for each scale");
  }
  return check_indices(call, table->indices, weight->shape[0]);
}

static OwStatus look_up(OwCall *call, int bits) {
  const Table table = {
      .weight = call->args[0].tensor,
      .scales = call->args[1].tensor,
      .zero_points = call->args[2].tensor,
      .indices = call->args[5].tensor,
      .bits = bits,
  };
  const OwTensor *out = &call->outputs[0].tensor;
  const bool has_dtype = call->arg_count > 6 && call->args[6].kind == OW_VALUE_DTYPE;
  const OwDType dtype = has_dtype ? call->args[6].dtype : ow_dtype(table.scales);

  OW_TRY(check_table(call, &table));
  OW_REQUIRE(call, ow_is_float(dtype), "dtype must be a float dtype");
  OW_REQUIRE(call, ow_dtype(out) == dtype, "the output has the wrong dtype");
  const int64_t columns = column_count(&table), group_size = columns / group_count(table.scales);
  OW_TRY(resize_to_rows(call, table.indices, columns));

  for (int64_t n = 0, count = ow_numel(table.indices); n < count; n++) {
    const int64_t row = ow_load_integer(table.indices, ow_place(table.indices, n));
    for (int64_t column = 0; column < columns; column++) {
      const int64_t group = column / group_size;
      const double scale = group_value(table.scales, row, group);
      const double zero = table.zero_points ? group_value(table.zero_points, row, group) : 0;
      const double value = ((double)quantized_value(&table, row, column) - zero) * scale;
      ow_store(out, ow_place(out, n * columns + column), value);
    }
  }
  return OW_OK;
}

static OwStatus embedding_byte(OwCall *call) { return look_up(call, 8); }
static OwStatus embedding_4bit(OwCall *call) { return look_up(call, 4); }
static OwStatus embedding_2bit(OwCall *call) { return look_up(call, 2); }

OW_KERNEL("quantized_decomposed.embedding_byte.default", embedding_byte)
OW_KERNEL("quantized_decomposed.embedding_byte.dtype", embedding_byte)
OW_KERNEL("quantized_decomposed.embedding_4bit.default", embedding_4bit)
OW_KERNEL("quantized_decomposed.embedding_4bit.dtype", embedding_4bit)
OW_KERNEL("quantized_decomposed.embedding_2bit.default", embedding_2bit)
OW_KERNEL("quantized_decomposed.embedding_2bit.dtype", embedding_2bit)
