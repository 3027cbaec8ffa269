"""Runs a reference with attention as separate operations.

Torch's fused kernel does not check that keys and values are equally many, and hides its rounding.
"""

from typing import Any

from torch.nn.attention import SDPBackend, sdpa_kernel

from opwitness.oracles.op_spec import Function

# The key under which a call asks for this. No parameter can have this name.
UNFUSED = "(unfused)"


def call_unfused(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    with sdpa_kernel(SDPBackend.MATH):
        return function(*args, **kwargs)
