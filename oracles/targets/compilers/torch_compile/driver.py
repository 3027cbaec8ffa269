"""torch.compile. With `fullgraph`, what it cannot compile is an error, and is never run eagerly."""

from collections.abc import Callable
from typing import Any

import torch


def lower(
    model: torch.nn.Module,
    inputs: tuple[torch.Tensor, ...],
    dynamic_shapes: Any = None,
    *,
    stage: Callable[..., object] = print,
    backend: str = "inductor",
) -> Callable[..., list[torch.Tensor]]:
    stage("compilation")
    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=bool(dynamic_shapes))

    def run(*given: torch.Tensor) -> list[torch.Tensor]:
        result = compiled(*given)
        return list(result) if isinstance(result, tuple | list) else [result]

    run(*(each.clone() for each in inputs))
    stage("execution")
    return run
