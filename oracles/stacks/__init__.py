"""Drivers for the stacks that lower a model.

A repro holds a copy of one, so each imports only torch and its stack's public API. Each has
`lower(model, inputs, dynamic_shapes, *, stage, ...)`, which calls `stage(name, ir)` as it enters
each one, and returns a function from inputs to a list of outputs.
"""
