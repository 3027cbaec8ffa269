"""Real bugs from ExecuTorch, FBGEMM and torch-mlir, each as an edit to our correct code."""

from dataclasses import dataclass

from opwitness.model.paths import FAKE, KERNEL


@dataclass(frozen=True)
class Defect:
    name: str
    description: str
    op: str
    kind: str
    file: str  # Under kernels_c/kernels or, for a fake kernel, fuzz/ops/executorch/references.
    edits: dict[str, str]  # Each text that occurs once in the file, with what replaces it.
    sanitized: bool = True  # If not, it is built without ASan, and guard pages check it.

    @property
    def path(self) -> str:
        return KERNEL.name if self.file.endswith(".c") else FAKE.name


def _bag(name: str, description: str, kind: str, edits: dict[str, str]) -> Defect:
    return Defect(name, description, "aten._embedding_bag.default", kind, "embedding_bag.c", edits)


def _quantized(name: str, description: str, op: str, kind: str, edits: dict[str, str]) -> Defect:
    op = f"quantized_decomposed.{op}"
    return Defect(name, description, op, kind, "quantized_embedding.c", edits)


def _unsanitized(name: str, description: str, fault: str) -> Defect:
    anchor = "const int64_t row = ow_load_integer(indices, ow_place(indices, n));"
    code = f"""volatile char sink = 0, *first = indices->data;
    volatile char *last = (char *)ow_address(indices, ow_place(indices, ow_numel(indices) - 1)) + indices->dtype.bits / 8 - 1;
    {fault}
    (void)sink, (void)first, (void)last;"""
    description, edits = f"{description}, without ASan", _before(anchor, code)
    op = "aten.embedding.default"
    return Defect(name, description, op, "memory", "embedding.c", edits, sanitized=False)


def _before(anchor: str, code: str) -> dict[str, str]:
    return {anchor: f"{code}\n  {anchor}"}


def _without(*statements: str) -> dict[str, str]:
    return dict.fromkeys(statements, "")


_CHECK_INDICES = "OW_TRY(check_indices(call, bags->indices, weight->shape[0]));"
_RESIZE_OFFSET2BAG = (
    "OW_TRY(resize_to_either(call, OFFSET2BAG, bags->mode == SUM ? 0 : index_count, index_count));"
)
_CHECK_WEIGHT_DTYPE = (
    'OW_REQUIRE(call, ow_is_float(ow_dtype(weight)), "weight must have a float dtype");'
)
_CHECK_ZERO_POINTS = "ow_dtype(zeros) == dtype"
_ZERO_POINTS_LIKE_OUTPUT = "ow_dtype(zeros) == ow_dtype(&call->outputs[0].tensor)"


def _read_as(tensor: str, like: str) -> str:
    """C that makes the tensor at `tensor` pass for one with the dtype of `like`."""
    return f"""OwTensor misread;
  if ({tensor}) misread = *{tensor}, misread.dtype = {like}->dtype, {tensor} = &misread;"""


