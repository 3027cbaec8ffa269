"""Eager and fake kernels, composed from ATen ops, for the ops that torch does not have.

They are called only with legal arguments, or with the float64 version of legal arguments.
"""
