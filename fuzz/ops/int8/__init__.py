"""Quantized convolution, pooling, products and arithmetic on 8-bit codes: the set `@int8`."""