_BAG_DEFECTS = (
    _bag(
        "01-index-unchecked",
        "An index is used without a bounds check",
        "memory",
        {_CHECK_INDICES: "OW_TRY(check_indices(call, bags->indices, INT64_MAX));"},
    ),
    _bag(
        "02-minus-one-as-padding",
        "Index -1 is skipped as padding when padding_idx is -1",
        "accepts-invalid",
        {
            _CHECK_INDICES: """\
OW_REQUIRE(call, ow_is_index(ow_dtype(bags->indices)), "indices must be int32 or int64");
  for (int64_t n = 0; n < bags->indices->shape[0]; n++) {
    const int64_t index = integer_at(bags->indices, n);
    OW_REQUIRE(call, is_padding(bags, n) || (index >= 0 && index < weight->shape[0]), "bad index");
  }"""
        },
    ),
    _bag(
        "03-offsets-clipped",
        "Offsets that start late, decrease or run past the end are clipped silently",
        "accepts-invalid",
        {
            "n < offsets->shape[0]; n++": "false; n++",
            "return integer_at(bags->offsets, bag);": (
                "return (int64_t)fmin(fmax(integer_at(bags->offsets, bag), 0), bags->indices->shape[0]);"
            ),
        },
    ),
    _bag(
        "04-auxiliary-always-int64",
        "Auxiliary outputs must be int64, where eager gives the indices' and offsets' dtype",
        "rejects-valid",
        {"ow_is_index(dtype)": "dtype == OW_INT64"},
    ),
    _bag(
        "05-half-accumulator",
        "Half and bfloat16 accumulate in their own dtype",
        "value",
        {
            "result += value;": (
                "result += value;\n"
                "      if (ow_is_half(ow_dtype(weight))) result = ow_round(ow_dtype(weight), result);"
            )
        },
    ),
    _bag(
        "06-offset2bag-dropped",
        "Sum with padding resizes offset2bag to 0, though it was planned with a length",
        "shape",
        {
            _RESIZE_OFFSET2BAG: f"""{_RESIZE_OFFSET2BAG}
  if (bags->mode == SUM && bags->padding_idx >= 0) OW_TRY(resize_to_either(call, OFFSET2BAG, 0, 0));"""
        },
    ),
    _bag(
        "07-weight-strides-ignored",
        "Transposed weights are read as contiguous",
        "value",
        {
            "row * weight->strides[0] + column * weight->strides[1]": "row * weight->shape[1] + column"
        },
    ),
    _bag(
        "08-short-last-offset",
        "In max mode the last bag stops at a last offset that is short of the indices",
        "value",
        {
            "const int64_t end = bag_end(bags, bag);": (
                "const bool stops = bags->mode == MAX && bags->include_last_offset;\n"
                "  const int64_t end = stops ? bag_start(bags, bag + 1) : bag_end(bags, bag);"
            )
        },
    ),
    _bag(
        "09-offset2bag-unwritten",
        "offset2bag is left unwritten for indices that no bag holds",
        "unwritten",
        _without("clear(&call->outputs[OFFSET2BAG].tensor, -1);"),
    ),
    _bag(
        "10-follows-eager-length",
        "For a bfloat16 sum it demands eager's empty offset2bag, and refuses fake's",
        "rejects-valid",
        _before(
            _RESIZE_OFFSET2BAG,
            """\
const bool is_fast = bags->mode == SUM && bags->padding_idx < 0 && bags->weight->strides[1] == 1 &&
                       (!bags->scales || bags->scales->strides[0] == 1);
  if (is_fast && ow_dtype(bags->weight) == OW_BFLOAT16) {
    OW_REQUIRE(call, call->outputs[OFFSET2BAG].capacity == 0, "offset2bag must be empty");
  }""",
        ),
    ),
    _bag(
        "11-follows-eager-dtype",
        "With int64 indices and int32 offsets it demands eager's int64, and refuses fake's int32",
        "rejects-valid",
        {
            "ow_is_index(dtype)": (
                "dtype == (ow_dtype(bags->indices) == OW_INT64 ? OW_INT64 : ow_dtype(bags->offsets))"
            )
        },
    ),
    _bag(
        "12-dtype-checked-late",
        "The weight's dtype is checked only if the output is not empty",
        "accepts-invalid",
        _without(_CHECK_WEIGHT_DTYPE)
        | _before(
            "/* With no bags, the indices belong to none. */",
            "const OwTensor *weight = bags.weight;\n"
            f"  if (ow_numel(&call->outputs[OUTPUT].tensor) > 0) {_CHECK_WEIGHT_DTYPE}",
        ),
    ),
    _bag(
        "13-offset2bag-stale-size",
        "Whether offset2bag is filled depends on its size after the previous call",
        "stateful",
        _before(_RESIZE_OFFSET2BAG, "if (call->outputs[OFFSET2BAG].tensor.shape[0] > 0)"),
    ),
)

