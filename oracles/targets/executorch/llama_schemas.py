"""The schemas of ExecuTorch's `llama` ops, which the wheel declares only in a binary."""

from msgspec.structs import replace

from opwitness.model.schema import Parameter, Schema
from opwitness.oracles.pytorch import internals

_OPTIONS = "Tensor? attn_mask=None, float drpout_p=0.0, bool is_causal=False, float? scale=None"
_OPERANDS = "Tensor query, Tensor key, Tensor value"
_GRIDS = ", ".join(f"Tensor? {x}_zero_points=None, Tensor? {x}_scales=None" for x in "qkv")
_DELTA = f"({_OPERANDS}, Tensor decay, Tensor beta, Tensor initial_state) -> (Tensor, Tensor)"
SIGNATURES = {
    "custom_sdpa": f"({_OPERANDS}, SymInt start_pos, {_OPTIONS}) -> Tensor",
    "custom_quantized_sdpa": (
        f"({_OPERANDS}, SymInt start_pos, {_OPTIONS}, {_GRIDS}, bool is_seq_at_dim_2=False)"
        " -> Tensor"
    ),
    "sdpa_with_kv_cache": (
        f"({_OPERANDS}, Tensor(a!) key_cache, Tensor(b!) value_cache, SymInt start_pos, "
        f"SymInt seq_len, {_OPTIONS}) -> Tensor"
    ),
    "update_cache": "(Tensor value, Tensor(a!) cache, SymInt start_pos) -> Tensor",
    "update_cache_with_indices": (
        "(Tensor value, Tensor(a!) cache, SymInt start_pos, Tensor indices) -> Tensor"
    ),
    "fast_hadamard_transform": "(Tensor mat) -> Tensor",
    "gated_delta_rule": _DELTA,
    "channelwise_gated_delta_rule": _DELTA,
}
_ALIASES = {"channelwise_gated_delta_rule": "gated_delta_rule"}
_HEADERS = {  # The others are in op_sdpa.h.
    "update_cache": "op_update_cache.h",
    "update_cache_with_indices": "op_update_cache.h",
    "fast_hadamard_transform": "op_fast_hadamard_transform.h",
}
# The other kernels in that namespace, each with the reason why it is not fuzzed.
LEFT_OUT = {
    "quantized_moe_ffn": "its weights are in a packed format that only torchao can write",
    "fallback": "it only marks where a graph is split",
}


def llama_schema(name: str) -> Schema:
    return internals.parse_schema(f"llama::{name}{SIGNATURES[name]}")


def declaration(name: str) -> tuple[str, str]:
    """The kernel's C++ function and header. It is registered by hand, so it has no wrapper."""
    function = f"torch::executor::native::{_ALIASES.get(name, name)}_out"
    return function, f"executorch/extension/llm/custom_ops/{_HEADERS.get(name, 'op_sdpa.h')}"


def out_parameters(schema: Schema) -> tuple[Parameter, ...]:
    """The parameters of the op's kernel, which takes its outputs last."""
    out = Parameter("out", "Tensor", keyword_only=True, written=True, is_out=True)
    return (*schema.parameters, *(out, replace(out, name="final_state_out"))[: schema.returns])
