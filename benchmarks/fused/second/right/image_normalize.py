"""uint8 HWC images to normalized CHW with one folded multiply-add."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


class Reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]))

    def forward(self, image):
        return ((image.float() / 255 - self.mean) / self.std).permute(0, 3, 1, 2)


class Kernel(Reference):
    def forward(self, image):
        assert image.dtype == torch.uint8 and image.shape[-1] == 3
        mean, inv = self.mean.float(), self.std.float().reciprocal()
        y = torch.addcmul(-mean * inv, image.float(), inv * (1 / 255))
        return y.permute(0, 3, 1, 2).contiguous()


reference = Reference()
kernel = Kernel()


def example():
    torch.manual_seed(0)
    return (torch.randint(256, (2, 12, 16, 3), dtype=torch.uint8),)
