"""A differential conformance fuzzer for tensor kernels."""

__version__ = "0.1.0"
