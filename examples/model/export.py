"""Exports a model with random weights: `python export.py resnet18|encoder`."""

import sys

import torch
from torch import nn


def convolution(inputs, outputs, size, stride):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3, 1)
        )
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    model = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)
    return torch.export.export(model.eval(), (torch.randn(1, 3, 224, 224),))


def encoder():
    layer = nn.TransformerEncoderLayer(64, 4, 256, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(1000, 64), nn.TransformerEncoder(layer, 2))
    length = torch.export.Dim("length", max=512)
    tokens = torch.randint(1000, (2, 24))
    return torch.export.export(model.eval(), (tokens,), dynamic_shapes=({1: length},))


if __name__ == "__main__":
    name = sys.argv[1]
    torch.export.save({"resnet18": resnet18, "encoder": encoder}[name](), f"{name}.pt2")
