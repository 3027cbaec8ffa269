"""The tolerance for a user's reference, on single calls and without a sandbox."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from opwitness.fuzz.ops.declared.kernels import declaration
from opwitness.fuzz.ops.inferred.live_calls import case_arguments
from opwitness.oracles.numerics.reference import Reference
from opwitness.oracles.pytorch.real_calls import call_real
from opwitness.oracles.targets.pytorch import as_asked

INF, NAN = float("inf"), float("nan")


def reference_for(reference, *example):
    spec = declaration(reference, reference, examples=[example]).record.spec
    args = case_arguments(spec.schema, example, {})

    def run(call):
        return call_real(as_asked(reference, call), spec.schema, call)

    return Reference(spec.reference_rules, args, run(args), run), spec.schema


def passes(kernel, reference, *example):
    judge, schema = reference_for(reference, *example)
    with np.errstate(all="ignore"):
        return judge.check(call_real(kernel, schema, judge.args).outputs, 0) is None


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def term_by_term(x):
    return torch.from_numpy(np.cumsum(x.numpy(), dtype=x.numpy().dtype)[-1:]).squeeze()


def softmax(x):
    return x.softmax(-1)


def upcast_norm(x):
    return (x.float() * x.float().square().mean().rsqrt()).to(x.dtype)


def quantized(x, scale):
    return (x / scale).round().to(torch.int8)


def causal(scores, values):
    return scores.tril() @ values


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_zeros_are_not_the_softmax_of_a_long_row(dtype):
    assert not passes(torch.zeros_like, softmax, randn(50_000, dtype=dtype))


RIGHT = [
    (term_by_term, torch.sum, [torch.full((20_000,), 0.1)]),
    (term_by_term, torch.sum, [randn(5000).sort().values]),
    (lambda x: x - x.logsumexp(-1), lambda x: x.log_softmax(-1), [torch.tensor([200.0, 190])]),
    (lambda x: x * torch.special.ndtr(x), functional.gelu, [torch.linspace(-7, -3, 50)]),
    (lambda x: 2 * (2 * x).sigmoid() - 1, torch.tanh, [torch.tensor([1e-6, -1e-3, 2])]),
    (lambda x: x.exp().add(1).log(), functional.softplus, [torch.linspace(-30, 5, 36)]),
    # The middle one of tied elements is the same in either order.
    (lambda x: torch.tensor([2, 0]), lambda x: x.topk(2).indices, [torch.zeros(3)]),
    # Half a subnormal step of each weight, which the factors magnify.
    (
        lambda x, v: (x.float().exp() @ v.float()).half(),
        lambda x, v: (x.exp() * v).sum(),
        [torch.full((4,), -15.3).half(), torch.full((4,), 4.0).half()],
    ),
    (lambda x, s: (x * (1 / s)).round().char(), quantized, [torch.arange(200) * 0.15, 0.3]),
    (lambda x: x.flip(0).cumsum(0)[-1], lambda x: torch.tensor(x.numpy().sum()), [randn(3000)]),
    (softmax, lambda x: x.exp() / x.exp().sum(), [torch.tensor([1000.0, 999])]),
    (
        lambda table, ids: (table[ids] / len(ids)).numpy().cumsum(0)[-1].item(),
        lambda table, ids: functional.embedding_bag(ids[None], table, mode="mean").item(),
        [torch.ones(1, 1), torch.zeros(467, dtype=torch.int64)],
    ),
    # A transform's errors go by the size of its terms, and not of the bin.
    (
        lambda x: torch.fft.rfft(x).abs() + 1e-7,
        lambda x: torch.fft.rfft(x).abs(),
        [torch.ones(2)],
    ),
    # A tiny factor scales the error of the difference, though it may also be flushed.
    (
        lambda x, w: (x - x.mean() * (1 + 2**-23)) * w,
        lambda x, w: (x - x.mean()) * w,
        [torch.full((5,), 1.9), torch.full((5,), 1e-14)],
    ),
    # An infinite key is no mask, so a kernel need not expect a block of such scores.
    (
        lambda q, k: softmax(k @ q) * NAN,
        lambda q, k: softmax(k @ q),
        [torch.ones(1), torch.tensor([[-INF], [1]])],
    ),
    # The NaN is only multiplied by 0, so a kernel may skip it.
    (
        lambda s, v: torch.stack([s[0, 0] * v[0], s[1] @ v]),
        causal,
        [torch.ones(2, 2), torch.tensor([1, NAN])],
    ),
    (
        lambda x, i: x[:1] * 1,
        lambda x, i: x[:1].index_put([i], x),
        [randn(2), torch.tensor([0, 0])],
    ),
]
WRONG = [
    (lambda x: x * 2.002, lambda x: x * 2, [randn(1 << 16)]),
    (lambda x: (x * 2).where(x > 1e-6, 0), lambda x: x * 2, [torch.tensor([1e3, 1e-9])]),
    # Both writes are of one value.
    (
        lambda x, i: x / 4,
        lambda x, i: x.scatter(0, i, x.gather(0, i) / 2),
        [randn(1), torch.tensor([0, 0])],
    ),
    (lambda x: x / x.abs(), lambda x: x / (x.abs().clamp(min=1e-30) / 127), [torch.zeros(1)]),
    (lambda x: x.tanh() + 1e-4, torch.tanh, [torch.tensor([1e-6])]),
    (term_by_term, torch.sum, [torch.ones(4096, dtype=torch.float16)]),
    (lambda x: x * x.square().mean().rsqrt(), upcast_norm, [torch.full((2,), 300.0).half()]),
    (lambda x: x.exp() / x.exp().sum(), softmax, [torch.tensor([100.0, 99])]),
    (lambda x: softmax(x) * (x - x), softmax, [torch.tensor([-INF, 1])]),
    (
        lambda q, k, mask: softmax(k @ q + mask) * NAN,
        lambda q, k, mask: softmax(k @ q + mask),
        [torch.ones(1), torch.ones(2, 1), torch.tensor([-INF, 0])],
    ),
    (lambda x: torch.fft.rfft(x).abs() + 1e-3, lambda x: torch.fft.rfft(x).abs(), [torch.ones(2)]),
    (lambda a, b: (a @ b).nan_to_num(), torch.mm, [torch.tensor([[INF]]), torch.ones(1, 1)]),
    (lambda x, s: (x / s + 0.5).floor().char(), quantized, [torch.tensor([1.25]), 0.5]),
    (lambda x: x.nan_to_num(0).amax(), torch.amax, [torch.tensor([1, NAN])]),
    (lambda x: 1 - x.flip(0).argmax(), torch.argmax, [torch.ones(2)]),
    (lambda x: x * 1.01, lambda x: torch.from_numpy(x.numpy() * 1), [randn(100)]),
    (torch.zeros_like, lambda x: (x.view(torch.int32) & -65536).view(x.dtype), [randn(9)]),
]


@pytest.mark.parametrize(("kernel", "reference", "example"), RIGHT)
def test_another_rounding_passes(kernel, reference, example):
    assert passes(kernel, reference, *example)


@pytest.mark.parametrize(("kernel", "reference", "example"), WRONG)
def test_a_slip_fails(kernel, reference, example):
    assert not passes(kernel, reference, *example)


@pytest.mark.parametrize("correction", [0, 1])
def test_the_statistics_that_batch_norm_writes_are_judged(correction):
    def reference(x, mean, var):
        functional.batch_norm(x, mean, var, training=True)

    def kernel(x, mean, var):
        mean.lerp_(x.mean(0), 0.1)
        var.lerp_(x.var(0, correction=correction), 0.1)

    judge, schema = reference_for(reference, randn(16, 3), torch.zeros(3), torch.ones(3))
    assert schema.written == ("mean", "var")
    outputs = call_real(kernel, schema, judge.args).outputs
    assert judge.check(outputs, 0) is None
    assert (judge.check(outputs, 1) is None) == bool(correction)


def test_a_module_is_judged_in_float64_with_its_own_weights():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(300, 4), randn(2, 300)
    judge, _ = reference_for(layer, x)
    exact = x.double() @ layer.weight.double().T + layer.bias.double()
    assert np.allclose(judge.wide.outputs[0].array, exact.detach().numpy(), rtol=1e-13, atol=0)
    assert layer.weight.dtype == torch.float32


def test_an_overflow_is_the_references_own_defect():
    judge, _ = reference_for(lambda x: x.exp() / x.exp().sum(), torch.tensor([100.0]))
    with np.errstate(all="ignore"):
        assert judge.check_eager(0).expected == 1
