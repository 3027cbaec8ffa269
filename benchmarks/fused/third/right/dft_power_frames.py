"""Power spectrogram with the Fourier transform done as two matrix products."""

import math

import torch

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}


def reference(wave, window, hop):
    return torch.fft.rfft(wave.unfold(-1, len(window), hop) * window).abs().square()


def kernel(wave, window, hop):
    assert wave.dtype == window.dtype and wave.dtype in (torch.float32, torch.float64)
    n = len(window)
    phase = (torch.arange(n)[:, None] * torch.arange(n // 2 + 1) % n).double() * (math.tau / n)
    starts = torch.arange(0, wave.shape[-1] - n + 1, hop)
    frames = wave[..., starts[:, None] + torch.arange(n)] * window
    re, im = frames @ phase.cos().to(wave.dtype), frames @ phase.sin().to(wave.dtype)
    return re * re + im * im


def example():
    torch.manual_seed(0)
    return torch.randn(1, 500), torch.hann_window(48), 12
