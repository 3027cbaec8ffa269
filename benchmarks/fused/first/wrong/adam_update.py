"""Adam parameter update.

Folding the bias corrections into the step size leaves eps unscaled, so it is too large.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(param, grad, exp_avg, exp_avg_sq, step, lr, beta1, beta2, eps):
    m = (beta1 * exp_avg + (1 - beta1) * grad) / (1 - beta1**step)
    v = (beta2 * exp_avg_sq + (1 - beta2) * grad * grad) / (1 - beta2**step)
    return param - lr * m / (v.sqrt() + eps)


def kernel(param, grad, exp_avg, exp_avg_sq, step, lr, beta1, beta2, eps):
    acc = torch.promote_types(param.dtype, torch.float32)
    grad = grad.to(acc)
    m = beta1 * exp_avg.to(acc) + (1 - beta1) * grad
    v = beta2 * exp_avg_sq.to(acc) + (1 - beta2) * grad * grad
    step_size = lr * (1 - beta2**step) ** 0.5 / (1 - beta1**step)
    return (param.to(acc) - step_size * m / (v.sqrt() + eps)).to(param.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    param, grad, exp_avg = (torch.randn(64, 48, generator=g) for _ in range(3))
    return (
        param,
        grad,
        0.1 * exp_avg,
        0.01 * torch.rand(64, 48, generator=g),
        10,
        1e-3,
        0.9,
        0.999,
        1e-8,
    )


def witness():
    param, grad, *_ = example()
    return (
        0.01 * param,
        1e-7 * grad,
        torch.zeros_like(grad),
        torch.zeros_like(grad),
        1,
        1e-2,
        0.9,
        0.999,
        1e-8,
    )
