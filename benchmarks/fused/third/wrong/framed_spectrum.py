"""Magnitude STFT. A window shorter than the FFT is left-aligned instead of centered."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}


def reference(wave, window, n_fft, hop):
    return torch.stft(
        wave, n_fft, hop, len(window), window, center=False, return_complex=True
    ).abs()


def kernel(wave, window, n_fft, hop):
    assert len(window) <= n_fft
    starts = torch.arange(0, wave.shape[-1] - n_fft + 1, hop)
    frames = wave[..., starts[:, None] + torch.arange(n_fft)]
    return torch.fft.rfft(frames * F.pad(window, (0, n_fft - len(window)))).abs().mT


def example():
    torch.manual_seed(0)
    return torch.randn(1, 800), torch.hann_window(64), 64, 16


def witness():
    torch.manual_seed(1)
    return torch.randn(1, 800), torch.hann_window(50), 64, 16
