"""FlagGems's kernels for ATen ops, as a target: `--target python:examples/flaggems/kernels.py`."""

import os

import torch

os.environ.setdefault("GEMS_VENDOR", "nvidia")

import flag_gems
from flag_gems.utils.libentry import LibEntry

# Its cache of launches would keep the first autotuned configuration for good.
LibEntry.run = lambda entry, *args, **keywords: (entry.fn.run(*args, **keywords), {})


def as_dispatched(op, kernel):
    """The kernel, called as the dispatcher calls it: without trailing options at their defaults."""
    parameters = op._schema.arguments
    defaults = {each.name: each.default_value for each in parameters if each.has_default_value()}

    def is_default(name, value):
        return name in defaults and not torch.is_tensor(value) and value == defaults[name]

    def call(*args, **keywords):
        while args and is_default(parameters[len(args) - 1].name, args[-1]):
            args = args[:-1]
        return kernel(*args, **{k: v for k, v in keywords.items() if not is_default(k, v)})

    return call


KERNELS = {}
for name, kernel, *_ in flag_gems._FULL_CONFIG:
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
    if op is not None:
        KERNELS[str(op)] = as_dispatched(op, kernel)

# FlagGems relies on its callers to pass what ATen accepts.
SUPPORTS = dict.fromkeys(KERNELS, "legal")
