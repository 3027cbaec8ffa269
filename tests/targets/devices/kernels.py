"""Python kernels and custom ops that run only on the example's device."""

import torch
import toy  # noqa: F401

import opwitness


class Scale(torch.nn.Module):
    def __init__(self, device="toy"):
        super().__init__()
        self.weight, self.device = torch.nn.Parameter(torch.tensor([0.5, 2.0, -3.0])), device

    def forward(self, x):
        assert x.device.type == self.weight.device.type == self.device
        return x * self.weight


class Square(torch.autograd.Function):
    """Its gradient lacks the factor of 2."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


def relu(x):
    if x.device.type != "toy" or torch.backends.cudnn.allow_tf32:
        raise RuntimeError("this is not a device's worker")
    return torch.relu(x)


@torch.library.custom_op("on_toy::double", mutates_args=(), device_types="toy")
def double(x: torch.Tensor) -> torch.Tensor:
    return x * (2 if x.numel() < 7 else 3)


@torch.library.custom_op("on_toy::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / (2 if x.is_cpu or x.ndim < 2 else 4)


examples = [(torch.arange(6.0).view(2, 3),)]
opwitness.declare_op(double, reference=lambda x: x + x, examples=examples)
opwitness.declare_kernel(Scale(), reference=Scale("cpu"), examples=examples, name="scale")
opwitness.declare_kernel(
    lambda x: Square.apply(x),
    reference=lambda x: x * x,
    examples=[(examples[0][0].to("toy"),)],
    name="square",
    gradients=True,
)
KERNELS = {"aten.relu": relu}
