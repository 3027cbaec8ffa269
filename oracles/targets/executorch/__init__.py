"""ExecuTorch's kernels, called directly through its registry."""
