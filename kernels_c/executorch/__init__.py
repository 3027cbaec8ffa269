"""The shim that calls ExecuTorch's kernels, its build, and the stack that it hands them."""
