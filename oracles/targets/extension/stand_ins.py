"""Makes an extension known to a process that cannot load it, since it lacks ASan's runtime.

Its ops get their schemas, and its Python module its names, so that `--import` can refer to them.
Calling one sends the call to a process that has the extension.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from opwitness.oracles.pytorch import registrations
from opwitness.oracles.targets.extension.contents import Contents

# Given an op's name or a function's, and the arguments.
Forward = Callable[..., Any]

_libraries: list[torch.library.Library] = []


def define_ops(contents: Contents, forward: Forward) -> dict[str, str]:
    """Replace those of an earlier extension. Returns the ops that are left out, with the reason."""
    while _libraries:
        registrations.unregister(_libraries.pop())
    left_out = {}
    for op in contents.ops:
        try:
            _libraries.append(registrations.register_like(op, partial(forward, op.name)))
        except RuntimeError:
            left_out[op.name] = "a case cannot hold one of its arguments"
    registrations.forget_ops()
    return left_out


def module_like(contents: Contents, forward: Forward) -> ModuleType | None:
    if not (described := contents.module):
        return None
    module = ModuleType(described.name)
    vars(module).update(described.constants)
    for name in described.functions:
        setattr(module, name, _function(described.name, name, forward))
    return module


def _function(module: str, name: str, forward: Forward) -> Callable[..., Any]:
    def function(*args: Any, **keywords: Any) -> Any:
        return forward(name, *args, **keywords)

    function.__module__, function.__name__, function.__qualname__ = module, name, name
    return function
