"""Calls to the ops that OpInfo's samples miss. Each is a function, followed by its arguments."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

Calls = Iterator[tuple[Any, ...]]

aten: Any = torch.ops.aten
OWN_CALLS: list[Callable[[], Calls]] = []


def _listed(calls: Callable[[], Calls]) -> Callable[[], Calls]:
    OWN_CALLS.append(calls)
    return calls


def _x(*shape: int) -> torch.Tensor:
    return torch.randn(shape).requires_grad_()


def _positive(*shape: int) -> torch.Tensor:
    return torch.rand(shape) * 0.9 + 0.05


def _integers(limit: int, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.randint(limit, shape, dtype=dtype)


@_listed
def _products() -> Calls:
    for rows, inner, columns in ((3, 5, 7), (17, 32, 24), (2, 64, 16)):
        left, right = (
            _integers(100, *s, dtype=torch.int8) for s in ((rows, inner), (inner, columns))
        )
        yield aten._int_mm, left, right
        for use_gelu in (False, True):
            fused = partial(aten._addmm_activation, use_gelu=use_gelu)
            yield fused, _x(columns), _x(rows, inner), _x(inner, columns)
    yield aten._compute_linear_combination, _x(3, 4, 5), _x(2, 3)
    yield aten.chain_matmul, [_x(2, 3), _x(3, 4), _x(4, 5)]
    yield aten.conv_tbc, _x(7, 2, 4), _x(3, 4, 5), _x(5), 1


@_listed
def _weight_norms() -> Calls:
    for shape, dim, scale in (((3, 4), 0, (3, 1)), ((3, 4, 5), 0, (3, 1, 1)), ((3, 4), 1, (1, 4))):
        yield aten._weight_norm, _x(*shape), _x(*scale), dim
        yield aten.norm_except_dim, _x(*shape), 2, dim
        norms = _positive(*scale)
        yield (
            aten._weight_norm_differentiable_backward,
            _x(*shape),
            _x(*shape),
            _x(*scale),
            norms,
            dim,
        )
    yield aten._weight_norm, _x(3, 4, 5), _x(1, 4, 1), 1


@_listed
def _norms() -> Calls:
    for shape in ((2, 3), (2, 3, 4, 5)):
        statistics = torch.randn(3), _positive(3)
        yield aten._batch_norm_no_update, _x(*shape), _x(3), _x(3), *statistics, 0.1, 1e-5
        yield aten.batch_norm_update_stats, _x(*shape), None, None, 0.1
        yield aten._fused_rms_norm, _x(*shape), shape[-1:], _x(shape[-1]), 1e-5
        yield aten.frobenius_norm, _x(*shape), [0, 1]
        yield partial(aten.norm, dtype=torch.float64), _x(*shape), 2
        yield partial(aten.norm, dtype=torch.float64), _x(*shape), 3, [1], True
        yield aten.linalg__powsum, _x(*shape), 2, [1]
    yield aten.nuclear_norm, _x(3, 4)
    yield aten.nuclear_norm, _x(2, 3, 4), [1, 2]
    yield aten.linalg_cond, _x(3, 3), "fro"
    yield aten._foreach_powsum, [_x(3, 4), _x(5)], 2
    yield aten.embedding_renorm, torch.randn(5, 3), _integers(5, 4), 1.0, 2.0


@_listed
def _fake_quantization() -> Calls:
    scales, points = _positive(3) / 8, _integers(9, 3, dtype=torch.int32)
    one, flag = torch.tensor([0.125]), torch.tensor([1])
    for x in (_x(4, 3), _x(2, 3, 5)):
        yield aten.fake_quantize_per_tensor_affine, x, 0.125, 2, -8, 7
        yield aten.fake_quantize_per_tensor_affine, x, one, points[:1], 0, 15
        yield aten.fake_quantize_per_channel_affine, x, scales, points, 1, 0, 15
        learned = [each.float().clone().requires_grad_() for each in (scales, points)]
        yield aten._fake_quantize_learnable_per_channel_affine, x, *learned, 1, 0, 15
        yield aten._fake_quantize_learnable_per_tensor_affine, x, *(t[:1] for t in learned), 0, 15
        state = torch.tensor([-1.0]), torch.tensor([1.0]), one.clone(), points[:1].clone()
        yield aten.fused_moving_avg_obs_fake_quant, x, flag, flag, *state, 0.25, 0, 255, 0


@_listed
def _optimizers() -> Calls:
    def lists(count: int) -> list[list[torch.Tensor]]:
        return [[_positive(3, 4), _positive(21)] for _ in range(count)]

    for rate in (0.125, torch.tensor(0.125)):
        for flag in (False, True):
            steps = [torch.tensor(3.0), torch.tensor(1.0)]
            options = {"lr": rate, "weight_decay": 0.25, "maximize": flag}
            adam = options | {"beta1": 0.875, "beta2": 0.9375, "eps": 2.0**-10, "amsgrad": flag}
            for op in (aten._fused_adam_, aten._fused_adamw_):
                yield partial(op, **adam), *lists(4), *(lists(1) if flag else [[]]), steps
            sgd = {"momentum": 0.5, "dampening": 0.25, "nesterov": flag, "is_first_step": False}
            yield partial(aten._fused_sgd_, **options, **sgd), *lists(3)
            adagrad = partial(aten._fused_adagrad_, **options, lr_decay=0.125, eps=2.0**-10)
            yield adagrad, *lists(3), steps
    found, scale, count = torch.zeros(1), torch.tensor([0.5]), torch.ones(1, dtype=torch.int32)
    yield aten._amp_foreach_non_finite_check_and_unscale_, *lists(1), found, scale
    yield aten._amp_update_scale_, scale, count, found, 2.0, 0.5, 2
    yield aten._foreach_copy_, *lists(2)
    yield aten._foreach_zero_, *lists(1)


@_listed
def _recurrent_layers() -> Calls:
    relu = partial(nn.RNN, nonlinearity="relu")
    for layer in (nn.LSTM, nn.GRU, nn.RNN, relu):
        yield layer(3, 5), _x(4, 2, 3)
        yield layer(3, 5, bidirectional=True, batch_first=True), _x(2, 4, 3)
    for cell in (nn.LSTMCell, nn.GRUCell, nn.RNNCell, partial(nn.RNNCell, nonlinearity="relu")):
        yield cell(3, 5), _x(2, 3)
    yield aten._pack_padded_sequence, _x(4, 3, 2), torch.tensor([4, 2, 1]), False
    yield aten._pad_packed_sequence, _x(7, 2), torch.tensor([3, 2, 1, 1]), False, 0.0, 4
    yield aten.pad_sequence, [_x(4, 3), _x(2, 3)]


@_listed
def _attention() -> Calls:
    for mask, kind in ((torch.rand(2, 3, 4, 4) < 0.3, 2), (torch.rand(2, 4) < 0.3, 1)):
        yield aten._masked_softmax, _x(2, 3, 4, 4), mask, 3, kind
    for is_causal in (False, True):
        qkv = _x(2, 3, 4, 8), _x(2, 3, 5, 8), _x(2, 3, 5, 8)
        yield aten._scaled_dot_product_attention_math, *qkv, None, 0.0, is_causal
    yield aten._transform_bias_rescale_qkv, torch.randn(2, 3, 24), torch.randn(24), 4
    weights = _x(24, 8), _x(24), _x(8, 8), _x(8)
    yield aten._native_multi_head_attention, *(_x(2, 3, 8) for _ in range(3)), 8, 4, *weights


@_listed
def _images() -> Calls:
    for aligns in (False, True):
        for op in (aten._upsample_bicubic2d_aa, aten._upsample_lanczos2d_aa):
            yield op.vec, _x(2, 3, 6, 7), [4, 9], aligns, None
        yield aten.affine_grid_generator, _x(4, 2, 3), [4, 1, 5, 6], aligns
        yield aten.affine_grid_generator, _x(2, 3, 4), [2, 1, 5, 6, 7], aligns
        for mode in range(3):
            grid = _x(2, 4, 7, 2)
            yield aten._grid_sampler_2d_cpu_fallback, _x(2, 3, 5, 6), grid, mode, 2 - mode, aligns


@_listed
def _factories() -> Calls:
    for window in ("bartlett", "blackman", "hamming", "hann", "kaiser"):
        op = getattr(aten, f"{window}_window")
        yield from ((op, 7), (op, 12, False))
    yield aten.hamming_window, 9, True, 0.5
    yield aten.hamming_window, 9, True, 0.5, 0.25
    yield aten.kaiser_window, 9, True, 4.0
    for size in (5, 8):
        yield from ((aten.fft_fftfreq, size, 0.5), (aten.fft_rfftfreq, size, 0.5))
    yield from ((aten.range.default, 1, 7), (aten.range.step, 1, 7, 2))


@_listed
def _random() -> Calls:
    for shape in ((7,), (3, 4)):
        share = _positive(*shape)
        for op in (
            aten.rand_like,
            aten.poisson,
            aten._standard_gamma,
            aten._sample_dirichlet,
            aten.random,
        ):
            yield op, share * 3
        yield from ((aten.random.to, share, 9), (getattr(aten.random, "from"), share, 2, 9))
        yield from ((aten.bernoulli.p, share, 0.25), (aten.bernoulli.Tensor, share, share))
        yield aten.binomial, (share * 9).round(), share
        yield aten._standard_gamma_grad, share * 3, _positive(*shape)
        yield aten._dirichlet_grad, share, share + 1, share + 3


@_listed
def _others() -> Calls:
    for shape in ((7,), (3, 4)):
        x, y = _x(*shape), _x(*shape)
        yield from ((aten._add_relu, x, y), (aten._add_relu.Scalar, x, 0.5))
        yield aten.infinitely_differentiable_gelu_backward, x, y
        for op in (aten._neg_view, aten._shape_as_tensor, aten.hash_tensor, aten.chalf):
            yield op, x
        for op in (aten._is_all_true, aten._is_any_true):
            yield op, x > 0
        yield from ((aten.type_as, x, y.double()), (aten.to.other, x, y.double()))
        yield aten.view.dtype, x.detach(), torch.int32
        yield aten.flatten_dense_tensors, [x, y]
        yield aten.unique_dim_consecutive, x.detach().round(), 0, True, True
    yield from ((aten.fill_diagonal_, _x(4, 4), 2.0), (aten.fill_diagonal_, _x(7, 3), 2.0, True))
    yield from ((aten.swapaxes_, _x(3, 4), 0, 1), (aten.swapdims_, _x(3, 4), 0, 1))
    for lengths in (([6, 5], [3, 2]), (torch.tensor([6, 5]), torch.tensor([3, 2]))):
        scores = _x(6, 2, 4).log_softmax(2)
        yield aten.ctc_loss, scores, _integers(3, 2, 3) + 1, *lengths
    yield aten.slow_conv3d, _x(2, 3, 5, 6, 7), _x(4, 3, 2, 2, 2), [2, 2, 2], _x(4)
    yield aten.glu_jvp, _x(3, 2), _x(3, 4), _x(3, 4), 1
