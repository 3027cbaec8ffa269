"""AdamW parameter update with the bias corrections folded into scalars, computed in float64 and
rounded once.
"""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(param, grad, exp_avg, exp_avg_sq, step, lr, weight_decay):
    m = (0.9 * exp_avg + 0.1 * grad) / (1 - 0.9**step)
    v = (0.999 * exp_avg_sq + 0.001 * grad * grad) / (1 - 0.999**step)
    return param * (1 - lr * weight_decay) - lr * (m / (v.sqrt() + 1e-8))


def kernel(param, grad, exp_avg, exp_avg_sq, step, lr, weight_decay):
    if not param.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    if step < 1 or any(t.dtype != param.dtype for t in (grad, exp_avg, exp_avg_sq)):
        raise NotImplementedError("expected one dtype and a step of at least 1")
    p, g, m, v = (t.double() for t in (param, grad, exp_avg, exp_avg_sq))
    step_size, correction = lr / (1 - 0.9**step), (1 - 0.999**step) ** -0.5
    denominator = torch.sqrt(0.999 * v + 0.001 * g * g) * correction + 1e-8
    return (p * (1 - lr * weight_decay) - step_size * ((0.9 * m + 0.1 * g) / denominator)).to(
        param.dtype
    )


def example():
    g = torch.Generator().manual_seed(0)
    param, grad, exp_avg = (torch.randn(40, 50, generator=g) for _ in range(3))
    return param, grad, 0.1 * exp_avg, 0.01 * torch.rand(40, 50, generator=g), 7, 1e-3, 0.01
