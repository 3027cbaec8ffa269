"""2D convolution as one matrix product per filter tap."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(x, weight, bias, stride=1, padding=0):
    return F.conv2d(x, weight, bias, stride, padding)


def kernel(x, weight, bias, stride=1, padding=0):
    assert x.dim() == 4 and x.is_floating_point() and x.shape[1] == weight.shape[1] > 0
    assert isinstance(stride, int) and isinstance(padding, int)
    dt = torch.promote_types(x.dtype, torch.float32)
    p, acc = F.pad(x.to(dt), (padding,) * 4), 0.0
    kh, kw = weight.shape[2:]
    h, w = p.shape[2] - kh + 1, p.shape[3] - kw + 1
    for i in range(kh):
        for j in range(kw):
            tile = p[:, :, i : i + h : stride, j : j + w : stride]
            acc = acc + torch.einsum("nchw,oc->nohw", tile, weight[:, :, i, j].to(dt))
    return (acc if bias is None else acc + bias[:, None, None]).to(x.dtype).contiguous()


def example():
    torch.manual_seed(0)
    return torch.randn(2, 3, 13, 11), torch.randn(5, 3, 3, 3), torch.randn(5), 2, 1
