"""Records of ExecuTorch's quantized ops."""
