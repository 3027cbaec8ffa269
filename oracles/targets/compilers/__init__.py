"""Targets that lower an op through a compiler or a delegate before they run it.

Each stack is a package with a driver. A repro holds a copy of the driver, so that imports only
torch and the stack's public API. It has `lower(model, inputs, dynamic_shapes, *, stage, ...)`,
which calls `stage(name, ir)` as it enters each stage, and returns a function from inputs to a list
of outputs.
"""
