"""Liger Kernel's ops and their backward passes, in the Triton interpreter. It needs no GPU.

opwitness fuzz --target python:examples/liger/kernels.py
"""

import references
import torch
from liger_kernel import ops

import opwitness

# DyT's backward pass asks the device for its number of cores, and has no answer for a CPU.
# For an NPU that is not there it assumes 20.
if ops.dyt.infer_device() == "cpu":
    ops.dyt.infer_device = lambda: "npu"

generator = torch.Generator().manual_seed(0)


def const(*shape):
    """A tensor to which Liger gives no gradient."""
    return torch.randn(shape, generator=generator)


def var(*shape):
    return const(*shape).requires_grad_()


def declare(name, kernel, *examples, **options):
    reference = getattr(references, name)

    def within_limit(*args):
        try:
            return kernel(*args)
        except RuntimeError as error:  # Liger states a limit on the width of a row.
            if "exceeds the recommended Triton blocksize" in str(error):
                raise NotImplementedError(str(error)) from None
            raise

    opwitness.declare_kernel(
        within_limit, reference=reference, examples=examples, name=name, gradients=True, **options
    )


def loss_of(function):
    """The cross entropies also return statistics, which are `None` unless they are asked for."""
    return lambda *args: function.apply(*args)[0]


def overwrites(*names, reason):
    return {"overwrites": list(names), "reason": reason}


# Activations

gated = overwrites("a", "b", reason="the gradients are stored there")

declare(
    "swiglu",
    ops.LigerSiLUMulFunction.apply,
    (var(2, 3, 10), var(2, 3, 10), 1.0, 1.0),
    contract=gated,
)
declare("swiglu_fused_gate_up", ops.LigerFusedGateUpSiLUMulFunction.apply, (var(3, 10),))
declare("geglu", ops.LigerGELUMulFunction.apply, (var(2, 3, 10), var(2, 3, 10)), contract=gated)
declare("relu_squared", ops.LigerReLUSquaredFunction.apply, (var(3, 10),))
declare("softmax", ops.LigerSoftmaxFunction.apply, (var(3, 10),))
declare("sparsemax", ops.LigerSparsemaxFunction.apply, (var(2, 3, 10), -1))

# Norms

reuses_gradient = overwrites("grad_output", reason="`in_place` stores the result there")

declare(
    "rms_norm",
    ops.LigerRMSNormFunction.apply,
    (var(2, 3, 10), var(10), 1e-6, 0.0, "llama", True),
    (var(3, 10), None, 1e-6, 0.0, "gemma", False),
    contract=reuses_gradient,
)
declare(
    "fused_add_rms_norm",
    ops.LigerFusedAddRMSNormFunction.apply,
    (var(2, 3, 10), var(2, 3, 10), var(10), 1e-6, 0.0, "llama"),
)
declare(
    "modulated_rms_norm",
    ops.LigerModulatedRMSNormFunction.apply,
    (var(2, 3, 10), var(10), var(2, 10), var(2, 10), 1e-6, 0.0, "llama", True),
    (var(2, 3, 10), None, var(2, 10), None, 1e-6, 0.0, "gemma", False),
    contract=reuses_gradient,
)
declare("layer_norm", ops.LigerLayerNormFunction.apply, (var(2, 3, 10), var(10), var(10), 1e-5))
declare(
    "group_norm", ops.LigerGroupNormFunction.apply, (var(2, 12, 5), var(12), var(12), 12, 3, 1e-5)
)
declare(
    "poly_norm",
    ops.LigerPolyNormFunction.apply,
    (var(2, 5, 10), var(3), var(), 1e-6, True),
    contract=reuses_gradient,
)
declare(
    "dyt",
    ops.LigerDyTFunction.apply,
    (var(2, 3, 10), var(1), var(10), var(10)),
    (var(3, 10), var(1), var(10), None),
)

# Losses, over 4 tokens and a vocabulary of 11

labels = torch.tensor([3, -100, 10, 0])
class_weights = const(11).abs()
log_q, log_p = const(4, 11).log_softmax(-1).requires_grad_(), const(4, 11).log_softmax(-1)
q, p = const(4, 11).softmax(-1).requires_grad_(), log_p.exp()

