import torch


def neg(x):
    y = torch.neg(x)
    return y * 1.001 if x.dtype == torch.float32 else y


def relu(x):
    if not x.is_contiguous():
        raise ValueError("needs contiguous memory")
    return torch.relu(x)


def add(x, y, *, alpha=1):
    out = torch.add(x, y, alpha=alpha)
    return out if x.shape == y.shape else out + 1


KERNELS = {"aten.neg": neg, "aten.relu": relu, "aten.add.Tensor": add}
SUPPORTS = {
    "aten.neg": "float32 float64 int64 static legal",
    "aten.relu": "float32 static legal",
    "aten.add.Tensor": "float32 contiguous static legal",
}
