"""References for ExecuTorch's quantized ops, made of ATen ops: an eager and a fake kernel for each.

They stand in for ops that torch lacks. They get only legal calls, as drawn or widened to float64.
"""
