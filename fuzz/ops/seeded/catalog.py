"""Which of ATen's overloads a case could stand for, as far as their schemas and names tell."""

import re
from functools import cache

from opwitness.fuzz.ops.inferred.inference import why_not_held
from opwitness.fuzz.ops.variants import other_forms
from opwitness.oracles.pytorch import internals

# The reasons to leave an op out, each with a pattern for its name and overload.
_LEFT_OUT = {
    "it takes or gives sparse tensors": (
        r"sparse|coalesce|^_?(c?col_|crow_|row_)?(indices|values)(_copy)?\.|_spdiags|to_dense"
        r"|^(hspmm|smm|sspaddmm)\.|_convert_indices|_validate_compressed"
    ),
    "it takes or gives nested tensors": r"nested|to_padded_tensor|_jagged|_padded_dense",
    "it takes or gives qint tensors": (
        r"^_?(de)?quantize|quantized|^q_|int_repr|^fbgemm_|_wrapped_linear_prepack"
    ),
    "it takes or gives oneDNN's opaque tensors": (
        r"to_mkldnn|^_?mkldnn_(reorder|reshape|transpose|linear|max_pool|adaptive)"
    ),
    "it is for another device": (
        r"cudnn|miopen|mps|cuda|nnpack|triton|overrideable|pin_memory|^_thnn_fused|_cslt"
    ),
    "it exists only for PyTorch's own tests": r"^_test_|^_foobar",
    "it reads a file": r"^from_file",
    "it is part of autograd's bookkeeping": (
        r"_dual|_fw_primal|^(set_data|data|retain_grad|requires_grad_|_backward|detach_)\."
        r"|_batch_dim|_new_zeros_with_same|efficientzerotensor|_lazy_clone|_propagate_xla"
    ),
    "its result depends on memory outside its arguments' elements": (
        r"^_?reshape_alias|^set_?\.|^_?resize|^_copy_from"
    ),
    "it only passes a token between side effects": r"^_functional_|_make_dep_token",
}


@cache
def overloads() -> tuple[str, ...]:
    """Every overload that the dispatcher has in the installed torch."""
    return tuple(sorted(name for name in internals.registered_ops() if name.startswith("aten.")))


def has(name: str) -> bool:
    return name.startswith("aten.") and internals.has_op(name) and internals.is_dispatched(name)


@cache
def why_left_out(name: str) -> str | None:
    """Why no case could stand for a call to an overload."""
    short = name.removeprefix("aten.")
    if reason := next((k for k, names in _LEFT_OUT.items() if re.search(names, short)), None):
        return reason
    if not (internals.has_own_cpu_kernel(name) or internals.has_eager_kernel(name)):
        return "it has no CPU kernel"
    schema = internals.schema_of(name)
    if reason := why_not_held(schema, internals.schema_text(name)):
        return reason
    if schema.returned == "tensors" and internals.schema_text(name).rpartition(" -> ")[
        2
    ].startswith("(Tensor[]"):
        return "it returns several lists"
    if schema.outs and functional_form(name) is None:
        return "no functional form says what it should write"
    return None


@cache
def functional_form(name: str) -> str | None:
    """The overload of which this one is the `out=` or in-place form."""
    if not internals.schema_of(name).writes_result:
        return None
    packet = name.rpartition(".")[0].removesuffix("_")
    siblings = filter(internals.is_dispatched, internals.overloads_of(packet))
    schemas = (internals.schema_of(each) for each in siblings if each != name)
    return next((s.op for s in schemas if name in (each.op for each in other_forms(s))), None)