_QUANTIZED_DEFECTS = (
    _quantized(
        "15-zero-points-like-output",
        "Zero points must have the output's dtype, so legal float16 ones are refused",
        "embedding_byte.dtype",
        "rejects-valid",
        {_CHECK_ZERO_POINTS: f"{_CHECK_ZERO_POINTS} && {_ZERO_POINTS_LIKE_OUTPUT}"},
    ),
    _quantized(
        "16-zero-points-misread",
        "Zero points with the output's dtype are accepted, and read in the scales' dtype",
        "embedding_byte.dtype",
        "accepts-invalid",
        {
            _CHECK_ZERO_POINTS: f"{_CHECK_ZERO_POINTS} || {_ZERO_POINTS_LIKE_OUTPUT}",
            "const Table table = {": "Table table = {",
            **_before("const int64_t columns =", _read_as("table.zero_points", "table.scales")),
        },
    ),
    _quantized(
        "17-scales-read-as-output",
        "The output's dtype is not checked, and the scales are read in it",
        "embedding_byte.default",
        "memory",
        {
            "ow_dtype(out) == dtype": "ow_is_float(ow_dtype(out))",
            "const Table table = {": "Table table = {",
            **_before("const int64_t columns =", _read_as("table.scales", "out")),
        },
    ),
    _quantized(
        "18-packed-index-unchecked",
        "The 2-bit and 4-bit kernels do not check indices",
        "embedding_4bit.default",
        "memory",
        {
            "table->indices, weight->shape[0]": "table->indices, table->bits < 8 ? INT64_MAX : weight->shape[0]"
        },
    ),
    Defect(
        "19-fake-returns-float32",
        "The 2-bit and 4-bit fake kernels return float32, not the scales' dtype",
        "quantized_decomposed.embedding_4bit.default",
        "dtype",
        "quantized_embedding.py",
        {
            "dtype=dtype or scales.dtype)": "dtype=dtype or (scales.dtype if bits == 8 else torch.float32))"
        },
    ),
)

DEFECTS = (
    *_BAG_DEFECTS,
    *_QUANTIZED_DEFECTS,
    Defect(
        "20-stale-dispatch-bound",
        "Threads are checked against the planned size, so a rounded-up workgroup overruns",
        "et_vk.embedding_q4gsw.default",
        "memory",
        "embedding_q4gsw.c",
        _without("uniforms->tokens = now.tokens;"),
    ),
    Defect(
        "21-ocp-for-fnuz",
        "The quantizer encodes OCP e4m3 where FNUZ was asked for",
        "opwitness.quantize_fp8_rowwise.default",
        "value",
        "fp8_rowwise.c",
        {"ow_format(dtype)": "ow_format(dtype == OW_FLOAT8_E4M3FNUZ ? OW_FLOAT8_E4M3FN : dtype)"},
    ),
    Defect(
        "22-statistics-as-input-dtype",
        "With a half input, float32 running statistics are taken to have the input's dtype",
        "aten._native_batch_norm_legit_no_training.default",
        "value",
        "batch_norm.c",
        _before(
            "OW_TRY(resize_outputs(call, &norm));",
            """\
OwTensor mean, var;
  if (norm.mean && ow_is_half(ow_dtype(norm.input))) {
    mean = *norm.mean, mean.dtype = norm.input->dtype, norm.mean = &mean;
    var = *norm.var, var.dtype = norm.input->dtype, norm.var = &var;
  }""",
        ),
    ),
    _unsanitized("guard-read-past-end", "A read just past an input's end", "sink = last[1];"),
    _unsanitized(
        "guard-read-before-start", "A read just before an input's start", "sink = first[-1];"
    ),
    _unsanitized(
        "guard-input-written",
        "An input is written with the value that it holds",
        "*first = *first;",
    ),
)
