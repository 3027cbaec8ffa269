"""In-place SGD. Mistake: the Nesterov look-ahead uses the gradient before weight decay."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(param, grad, buf, lr, momentum, weight_decay, nesterov):
    g = grad + weight_decay * param
    buf.mul_(momentum).add_(g)
    return param.sub_(lr * (g + momentum * buf if nesterov else buf))


def kernel(param, grad, buf, lr, momentum, weight_decay, nesterov):
    p, g = param.float(), grad.float()
    b = momentum * buf.float() + (g + weight_decay * p)
    update = g + momentum * b if nesterov else b
    buf.copy_(b)
    return param.copy_(p - lr * update)


def example():
    torch.manual_seed(0)
    return torch.randn(300), torch.randn(300), torch.randn(300), 0.1, 0.9, 0.0, False


def witness():
    return (*example()[:5], 0.1, True)