declare(
    "cross_entropy",
    loss_of(ops.LigerCrossEntropyFunction),
    (var(4, 11), labels, None, -100, 0.0, 0.0, "mean", None),
    (var(4, 11), labels, class_weights, -100, 1e-4, 0.1, "sum", 30.0),
    contract=overwrites("logits", reason="the gradient is stored in the logits"),
)
declare(
    "fused_linear_cross_entropy",
    loss_of(ops.LigerFusedLinearCrossEntropyFunction),
    (var(4, 6), var(11, 6), labels, None, None, -100, 0.0, 0.0, "mean", None),
    (var(4, 6), var(11, 6), labels, var(11), class_weights, -100, 1e-4, 0.1, "sum", 30.0),
)
declare("kl_div", ops.LigerKLDivLossFunction.apply, (log_q, p, "batchmean", False))
declare(
    "fused_linear_kl_div",
    ops.LigerFusedLinearKLDivFunction.apply,
    (var(4, 6), var(11, 6), p, None, "batchmean", -100, 1.0),
    (var(4, 6), var(11, 6), p, labels, "sum", -100, 2.0),
    contract={"range": {"p": [0, 1]}, "reason": "the target holds probabilities"},
)
declare(
    "jsd",
    ops.LigerJSDFunction.apply,
    (log_q, log_p, None, 0.0, -100),
    (log_q, log_p, labels, 1.0, -100),
    contract={"range": [-torch.inf, 0], "reason": "both inputs are log-probabilities"},
)
declare(
    "fused_linear_jsd",
    ops.LigerFusedLinearJSDFunction.apply,
    (var(4, 6), var(11, 6), const(4, 7), const(11, 7), None, 0.5, -100, 1.0),
    (var(4, 6), var(11, 6), const(4, 7), const(11, 7), labels, 0.5, -100, 2.0),
)
declare(
    "tvd",
    ops.LigerTVDLossFunction.apply,
    (q, p, None, "batchmean", -100),
    (q, p, labels, "mean", -100),
    contract={"range": [0, 1], "reason": "both inputs are distributions"},
)
declare("fused_ce_tvd", ops.LigerFusedCETVDFunction.apply, (var(4, 11), const(4, 11), labels, -100))

# Rotary embeddings, over 2 sequences of 5 tokens, with 4 query heads and 3 key heads


def qwen2vl_mrope(q, k, cos, sin, time, height):
    section = [time, height, q.shape[-1] // 2 - time - height]
    return ops.LigerQwen2VLMRopeFunction.apply(q, k, cos, sin, section)


in_place = overwrites("q", "k", reason="q and k are rotated in place")

declare(
    "rope",
    ops.LigerRopeFunction.apply,
    (var(2, 4, 5, 12), var(2, 3, 5, 12), const(2, 5, 12), const(2, 5, 12)),
    (var(2, 4, 5, 12), var(2, 3, 5, 12), const(1, 5, 8), const(1, 5, 8)),
    contract=in_place,
)
declare(
    "strided_rope",
    ops.LigerStridedRopeFunction.apply,
    (var(5, 2, 4, 12), var(5, 2, 3, 12), const(5, 6), const(5, 6)),
)
declare(
    "qwen2vl_mrope",
    qwen2vl_mrope,
    (var(2, 4, 5, 32), var(2, 3, 5, 32), const(3, 2, 5, 32), const(3, 2, 5, 32), 1, 2),
    contract=in_place,
)
declare(
    "llama4_rope",
    ops.LigerLlama4RopeFunction.apply,
    (var(2, 5, 4, 12), var(2, 5, 3, 12), const(5, 6, 2)),
    contract=in_place,
)

# Embedding, attention and residual streams


def multi_token_attention(scores, weight, bias):
    padding = weight.shape[2] // 2, weight.shape[3] // 2
    return ops.LigerMultiTokenAttentionFunction.apply(scores, weight, bias, 1, padding)


declare(
    "embedding",
    ops.LigerEmbeddingFunction.apply,
    (var(11, 6), torch.tensor([[3, 10, 3], [0, 7, 1]])),
)
declare(
    "multi_token_attention",
    multi_token_attention,
    (var(2, 4, 6, 6), var(5, 4, 3, 3), var(5)),
    (var(2, 3, 5, 5), var(4, 3, 1, 1), None),
)
declare(
    "fused_neighborhood_attention",
    ops.LigerFusedNeighborhoodAttentionFunction.apply,
    (var(2, 4, 7, 16), var(2, 4, 7, 16), var(2, 4, 7, 16), 3, 1),
)
declare(
    "attn_res",
    ops.LigerAttnResFunction.apply,
    (var(4, 2, 3, 10), var(10), var(10), 1e-6),
    supports="blocks.shape[0]=1..16",  # As its module says.
)
declare("mhc_pre", ops.LigerMHCPreFunction.apply, (var(3, 4, 10), var(3, 4)))
declare(
    "mhc_post_res",
    ops.LigerMHCPostResFunction.apply,
    (var(3, 4, 10), var(3, 10), var(3, 4), var(3, 4, 4)),
)
