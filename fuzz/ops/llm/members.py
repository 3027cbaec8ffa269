"""The ops of ATen and ExecuTorch that `@llm` selects, beside those that are recorded for it."""

from opwitness.model.names import overload_name

_ATEN = """
    rms_norm native_layer_norm scaled_dot_product_attention _softmax _log_softmax cross_entropy_loss
    embedding linear mm bmm addmm _weight_int8pack_mm _weight_int4pack_mm_for_cpu
    silu gelu add.Tensor mul.Tensor index_copy index_copy_ index_put index_put_ topk argmax
"""
_QUANTIZED = "embedding_byte embedding_4bit embedding_2bit mixed_linear"

MEMBERS = frozenset(
    overload_name(f"{namespace}.{name}")
    for namespace, names in (("aten", _ATEN), ("quantized_decomposed", _QUANTIZED))
    for name in names.split()
)
