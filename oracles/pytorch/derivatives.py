"""Each mode of differentiation, in plain torch. Repros copy these functions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Tensors = Sequence[torch.Tensor]
Function = Callable[..., Tensors]


def weighted_sum(values: Sequence[Any], weights: Tensors) -> Any:
    """A value of None stands for zeros."""
    pairs = [(x, w) for x, w in zip(values, weights, strict=True) if x is not None]
    sums = [(x.to(torch.promote_types(x.dtype, torch.float64)) * w.conj()).sum() for x, w in pairs]
    return sum((each.real for each in sums), torch.zeros((), dtype=torch.float64))


def reverse(f: Function, inputs: Tensors, cotangents: Tensors) -> Any:
    return torch.autograd.grad(f(*inputs), inputs, cotangents, allow_unused=True)


def reverse_with_graph(f: Function, inputs: Tensors, cotangents: Tensors) -> Any:
    return torch.autograd.grad(f(*inputs), inputs, cotangents, create_graph=True, allow_unused=True)


def reverse_after_another_call(f: Function, inputs: Tensors, cotangents: Tensors) -> Any:
    outputs = f(*inputs)
    f(*[(each.detach() / 2 + 0.125).requires_grad_() for each in inputs])
    return torch.autograd.grad(outputs, inputs, cotangents, allow_unused=True)


def reverse_twice(f: Function, inputs: Tensors, cotangents: Tensors) -> Any:
    outputs = f(*inputs)
    torch.autograd.grad(outputs, inputs, cotangents, retain_graph=True, allow_unused=True)
    return torch.autograd.grad(outputs, inputs, cotangents, allow_unused=True)


def func_vjp(f: Function, inputs: Tensors, cotangents: Tensors) -> Any:
    pullback = torch.func.vjp(lambda *given: list(f(*given)), *inputs)[1]
    return pullback(list(cotangents))


def forward(f: Function, inputs: Tensors, cotangents: Tensors, tangents: Tensors) -> Any:
    ad = torch.autograd.forward_ad
    with ad.dual_level():
        outputs = f(*[ad.make_dual(x.detach(), t) for x, t in zip(inputs, tangents, strict=True)])
        return weighted_sum([ad.unpack_dual(each).tangent for each in outputs], cotangents)


def through_cotangents(f: Function, inputs: Tensors, cotangents: Tensors, tangents: Tensors) -> Any:
    """A gradient is linear in the cotangents, so this gives what forward mode does."""
    cotangents = [each.requires_grad_() for each in cotangents]
    along = weighted_sum(reverse_with_graph(f, inputs, cotangents), tangents)
    return weighted_sum(torch.autograd.grad(along, cotangents, allow_unused=True), cotangents)


def reverse_over_reverse(
    f: Function, inputs: Tensors, cotangents: Tensors, direction: Tensors
) -> Any:
    cotangents = [each.requires_grad_() for each in cotangents]
    along = weighted_sum(reverse_with_graph(f, inputs, cotangents), direction)
    return torch.autograd.grad(along, inputs, allow_unused=True)


def forward_over_reverse(
    f: Function, inputs: Tensors, cotangents: Tensors, direction: Tensors
) -> Any:
    ad = torch.autograd.forward_ad
    with ad.dual_level():
        duals = [ad.make_dual(x, t) for x, t in zip(inputs, direction, strict=True)]
        gradients = reverse_with_graph(f, duals, cotangents)
        return [None if each is None else ad.unpack_dual(each).tangent for each in gradients]


def forward_over_forward(
    f: Function, inputs: Tensors, cotangents: Tensors, direction: Tensors, tangents: Tensors
) -> Any:
    def slope(*given: torch.Tensor) -> Any:
        return torch.func.jvp(lambda *x: weighted_sum(f(*x), cotangents), given, tuple(direction))[
            1
        ]

    return torch.func.jvp(slope, tuple(each.detach() for each in inputs), tuple(tangents))[1]
