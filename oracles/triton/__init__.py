"""Runs Triton kernels on the CPU, and checks their use of memory."""
