"""SGD with momentum.

The Nesterov branch uses the raw gradient, so it drops the direct weight-decay term.
"""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(param, grad, buffer, lr, momentum, weight_decay, nesterov):
    grad = grad + weight_decay * param
    buffer = momentum * buffer + grad
    return param - lr * (grad + momentum * buffer if nesterov else buffer)


def kernel(param, grad, buffer, lr, momentum, weight_decay, nesterov):
    p, g, b = (t.to(torch.promote_types(param.dtype, torch.float32)) for t in (param, grad, buffer))
    velocity = momentum * b + g + weight_decay * p
    if nesterov:
        velocity = g + momentum * velocity
    return (p - lr * velocity).to(param.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return (*(torch.randn(3000, generator=g) for _ in range(3)), 0.1, 0.9, 0.01, False)


def witness():
    return (*example()[:3], 0.1, 0.9, 0.1, True)
